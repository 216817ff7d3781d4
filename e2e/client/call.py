"""Calls tools with the official Python SDK, which checks their output schemas: call.py URL legacy|auto TOOL..."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, mode: str, *tools: str) -> None:
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {os.environ['GERMLINE_TOKEN']}"}, timeout=150)
    async with Client(streamable_http_client(url, http_client=http), mode=mode) as client:
        await client.list_tools()
        results = [await client.call_tool(tool, {}) for tool in tools]
        print(json.dumps([result.model_dump(by_alias=True, exclude_none=True) for result in results]))


asyncio.run(main(*sys.argv[1:]))
