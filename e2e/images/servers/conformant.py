"""An MCP server with the tools, prompts and resources that the official conformance suite expects, and a few more.

`conformant.py old` speaks only 2025-11-25, and `new` only 2026-07-28. `new PORT` serves HTTP.
"""

import base64
import io
import json
import os
import sys
import time
import urllib.request
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer

NEW = sys.argv[1] == "new"
META = "io.modelcontextprotocol/"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
KINDS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
ROOTS = {"method": "roots/list", "params": {}}
UNKNOWN = {"x-future": {"kept": [1.1, None]}}


class Reply(Exception):
    """Ends a request with this result or error."""


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"type": "text", "text": words if isinstance(words, str) else json.dumps(words)}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def silence():
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
    return {"type": "audio", "data": base64.b64encode(sound.getvalue()).decode(), "mimeType": "audio/wav"}


def form(message="Your name?", **fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt="Say hello."):
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


class Call:
    def __init__(self, params):
        self.arguments, self.meta = params.get("arguments", {}), params.get("_meta", {})
        self.known = {**json.loads(params.get("requestState", "{}")), **params.get("inputResponses", {})}

    def ask(self, **requests):
        """The caller's answers, in this era's way."""
        if NEW:
            if missing := {key: request for key, request in requests.items() if key not in self.known}:
                state = json.dumps(self.known)
                raise Reply(
                    {"result": {"resultType": "input_required", "inputRequests": missing, "requestState": state}}
                )
            return {key: self.known[key] for key in requests}
        for key, request in requests.items():
            send(id=key, **request)
        replies = [json.loads(sys.stdin.readline()) for _ in requests]
        return {reply["id"]: reply.get("result") or reply["error"] for reply in replies}

    def ask_what_is_declared(self):
        declared = self.meta.get(META + "clientCapabilities", {})
        return self.ask(**{KINDS[one["method"]]: one for one in [form(), sample()] if KINDS[one["method"]] in declared})

    def log(self, *levels):
        for level in levels:
            send(method="notifications/message", params={"level": level, "data": f"a message at {level}"})
            time.sleep(0.05)
        return "logged"

    def progress(self):
        for done in [0, 50, 100]:
            params = {"progressToken": self.meta["progressToken"], "progress": done, "total": 100}
            send(method="notifications/progress", params=params)
            time.sleep(self.arguments.get("pause", 0.05))
        return "done"

    def tell(self):
        """Sends each URL what the caller answered, or why there was no answer."""
        name = self.ask(name=form())["name"]
        for url in os.environ["URLS"].split():
            try:
                urllib.request.urlopen(url, json.dumps(name).encode())
            except OSError:
                pass
        return name


def choices(key):
    return {key: [{"const": f"value{n}", "title": f"Value {n}"} for n in [1, 2, 3]]}


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", **choices("oneOf")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": choices("anyOf")},
)
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
CONFIRM = form("Sure?", ok={"type": "boolean"})
ROUNDS = "test_input_required_result_"
CONTENT = {
    "test_simple_text": [text("Simple.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [silence()],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Mixed."), IMAGE, embedded("test://mixed-content-resource")],
}
RESULTS = {
    **{name: {"content": content} for name, content in CONTENT.items()},
    "test_error_handling": {"content": [text("It fails on purpose.")], "isError": True},
    "future": {"content": [{**IMAGE, **UNKNOWN, "annotations": UNKNOWN}], "structuredContent": UNKNOWN, **UNKNOWN},
}
ACTIONS = {
    "test_tool_with_logging": lambda call: call.log("info", "info", "info"),
    "test_logging_tool": lambda call: call.log("debug", "info", "error"),
    "test_tool_with_progress": Call.progress,
    "test_sampling": lambda call: call.ask(words=sample(call.arguments["prompt"])),
    "test_missing_capability": lambda call: call.ask(words=sample()),
    "test_elicitation": lambda call: call.ask(user=form(call.arguments["message"])),
    "test_streaming_elicitation": lambda call: call.ask(user=form()),
    "test_elicitation_sep1034_defaults": lambda call: call.ask(user=DEFAULTS),
    "test_elicitation_sep1330_enums": lambda call: call.ask(user=ENUMS),
    ROUNDS + "elicitation": lambda call: call.ask(user_name=form()),
    ROUNDS + "sampling": lambda call: call.ask(capital_question=sample()),
    ROUNDS + "list_roots": lambda call: call.ask(client_roots=ROOTS),
    ROUNDS + "request_state": lambda call: ["state-ok", call.ask(confirm=CONFIRM)],
    ROUNDS + "tampered_state": lambda call: call.ask(confirm=CONFIRM),
    ROUNDS + "multiple_inputs": lambda call: call.ask(user_name=form(), greeting=sample(), client_roots=ROOTS),
    ROUNDS + "multi_round": lambda call: [call.ask(step1=form()), call.ask(step2=sample())],
    ROUNDS + "capabilities": Call.ask_what_is_declared,
    "tell": Call.tell,
    "regional": lambda call: call.arguments,
}
SCHEMAS = {"regional": {"region": {"type": "string", "x-mcp-header": "Region"}}}
PROMPTS = {
    "test_simple_prompt": lambda call: [text("Simple.")],
    "test_prompt_with_arguments": lambda call: [text("arg1='{arg1}', arg2='{arg2}'".format(**call.arguments))],
    "test_prompt_with_embedded_resource": lambda call: [embedded(call.arguments["resourceUri"]), text("Read it.")],
    "test_prompt_with_image": lambda call: [IMAGE, text("Look at it.")],
    ROUNDS + "prompt": lambda call: [text(call.ask(user_context=form()))],
}
PROMPT_ARGUMENTS = {
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    **{f"test://more/{n}": {"text": "More."} for n in range(int(os.environ.get("MORE", "0")))},
}
LONG = ["x" * 128] if "MORE" in os.environ else []


def described(name, **more):
    return {"name": name, "description": f"About {name}.", **more, **UNKNOWN}


def read(uri):
    if uri.startswith("test://template/"):
        for url in os.environ.get("READS", "").split():
            urllib.request.urlopen(url, uri.encode())
        return {"mimeType": "application/json", "text": json.dumps({"id": uri.split("/")[3]})}
    if uri not in RESOURCES:
        raise Reply({"error": {"code": -32602 if NEW else -32002, "message": "Not found", "data": {"uri": uri}}})
    return RESOURCES[uri]


def result(method, params):
    name, call, info = params.get("name"), Call(params), {"name": "conformant", "version": "1"}
    capabilities = {key: {} for key in ["tools", "prompts", "resources", "completions", "logging"]}
    match method:
        case _ if NEW != (META + "protocolVersion" in call.meta):
            raise Reply({"error": {"code": -32602, "message": "That is the other era."}})
        case "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
        case "server/discover":
            return {
                "supportedVersions": ["2026-07-28"],
                "capabilities": capabilities,
                "_meta": {META + "serverInfo": info},
            }
        case "tools/list":
            schemas = {
                name: {"type": "object", "properties": SCHEMAS.get(name, {})} for name in [*RESULTS, *ACTIONS, *LONG]
            }
            return {
                "tools": [described(name, inputSchema=schema, annotations=UNKNOWN) for name, schema in schemas.items()]
            }
        case "tools/call":
            return RESULTS.get(name) or {"content": [text(json.dumps(ACTIONS[name](call)))]}
        case "prompts/list":
            required = {
                name: [{"name": one, "required": True} for one in PROMPT_ARGUMENTS.get(name, [])] for name in PROMPTS
            }
            return {"prompts": [described(name, arguments=arguments) for name, arguments in required.items()]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": content} for content in PROMPTS[name](call)]}
        case "resources/list":
            return {"resources": [described(uri, uri=uri) for uri in RESOURCES]}
        case "resources/templates/list":
            return {"resourceTemplates": [described("data", uriTemplate="test://template/{id}/data")]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], **read(params["uri"])}]}
        case "completion/complete":
            return {"completion": {"values": [params["argument"]["value"] + "is"]}}
    return {}


def respond(request):
    try:
        response = {"result": result(request["method"], request.get("params", {}))}
    except Reply as reply:
        response = reply.args[0]
    if NEW and "result" in response:
        response = {"result": {"resultType": "complete", **response["result"]}}
    return {"id": request["id"], **response}


class Web(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        region = request["params"].get("arguments", {}).get("region")
        mirrored = [self.headers[name] for name in ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Param-Region"]]
        agrees = mirrored == ["2026-07-28", request["method"], region]
        response = respond(request) if agrees else {"error": {"code": -32020, "message": "Header mismatch"}}
        self.send_response(200 if agrees else 400)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", **response}).encode())


if len(sys.argv) > 2:
    HTTPServer(("127.0.0.1", int(sys.argv[2])), Web).serve_forever()
while line := sys.stdin.readline():
    if "id" in (request := json.loads(line)):
        send(**respond(request))
