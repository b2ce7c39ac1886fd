"""What is served at /mcp. Every request has passed `Door.guarding`."""

import asyncio
import contextlib
from importlib.metadata import version
from typing import Any

import mcp_types as wire
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from retinue_console.conversations import exposed
from retinue_console.mcp.calls import Call, Outcome
from retinue_console.mcp.exchange import Exchange
from retinue_console.mcp.handshake import HandshakeExchange, is_handshake
from retinue_console.mcp.refusals import rpc_error
from retinue_console.mcp.tools import OWN_TOOLS, STATUS, by_tool_name, tool_of
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError

_INSTRUCTIONS = (
    "These tools run agents and missions, whose work can take long and goes on between calls. "
    f"If a result says that a session has not ended, wait for it with {STATUS}, and do not start it again."
)


def build(_: Settings) -> ASGIApp:
    server = Server(
        "retinue",
        version=version("retinue"),
        instructions=_INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        get_tool_input_schema=lambda _: None,  # No argument travels in a header. The SDK would list the tools to see.
    )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request({**scope}, receive)
        exchange = (HandshakeExchange if is_handshake(request) else Exchange)(request, await request.body(), send)
        scope["last_event"], exchange.scope["exchange"] = exchange.last_event, exchange
        with contextlib.suppress(TimeoutError):
            async with exchange.patience:
                if await exchange.prepare():
                    await _hand_to_sdk(server, exchange)

    return serve


async def _hand_to_sdk(server: Server[Any], exchange: Exchange) -> None:
    manager = StreamableHTTPSessionManager(server, stateless=True)  # Its own, so that nothing outlives the request.
    try:
        async with manager.run():
            await manager.handle_request(exchange.scope, exchange.receive, exchange.send)
    except asyncio.CancelledError:
        await exchange.make_way_for_last_event()
        raise
    await exchange.finish()


def _exchange_of(context: ServerRequestContext[Any]) -> Exchange:
    assert context.request is not None
    return context.request.scope["exchange"]  # type: ignore[no-any-return]


async def _list_tools(context: ServerRequestContext[Any], _: object) -> wire.ListToolsResult:
    try:
        offers = by_tool_name(await exposed(_exchange_of(context).visitor))
    except RetinueError as error:
        raise MCPError(**rpc_error(error)) from None
    tools = [tool_of(name, offer) for name, offer in offers.items()]
    return wire.ListToolsResult(tools=[*tools, *OWN_TOOLS.values()] if tools else [])


async def _call_tool(context: ServerRequestContext[Any], params: wire.CallToolRequestParams) -> Outcome:
    return await Call(context, _exchange_of(context), params).run()
