"""One connection to an MCP server: its tools, its calls, and what to say when it fails."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue_core.errors.secrets import without_secrets
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.durations import format_duration
from retinue_core.formats.values import to_json
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import McpServer
from retinue_proto.conversation import ToolOffer
from retinue_worker.tools.invocation import CallLost, TurnedAway
from retinue_worker.tools.mcp.content import Content, content_of, words_of
from retinue_worker.tools.mcp.transports import EXCHANGE, Exchange, Http, Stdio

if TYPE_CHECKING:
    from mcp import Client

# How the client's own errors begin, where no class tells them from a server's.
_NO_ANSWER = (
    "Failed to parse SSE message:",
    "Failed to parse JSON response:",
    "SSE stream failed:",
    "Unexpected content type:",
    "server answered a request with 202",
    "Redirect to",
)

log = logging.getLogger(__name__)


class Connection:
    """One client, held open by a task of its own so that no caller's cancellation can close it."""

    def __init__(self, name: str, server: McpServer, directory: Path) -> None:
        self._name, self._server, self._directory = name, server, directory
        self._http, self._stdio = Http(server), Stdio(server, directory)
        self._calls = 0
        self._is_done = asyncio.Event()
        self.tools: dict[str, ToolOffer] = {}
        self.is_settled = asyncio.Event()  # It has connected, or failed to.
        self.is_retired = False
        self._connecting = Exchange()
        self._failure = f"The connection to the MCP server {name} was closed. Try again."

    async def run(self) -> None:
        EXCHANGE.set(self._connecting)
        try:
            await asyncio.to_thread(importlib.import_module, "mcp")
            async with asyncio.timeout(limits.MCP_CONNECT_TIMEOUT) as deadline, self._open() as self._client:
                await self._list_tools()
                deadline.reschedule(None)
                self.is_settled.set()
                await self._is_done.wait()
        except Exception as error:
            self._failure = self._explain(error)
        finally:
            self.is_retired = True
            self.is_settled.set()

    def why_unavailable(self) -> RetinueError:
        return TurnedAway("mcp_unavailable", self._failure, _is_busy(self._connecting), self._connecting.retry_after)

    async def refresh(self) -> bool:
        """List the tools again. If that fails, the connection closes once its calls have ended.

        A busy server is alive, and connecting again would only ask more of it. That raises `mcp_unavailable`.
        """
        if not self.is_retired:
            EXCHANGE.set(exchange := Exchange())
            try:
                # A server that does one thing at a time is rightly silent while it works on a call.
                async with asyncio.timeout(None if self._calls else limits.MCP_CONNECT_TIMEOUT):
                    await self._list_tools()
            except Exception as error:
                detail = self._detail(error, exchange)
            else:
                return not self.is_retired
            if _is_busy(exchange):
                message = f"The MCP server {self._name} is busy. ({detail})"
                raise TurnedAway("mcp_unavailable", message, True, exchange.retry_after)
            log.warning("Reconnecting to the MCP server %s (%s)", self._name, detail)
            self.is_retired = True
            self._close_if_unused()
        return False

    def offer(self, tool_name: str) -> ToolOffer:
        if tool_name not in self.tools:
            message = f"The MCP server {self._name} has no tool {tool_name!r}. {suggestion(tool_name, self.tools)}"
            raise RetinueError("unknown_tool", self._safe(message))
        return self.tools[tool_name]

    async def call(self, tool_name: str, args: dict[str, Any]) -> Content:
        """Send the call at most once."""
        self._calls += 1
        EXCHANGE.set(exchange := Exchange())
        try:
            result = await self._client.call_tool(tool_name, args)
        except Exception as error:
            failure = self._failure_of(tool_name, error, exchange)
        else:
            if not result.is_error:
                return content_of(result)
            said = self._safe(words_of(result))
            failure = RetinueError("tool_error", said or f"{tool_name} failed and gave no reason.")
        finally:
            self._calls -= 1
            self._close_if_unused()
        raise failure  # Outside the handler, so that it has no link to an error that may quote a secret.

    def _close_if_unused(self) -> None:
        if self.is_retired and not self._calls:
            self._is_done.set()

    async def _list_tools(self) -> None:
        tools: dict[str, ToolOffer] = {}
        cursor, followed = None, set[str | None]()
        for _ in range(limits.MCP_TOOL_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools |= {tool.name: ToolOffer(tool.name, tool.description or "", tool.input_schema) for tool in page.tools}
            followed.add(cursor)
            # A cursor is opaque, so an empty one is followed too. A server that meant the end by it starts over.
            if (cursor := page.next_cursor) in followed:
                self.tools = tools
                return
        raise ValueError(f"its list of tools runs past {limits.MCP_TOOL_PAGES} pages")

    @asynccontextmanager
    async def _open(self) -> AsyncIterator["Client"]:
        from mcp import Client

        async with AsyncExitStack() as stack:
            transport = await (
                self._http.open(self._server.url, stack) if self._server.url else self._stdio.open(stack)
            )
            # A result that breaks the server's own schema is still the record of an effect.
            client = Client(transport, cache=None, validate_tool_results=False, middleware=[_with_object_schemas])
            yield await stack.enter_async_context(client)

    def _failure_of(self, tool_name: str, error: Exception, exchange: Exchange) -> RetinueError:
        detail, status = self._detail(error, exchange), exchange.status
        # An MCP error under such a status may come from the tool's own code, which may have acted first.
        if 400 <= status < 500 and (status in (401, 403, 429) or not exchange.is_from_mcp):
            message = f"The MCP server {self._name} refused a call of {tool_name}. ({detail})"
            return TurnedAway("tool_error", message, _is_busy(exchange), exchange.retry_after)
        if _is_answer(error, exchange) and not _is_busy(exchange):
            return RetinueError("tool_error", detail)
        lost = CallLost(
            "mcp_call_lost",
            f"The MCP server {self._name} gave no result for a call of {tool_name}, which may have taken effect. "
            f"({detail})",
        )
        lost.retry_after = exchange.retry_after
        return lost

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError):
            return f"The MCP server {self._name} needs an extra on the worker. Run: pip install 'retinue[mcp]'"
        if _is_busy(self._connecting):
            fix = "It is busy."
        elif self._server.url:
            fix = f"Check that it is up at {self._server.url}, and that `token_env` names its token if it needs one."
        else:
            fix = f"Check that `{self._server.command[0]}` runs in {self._directory}, and that `pass_env` is complete."
        return f"Cannot connect to the MCP server {self._name}. {fix} ({self._detail(error, self._connecting)})"

    def _detail(self, error: BaseException, exchange: Exchange) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_answer = _is_answer(error, exchange)
        said = (str(error) if is_answer else str(error).partition("\n")[0]) or type(error).__name__
        if is_answer and (data := getattr(error, "data", None)):
            said = f"{said}: {data if isinstance(data, str) else to_json(data).decode()}"
        if isinstance(error, TimeoutError):
            said = f"it did not answer within {limits.MCP_CONNECT_TIMEOUT:g} s"
        elif exchange.status >= 400:
            wait = (
                f", retry after {format_duration(min(exchange.retry_after, limits.SLEEP))}"
                if exchange.retry_after
                else ""
            )
            said = f"HTTP {exchange.status}{wait}: {said if is_answer else exchange.words or said}"
        if not is_answer and (words := self._stdio.last_words):
            return f"{self._safe(said)}; it last wrote: {self._safe(words)}"
        return self._safe(said)

    def _safe(self, text: str) -> str:
        token = {self._server.token_env: self._http.token} if self._server.token_env else {}
        return without_secrets(text, token, self._server.pass_env)


async def _with_object_schemas(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """The client refuses a whole list of tools if one has a schema that does not say `type: object`."""
    result = await send(message)
    for tool in result.get("tools", ()) if message.method == "tools/list" else ():
        schema = tool.get("inputSchema")
        tool["inputSchema"] = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
        tool.pop("outputSchema", None)  # Nothing reads it.
    return result


def _is_busy(exchange: Exchange) -> bool:
    return exchange.status == 429 or (exchange.status == 503 and exchange.retry_after is not None)


def _is_answer(error: BaseException, exchange: Exchange) -> bool:
    """Whether the server itself sent this error. Its code does not tell, since servers use the client's codes too."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError | RequestTimeoutError):
        return False
    return exchange.is_from_mcp if exchange.status >= 400 else not error.message.startswith(_NO_ANSWER)
