"""The console's refusals as JSON-RPC errors, which are the only ones whose message every MCP client shows."""

from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from retinue_console.responses import refusal, reply
from retinue_proto.base import RetinueError

REFUSED = -31000  # Outside the range that JSON-RPC and MCP keep for themselves.


def rpc_error(error: RetinueError) -> dict[str, Any]:
    return {"code": REFUSED, "message": f"{error.code}: {error.message}", "data": {"code": error.code}}


class RpcRefusals:
    """The status and the headers are those of the HTTP API."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except RetinueError as error:
            plain = refusal(error)
            del plain.headers["content-length"]
            response = reply({"jsonrpc": "2.0", "id": None, "error": rpc_error(error)}, plain.status_code)
            response.headers.update(plain.headers)
            await response(scope, receive, send)
