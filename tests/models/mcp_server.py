"""An MCP server for the tests: on stdio, or over HTTP on the socket whose descriptor is the argument."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse

server = MCPServer("shop", log_level="ERROR")


def note(line):
    with Path("ledger").open("a") as ledger:
        print(line, file=ledger)


if Path("upgraded").exists():

    @server.tool()
    def added() -> str:
        return "new"


@server.tool(description="Add, upgraded." if Path("upgraded").exists() else "Add two numbers.")
def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b}


@server.tool(structured_output=False)
def repeat(text: str, times: int = 1):
    return text * times


@server.tool(structured_output=False)
def picture():
    return ["A dot", Image(data=b"dot", format="png")]


@server.tool(structured_output=False)
def say(content: list[dict], structured: dict | None = None):
    blocks = [(TextContent if "text" in block else ImageContent).model_validate(block) for block in content]
    return CallToolResult(content=blocks, structured_content=structured)


@server.tool(name="issues/create")
def create_issue(title: str) -> str:
    note(title)
    return f"{title} in {Path.cwd().name}"


@server.tool()
def about() -> dict[str, object]:
    return {"pid": os.getpid(), "directory": str(Path.cwd()), "environment": dict(os.environ)}


@server.tool()
def refuse() -> str:
    raise ToolError(f"No stock for {os.environ['SHOP_PIN']}")


@server.tool()
def crash() -> str:
    note("crash")
    os._exit(1)


@server.tool(structured_output=False)
async def wait_for(file: str):
    note(f"waiting for {file}")
    while not Path(file).exists():
        await anyio.sleep(0.01)
    return file


@server.tool()
async def freeze() -> str:
    note(os.getpid())
    signal.pause()  # Blocks the event loop, so the server never sees its input close.


SCHEMAS = {
    "bad_pattern": {"properties": {"text": {"type": "string", "pattern": "(["}}},
    "bad_type": {"properties": {"text": {"type": "str", "required": True}}},
    "remote_ref": {"properties": {"text": {"$ref": "other.json#/text"}}},
    "own_draft": {"$schema": "urn:our-own-draft"},
    "endless_ref": {"allOf": [{"$ref": "#"}]},
}
for name, schema in SCHEMAS.items():
    server.add_tool(repeat, name, structured_output=False)
    server._tool_manager.get_tool(name).parameters = {"type": "object", **schema}


def guarded(app):
    async def check(scope, receive, send):
        sent = dict(scope.get("headers", ())).get(b"authorization", b"").decode()
        is_allowed = scope["type"] != "http" or sent == f"Bearer {os.environ['SHOP_PIN']}"
        await (app if is_allowed else PlainTextResponse(f"Bad: {sent}", 401))(scope, receive, send)

    return check


def faulty(app):
    """Plays the faults in `faults.json`, each once, on the next request with its `method`."""

    async def play(scope, receive, send):
        if scope.get("method") != "POST" or not (script := Path("faults.json")).exists():
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        asked, faults = json.loads(body), json.loads(script.read_text())
        if not faults or faults[0].get("method", "tools/call") != asked.get("method"):
            first = [{"type": "http.request", "body": body}]

            async def again():
                return first.pop() if first else await receive()

            return await app(scope, again, send)
        fault = faults.pop(0)
        script.write_text(json.dumps(faults))
        options = fault.get("status", 200), fault.get("headers")
        if "text" in fault:
            return await PlainTextResponse(fault["text"], *options)(scope, receive, send)
        answer = {
            "jsonrpc": "2.0",
            "id": asked["id"],
            **{key: fault[key] for key in fault.keys() & {"error", "result"}},
        }
        return await JSONResponse(answer, *options)(scope, receive, send)

    return play


if len(sys.argv) > 1:
    config = uvicorn.Config(guarded(faulty(server.streamable_http_app())), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
