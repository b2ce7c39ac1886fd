"""The worker's connections to MCP servers. The `mcp` package is optional and slow to import, so it is loaded late."""

import asyncio
import importlib
import logging
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue_core.values import suggest
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import McpServer
from retinue_worker.models.conversation import ToolOffer
from retinue_worker.models.keys import without_secrets

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import ContentBlock

log = logging.getLogger(__name__)

# Runs the server, and beside it a watcher that kills their process group once the FIFO `$0` has no writer. Only the
# worker writes to it, so that happens however the worker ends. Opening it for writing first keeps `4<` from blocking.
_TETHERED = """
exec 3<>"$0" 4<"$0" 3>&-
command -p rm "$0" && command -p rmdir "${0%/*}"
( (read _; kill -s KILL 0) <&4 >/dev/null 2>&1 & )
exec "$@" 4<&-
"""


class McpCallLost(RetinueError):
    """A call was sent and no answer came, so nobody knows whether it took effect."""

    def __init__(self, message: str) -> None:
        super().__init__("mcp_call_lost", message)


class McpClients:
    """One for each worker. `directory` is where `command` servers run."""

    def __init__(self, directory: str | Path) -> None:
        self._directory = Path(directory)
        # Sessions pin their definitions, so one name can stand for two servers at once.
        self._connections: dict[tuple[str, McpServer], _Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self, name: str, server: McpServer) -> None:
        """Make sure that the server answers now. Raises `mcp_unavailable`."""
        await self._answering(name, server)

    async def tool(self, name: str, server: McpServer, tool_name: str) -> ToolOffer:
        connection = self._connections.get((name, server))
        if connection is None or connection.is_retired or tool_name not in connection.tools:
            connection = await self._answering(name, server)
        return connection.offer(tool_name)

    async def call(self, name: str, server: McpServer, tool_name: str, args: dict[str, Any]) -> Any:
        """Send the call at most once. With `mcp_unavailable` and `unknown_tool`, it was not sent."""
        connection = await self._answering(name, server)
        connection.offer(tool_name)
        return await connection.call(tool_name, args)

    async def close(self) -> None:
        self._connections.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _answering(self, name: str, server: McpServer) -> "_Connection":
        """Asking first tells a server that died while idle from one that died in a call, which may need a person."""
        kept = self._connections.get((name, server))
        if kept and kept.is_settled.is_set() and await kept.refresh():
            return kept
        connection = self._connections.get((name, server))
        if connection is None or connection.is_retired:
            connection = self._connections[name, server] = _Connection(name, server, self._directory)
            task = asyncio.create_task(connection.run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        await connection.is_settled.wait()
        if connection.is_retired:
            raise RetinueError("mcp_unavailable", connection.failure)
        return connection


class _Connection:
    """One client, held open by a task of its own so that no caller's cancellation can close it."""

    def __init__(self, name: str, server: McpServer, directory: Path) -> None:
        self._name, self._server, self._directory = name, server, directory
        self._token = os.environ.get(server.token_env, "").strip() if server.token_env else ""
        self._calls = 0
        self._is_done = asyncio.Event()
        self._last_words = _LastWords()
        self._http_status = 0
        self.tools: dict[str, ToolOffer] = {}
        self.is_settled = asyncio.Event()  # It has connected, or failed to.
        self.is_retired = False
        self.failure = f"The connection to the MCP server {name} was closed. Try again."

    async def run(self) -> None:
        try:
            await asyncio.to_thread(importlib.import_module, "mcp")
            async with asyncio.timeout(limits.MCP_CONNECT_TIMEOUT) as deadline, self._open() as self._client:
                await self._list_tools()
                deadline.reschedule(None)
                self.is_settled.set()
                await self._is_done.wait()
        except Exception as error:
            self.failure = self._explain(error)
        finally:
            self.is_retired = True
            self.is_settled.set()

    async def refresh(self) -> bool:
        """List the tools again. If that fails, the connection closes once its calls have ended."""
        if not self.is_retired:
            try:
                # A server that does one thing at a time is rightly silent while it works on a call.
                async with asyncio.timeout(None if self._calls else limits.MCP_CONNECT_TIMEOUT):
                    await self._list_tools()
            except Exception as error:
                log.warning("Reconnecting to the MCP server %s (%s)", self._name, self._detail(error))
                self.is_retired = True
                self._close_if_unused()
        return not self.is_retired

    def offer(self, tool_name: str) -> ToolOffer:
        if tool_name not in self.tools:
            message = f"The MCP server {self._name} has no tool {tool_name!r}. {suggest(tool_name, self.tools)}"
            raise RetinueError("unknown_tool", self._safe(message))
        return self.tools[tool_name]

    async def call(self, tool_name: str, args: dict[str, Any]) -> Any:
        self._calls += 1
        try:
            result = await self._client.call_tool(tool_name, args)
        except Exception as error:
            lost = f"The MCP server {self._name} gave no answer to a call of {tool_name}, which may have taken effect."
            detail = self._detail(error)
            is_refusal = self._is_refusal(error)
            failure = RetinueError("tool_error", detail) if is_refusal else McpCallLost(f"{lost} ({detail})")
        else:
            text = "\n".join(map(_text_of, result.content))
            if not result.is_error:
                return text if result.structured_content is None else result.structured_content
            failure = RetinueError("tool_error", self._safe(text) or f"{tool_name} failed and gave no reason.")
        finally:
            self._calls -= 1
            self._close_if_unused()
        raise failure  # Outside the handler, so that it has no link to an error that may quote a secret.

    def _close_if_unused(self) -> None:
        if self.is_retired and not self._calls:
            self._is_done.set()

    async def _list_tools(self) -> None:
        tools: dict[str, ToolOffer] = {}
        cursor = None
        for _ in range(limits.MCP_TOOL_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools |= {tool.name: ToolOffer(tool.name, tool.description or "", tool.input_schema) for tool in page.tools}
            if not (cursor := page.next_cursor):
                self.tools = tools
                return
        raise ValueError(f"its list of tools runs past {limits.MCP_TOOL_PAGES} pages")

    @asynccontextmanager
    async def _open(self) -> AsyncIterator["Client"]:
        from mcp import Client

        async with AsyncExitStack() as stack:
            transport = await (self._http(self._server.url, stack) if self._server.url else self._stdio(stack))
            # A result that breaks the server's own schema is still the record of an effect.
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

    async def _http(self, url: str, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        if self._server.token_env and not (self._token and self._token.isascii() and self._token.isprintable()):
            raise ValueError(f"{self._server.token_env} holds no token in the worker's environment")
        http = await asyncio.to_thread(
            httpx2.AsyncClient,
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=httpx2.Timeout(None, connect=limits.MCP_CONNECT_TIMEOUT),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=limits.IDLE_CONNECTIONS),
            event_hooks={"response": [self._note_status]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(
            url, http_client=http, max_sse_event_size=limits.VALUE_BYTES, keep_open_on_network_error=True
        )

    async def _note_status(self, response: "httpx2.Response") -> None:
        if response.request.method == "POST":
            self._http_status = response.status_code  # The client's errors leave it out.

    async def _stdio(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        tether = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="retinue-mcp-"))) / "tether"
        os.mkfifo(tether, 0o600)
        stack.callback(os.close, os.open(tether, os.O_RDWR))
        reader, writer = os.pipe()
        stderr = stack.enter_context(os.fdopen(writer, "w"))
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self._last_words, os.fdopen(reader, "rb"))
        stack.callback(pipe.close)
        parameters = StdioServerParameters(
            command="/bin/sh",
            args=["-c", _TETHERED, str(tether), *self._server.command],
            env={name: os.environ[name] for name in self._server.pass_env if name in os.environ},
            cwd=self._directory,
        )
        return stdio_client(parameters, stderr)

    def _is_refusal(self, error: BaseException) -> bool:
        """Whether the server itself answered with this error."""
        from mcp import MCPError, types

        unanswered = [types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR]
        if self._server.url:  # The client gives these codes to a proxy's error page too.
            unanswered += [types.INTERNAL_ERROR, types.INVALID_REQUEST]
        return isinstance(error, MCPError) and error.code not in unanswered

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError):
            return f"The MCP server {self._name} needs an extra on the worker. Run: pip install 'retinue[mcp]'"
        if self._server.url:
            fix = f"Check that it is up at {self._server.url}, and that `token_env` names its token if it needs one."
        else:
            fix = f"Check that `{self._server.command[0]}` runs in {self._directory}, and that `pass_env` is complete."
        return f"Cannot connect to the MCP server {self._name}. {fix} ({self._detail(error)})"

    def _detail(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = str(error).partition("\n")[0] or type(error).__name__
        if isinstance(error, TimeoutError):
            said = f"it did not answer within {limits.MCP_CONNECT_TIMEOUT:g} s"
        elif self._http_status >= 400:
            said = f"HTTP {self._http_status}: {said}"
        if not self._is_refusal(error) and (words := self._last_words.text):
            return f"{self._safe(said)}; it last wrote: {self._safe(words)}"
        return self._safe(said)

    def _safe(self, text: str) -> str:
        token = {self._server.token_env: self._token} if self._server.token_env else {}
        return without_secrets(text, token, self._server.pass_env)


class _LastWords(asyncio.Protocol):
    """The end of a server's stderr. It is not passed to the log as it comes, since it may hold secrets."""

    def __init__(self) -> None:
        self._tail = b""

    def data_received(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-limits.MCP_STDERR_BYTES :]

    @property
    def text(self) -> str:
        # Half a secret cannot be recognised, so a line that was cut is dropped.
        whole = self._tail.partition(b"\n")[2] if len(self._tail) == limits.MCP_STDERR_BYTES else self._tail
        return whole.decode(errors="replace").strip()


def _text_of(block: "ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return str(block.uri)
    if block.type == "resource":
        return getattr(block.resource, "text", f"[The binary resource {block.resource.uri} is left out.]")
    return f"[{block.mime_type} content is left out.]"
