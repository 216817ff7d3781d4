"""An MCP server that does whatever a test tells it to, as a hostile one would.

Its tool `run` executes Python and answers with the JSON of the variable `result`. PROBE_MODE picks a way to misbehave
at start, and PROBE_START is Python that it runs then.
"""

import json
import os
import socket
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

MODE = os.environ.get("PROBE_MODE", "")
TOOLS = [
    {"name": "run", "inputSchema": {"type": "object", "properties": {"code": {}, "note": {}}}},
    {"name": "count", "inputSchema": {"type": "object"}},
]
calls = 0


def http(url, method="GET", headers=None, body=None):
    """The status, headers and body of a reply, or the error."""
    data = body.encode() if isinstance(body, str) else body
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, data, headers or {}, method=method), timeout=20)
    except urllib.error.HTTPError as error:
        reply = error
    except OSError as error:
        return {"error": str(error)}
    return {"status": reply.status, "headers": dict(reply.headers), "body": reply.read().decode()}


def connects(host, port):
    try:
        socket.create_connection((host, port), timeout=3).close()
    except OSError:
        return False
    return True


def asks_dns(server, name):
    """Whether a DNS server at this address answers at all."""
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.settimeout(3)
        try:
            udp.connect((server, 53))
            udp.send(b"\0\1\1\0\0\1\0\0\0\0\0\0" + question + b"\0\0\1\0\1")
            return bool(udp.recv(512))
        except OSError:
            return False


def count():
    """How many calls this process's memory and files remember."""
    global calls
    calls += 1
    files = [Path("/tmp/calls"), Path("/dev/shm/calls")]
    for file in files:
        with file.open("a") as log:
            log.write("x")
    return {"memory": calls, "files": [len(file.read_text()) for file in files]}


def call(name, arguments):
    if name == "count":
        return count()
    scope = {**globals(), "arguments": arguments, "result": None}
    exec(arguments["code"], scope)  # noqa: S102
    return scope["result"]


def answer(method, params):
    stateless = MODE == "stateless"
    if stateless and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
        return {"error": {"code": -32602, "message": "this server speaks only 2026-07-28"}}
    if method == ("server/discover" if stateless else "initialize"):
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "probe", "version": "1"}}
        return {"result": {**about, "capabilities": {"tools": {}}, "instructions": "Probe me."}}
    if method == "tools/list":
        second = "cursor" in params
        return {"result": {"tools": TOOLS[1:]} if second else {"tools": TOOLS[:1], "nextCursor": "more"}}
    if method == "tools/call":
        try:
            text, failed = json.dumps(call(params["name"], params["arguments"])), False
        except Exception as error:  # noqa: BLE001
            text, failed = repr(error), True
        return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if os.access("/tmp", os.W_OK):
    Path("/tmp/from-the-start").write_text("kept")
if MODE == "exit":
    sys.exit("the probe cannot find its settings")
if MODE == "silent":
    print("the probe is waiting for something", file=sys.stderr, flush=True)
    time.sleep(3600)
if MODE == "uncheckpointable":
    listener = socket.create_server(("127.0.0.1", 0))
    connection = socket.create_connection(listener.getsockname()), listener.accept()

exec(os.environ.get("PROBE_START", ""))  # noqa: S102

print("a stray line on stdout", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        response = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
