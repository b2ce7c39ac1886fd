"""What is served below /a2a. Every request has passed `Door.guarding`."""

import asyncio
import contextlib
import json
import logging
from urllib.parse import quote

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import MessageToDict
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from retinue_console.a2a.card import card_of
from retinue_console.a2a.handler import Handler, protocol_error
from retinue_console.conversations import Offer, exposed
from retinue_console.holding import HeldReply
from retinue_console.responses import BYTES, reply
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError


def build(settings: Settings) -> ASGIApp:
    # The SDK would log each request's body, and a traceback for each mistake of a client's.
    logging.getLogger(JsonRpcDispatcher.__module__).addFilter(lambda record: str(record.msg).startswith("Unhandled"))
    server = _Server(settings.console_url)
    routes = [  # A name may have a slash.
        Route("/{name:path}" + AGENT_CARD_WELL_KNOWN_PATH, server.card),
        Route("/{name:path}/files/{file_id}", server.file),
        Route("/{name:path}/", server, methods=["POST"]),
        Route("/{name:path}", server, methods=["POST"]),
    ]
    return Router(routes, redirect_slashes=False)


class _Server:
    def __init__(self, public_url: str | None) -> None:
        self._public_url = public_url

    async def card(self, request: Request) -> Response:
        return reply(MessageToDict(card_of(*await self._offer(request))))

    async def file(self, request: Request) -> Response:
        await self._offer(request)
        content = await request.scope["visitor"].read_file(request.path_params["file_id"])
        return HeldReply(content, request.scope["held"], BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        call = None
        with contextlib.suppress(ValueError, RecursionError, AttributeError):  # The SDK answers for a bad body.
            call = (await request.json()).get("id")
        if not str(call).isprintable():  # The SDK could not write it back.
            raise RetinueError("invalid", "The request's `id` must be a number, or text with no control character.")
        dispatcher = JsonRpcDispatcher(Handler(request, *await self._offer(request)))
        # A blocking call may last for days, and must not count as an open stream once its client has gone.
        handling, gone = asyncio.ensure_future(dispatcher.handle_requests(request)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([handling, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            is_cut_off = handling.cancel()
        if is_cut_off:
            return
        if isinstance(response := handling.result(), EventSourceResponse):
            scope["last_event"] = lambda error: _error_event(call, error)
            response.ping_interval, response.send_timeout = limits.TOKEN_RECHECK, limits.WATCH_SILENCE
        else:
            response = HeldReply(bytes(response.body), scope["held"])
        with contextlib.suppress(SendTimeoutError):
            await response(scope, receive, send)

    async def _offer(self, request: Request) -> tuple[Offer, str]:
        """The agent or mission in the path, and its URL. To a token that may not use it, it does not exist."""
        name, offers = request.path_params["name"], await exposed(request.scope["visitor"])
        if offer := next((offer for offer in offers if offer.name == name), None):
            base = self._public_url or f"{request.url.scheme}://{request.url.netloc}"
            return offer, f"{base.rstrip('/')}/a2a/{quote(name)}"
        listed = ", ".join(offer.name for offer in offers) or "nothing"
        raise RetinueError(
            "missing", f"There is no A2A agent {name[:80]!r}. `expose` in retinue.yaml offers you: {listed}."
        )


def _error_event(call: str | int | None, error: RetinueError) -> bytes:
    return ServerSentEvent(json.dumps(build_error_response(call, protocol_error(error))), event="error").encode()
