"""The two ways to reach an MCP server. Each keeps what it saw that may explain a failure."""

import asyncio
import contextlib
import math
import os
import tempfile
import time
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue_core.formats.values import from_json
from retinue_proto import limits
from retinue_proto.catalog import McpServer

if TYPE_CHECKING:
    import httpx2

# Runs the server, and beside it a watcher that kills their process group once the FIFO `$0` has no writer. Only the
# worker writes to it, so that happens however the worker ends. Opening it for writing first keeps `4<` from blocking.
_TETHERED = """
exec 3<>"$0" 4<"$0" 3>&-
command -p rm "$0" && command -p rmdir "${0%/*}"
( (read _; kill -s KILL 0) <&4 >/dev/null 2>&1 & )
exec "$@" 4<&-
"""


ERROR_PAGE_BYTES = 64 * limits.KIB
ERROR_PAGE_SECONDS = 5.0


@dataclass
class Exchange:
    """What HTTP said to one request. The client's errors leave it out."""

    status: int = 0
    words: str = ""
    retry_after: float | None = None
    is_from_mcp: bool = False  # The body was a JSON-RPC error, and so no proxy's page.


# The client sends each request in its caller's context, so calls that run side by side are told apart.
EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")


class Http:
    def __init__(self, server: McpServer) -> None:
        self._server = server
        self.token = os.environ.get(server.token_env, "").strip() if server.token_env else ""

    async def open(self, url: str, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        if self._server.token_env and not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ValueError(f"{self._server.token_env} holds no token in the worker's environment")
        http = await asyncio.to_thread(
            httpx2.AsyncClient,
            headers={"Authorization": f"Bearer {self.token}"} if self.token else {},
            timeout=httpx2.Timeout(None, connect=limits.MCP_CONNECT_TIMEOUT),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=limits.IDLE_CONNECTIONS),
            event_hooks={"response": [_note_response]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(
            url, http_client=http, max_sse_event_size=limits.VALUE_BYTES, keep_open_on_network_error=True
        )


async def _note_response(response: "httpx2.Response") -> None:
    if response.request.method != "POST" or (exchange := EXCHANGE.get(None)) is None:
        return
    vars(exchange).update(vars(Exchange(response.status_code)))
    if response.status_code < 400:
        return
    exchange.retry_after = _seconds_to_wait(response.headers.get("retry-after", ""))
    if not 0 <= int(response.headers.get("content-length", 0)) <= ERROR_PAGE_BYTES:
        return
    with contextlib.suppress(Exception):  # The status is an answer by itself.
        async with asyncio.timeout(ERROR_PAGE_SECONDS):
            body = (await response.aread())[:ERROR_PAGE_BYTES]
        exchange.words = " ".join(body.decode(errors="replace").split())
        if isinstance(answer := from_json(body), dict) and "jsonrpc" in answer:
            exchange.is_from_mcp = isinstance(answer["error"]["message"], str)


def _seconds_to_wait(retry_after: str) -> float | None:
    """Read a Retry-After header, which is a number or a date."""
    for read in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with contextlib.suppress(ValueError, OverflowError):
            return max(seconds, 0.0) if math.isfinite(seconds := read(retry_after)) else None
    return None


class Stdio(asyncio.Protocol):
    """It keeps the end of the server's stderr. That is not logged as it comes, since it may hold secrets."""

    def __init__(self, server: McpServer, directory: Path) -> None:
        self._server, self._directory = server, directory
        self._tail = b""

    async def open(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        tether = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="retinue-mcp-"))) / "tether"
        os.mkfifo(tether, 0o600)
        stack.callback(os.close, os.open(tether, os.O_RDWR))
        reader, writer = os.pipe()
        stderr = stack.enter_context(os.fdopen(writer, "w"))
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self, os.fdopen(reader, "rb"))
        stack.callback(pipe.close)
        parameters = StdioServerParameters(
            command="/bin/sh",
            args=["-c", _TETHERED, str(tether), *self._server.command],
            env={name: os.environ[name] for name in self._server.pass_env if name in os.environ},
            cwd=self._directory,
        )
        return stdio_client(parameters, stderr)

    def data_received(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-limits.MCP_STDERR_BYTES :]

    @property
    def last_words(self) -> str:
        # Half a secret cannot be recognised, so a line that was cut is dropped.
        whole = self._tail.partition(b"\n")[2] if len(self._tail) == limits.MCP_STDERR_BYTES else self._tail
        return whole.decode(errors="replace").strip()
