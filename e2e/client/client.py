"""Uses a server with the official Python SDK, and prints what it got: client.py URL legacy|auto"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client


async def elicit(*_):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def main(url, mode):
    progress = []

    async def note(done, *_):
        progress.append(done)

    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {os.environ['GERMLINE_TOKEN']}"}, timeout=150)
    async with Client(streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=elicit) as client:
        await client.call_tool("test_tool_with_progress", {}, progress_callback=note)
        asked = await client.call_tool("test_streaming_elicitation", {})
        got = {
            "revision": client.protocol_version,
            "progress": progress,
            "asked": json.loads(asked.content[0].text)["user"]["content"],
            "prompts": len((await client.list_prompts()).prompts),
        }
        print(json.dumps(got))


asyncio.run(main(*sys.argv[1:]))
