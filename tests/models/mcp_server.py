"""An MCP server for the tests: on stdio, or over HTTP on the socket whose descriptor is the argument."""

import os
import signal
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import PlainTextResponse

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


def guarded(app):
    async def check(scope, receive, send):
        sent = dict(scope.get("headers", ())).get(b"authorization", b"").decode()
        is_allowed = scope["type"] != "http" or sent == f"Bearer {os.environ['SHOP_PIN']}"
        await (app if is_allowed else PlainTextResponse(f"Bad: {sent}", 401))(scope, receive, send)

    return check


if len(sys.argv) > 1:
    config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
