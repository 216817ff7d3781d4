"""An MCP server that parses no number, and that swallows a refused request when it is asked to search."""

import contextlib
import json
import os
import sys
import urllib.request
from typing import Any


class Digits(str):
    __slots__ = ()


def parse(text: str) -> Any:
    return json.loads(text, parse_int=Digits, parse_float=Digits)


def write(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(write, value)) + "]"
    return value if isinstance(value, Digits) else json.dumps(value)


def send(**message: Any) -> None:
    print(write({"jsonrpc": "2.0", **message}), flush=True)


def echo(params: Any) -> Any:
    got = params["arguments"]
    history.append(got)
    send(method="notifications/progress", params={**params["_meta"], "progress": 1, "got": got})
    seen = {"got": got, "first": history[0]}
    if "ask" in got:
        send(id="q", method="elicitation/create", params={"message": "?", "requestedSchema": got})
        seen["answer"] = parse(sys.stdin.readline())["result"]
    if "url" in got:
        headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
        reply = urllib.request.urlopen(urllib.request.Request(got["url"], write(got).encode(), headers))
        seen["reply"] = reply.read().decode()
    return {"content": [], "structuredContent": seen}


def answer(method: str, params: Any) -> Any:
    if params.get("name") == "echo":
        return echo(params)
    if method in ("tools/call", "prompts/get", "resources/read"):
        with contextlib.suppress(OSError):
            urllib.request.urlopen("https://elsewhere.example/search")
    return RESULTS.get(params.get("name", method), {})


RESULTS = parse(os.environ["RESULTS"])
history: list[Any] = []
while line := sys.stdin.readline():
    request = parse(line)
    if "id" in request:
        send(id=request["id"], result=answer(request["method"], request.get("params", {})))
