"""One connection to an MCP server: its tools, its calls, and what to say when it fails."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue_core.errors.secrets import without_secrets
from retinue_core.errors.suggestions import suggestion
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import McpServer
from retinue_proto.conversation import ToolOffer
from retinue_worker.tools.invocation import CallLost
from retinue_worker.tools.mcp.transports import Http, Stdio

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import ContentBlock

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
            message = f"The MCP server {self._name} has no tool {tool_name!r}. {suggestion(tool_name, self.tools)}"
            raise RetinueError("unknown_tool", self._safe(message))
        return self.tools[tool_name]

    async def call(self, tool_name: str, args: dict[str, Any]) -> Any:
        """Send the call at most once."""
        self._calls += 1
        try:
            result = await self._client.call_tool(tool_name, args)
        except Exception as error:
            lost = f"The MCP server {self._name} gave no answer to a call of {tool_name}, which may have taken effect."
            detail = self._detail(error)
            is_refusal = self._is_refusal(error)
            failure = (
                RetinueError("tool_error", detail) if is_refusal else CallLost("mcp_call_lost", f"{lost} ({detail})")
            )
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
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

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
        elif self._http.status >= 400:
            said = f"HTTP {self._http.status}: {said}"
        if not self._is_refusal(error) and (words := self._stdio.last_words):
            return f"{self._safe(said)}; it last wrote: {self._safe(words)}"
        return self._safe(said)

    def _safe(self, text: str) -> str:
        token = {self._server.token_env: self._http.token} if self._server.token_env else {}
        return without_secrets(text, token, self._server.pass_env)


def _text_of(block: "ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return str(block.uri)
    if block.type == "resource":
        return getattr(block.resource, "text", f"[The binary resource {block.resource.uri} is left out.]")
    return f"[{block.mime_type} content is left out.]"
