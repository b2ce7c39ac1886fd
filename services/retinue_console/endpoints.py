"""The HTTP API. Most of it is the verbs of the same names, with the caller's token filled in."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, TypeVar

import msgspec
from cachetools import TTLCache
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from retinue_console.gateway import Caller, Gateway, NotSignedIn
from retinue_console.holding import HeldBytes, HeldReply
from retinue_console.responses import reply
from retinue_console.streams import FrameStream, OpenStreams
from retinue_core.bounds.json_size import decoded_size
from retinue_core.formats.fields import random_session
from retinue_proto import api, limits, verbs
from retinue_proto.base import RetinueError

T = TypeVar("T", bound=api.ApiRequest)
AnyVerb = verbs.Verb[Any, Any]
log = logging.getLogger(__name__)

# The client repeats a call that got no answer, and these fields are what makes it take effect once.
_ONCE_ONLY = {"key": secrets.token_hex, "new_session": random_session}


class _Redemption(api.ApiRequest, frozen=True):
    code: str


class Endpoints:
    def __init__(self, gateway: Gateway, streams: OpenStreams) -> None:
        self._gateway = gateway
        self._streams = streams
        self._held = HeldBytes()
        # By the code that stands for each in a sign-in link, so that the token itself is never in an address.
        # A restart voids the codes, and the oldest make way when there are too many.
        self._linked_tokens: TTLCache[str, str] = TTLCache(limits.SIGN_IN_CODES, limits.SIGN_IN_PERIOD)

    def routes(self) -> list[Route]:
        by_method = {"GET": self._read, "POST": self._act}
        streamed = {verbs.GRAPH_WATCH: self._watch}
        return [
            *(
                Route(f"/{verb.name}", streamed.get(verb) or partial(by_method[verb.http], verb), methods=[verb.http])
                for verb in verbs.PUBLIC
                if verb.http
            ),
            Route("/link.create", self._create_link, methods=["POST"]),
            Route("/link.redeem", self._redeem_link, methods=["POST"]),
        ]

    async def _read(self, verb: AnyVerb, request: Request) -> Response:
        caller = await self._caller(request)
        fields: dict[str, Any] = dict(request.query_params)
        if "ids" in fields:
            fields["ids"] = fields["ids"].split(",")
        if "labels" in fields:
            try:
                fields["labels"] = msgspec.json.decode(fields["labels"], type=dict[str, str])
            except ValueError as error:
                raise RetinueError("invalid", f"`labels` must be a JSON object of texts ({error}).") from None
        return await self._relay(verb, _shaped(fields, verb.request, caller, strict=False))

    async def _act(self, verb: AnyVerb, request: Request) -> Response:
        caller = await self._caller(request)
        async with self._body(request) as fields:
            for name in _ONCE_ONLY.keys() & verb.request.__struct_fields__:
                if fields.get(name) is None:
                    fields[name] = _ONCE_ONLY[name]()
            response = await self._relay(verb, _shaped(fields, verb.request, caller))
        # The verbs that control a session take no token, so only this says who used them.
        target = fields.get("session", fields.get("id"))
        log.info("acted", extra={"verb": verb.name, "person": caller.person, "on": target})
        return response

    async def _watch(self, request: Request) -> Response:
        caller = await self._caller(request)
        asked = _shaped(dict(request.query_params), api.SessionRequest)
        return FrameStream(self._gateway, self._streams, caller, asked.session)

    async def _create_link(self, request: Request) -> Response:
        code = secrets.token_urlsafe(18)
        self._linked_tokens[code] = (await self._caller(request)).token
        return reply({"code": code, "expires_in": limits.SIGN_IN_PERIOD})

    async def _redeem_link(self, request: Request) -> Response:
        async with self._body(request, limits.KIB) as fields:
            code = _shaped(fields, _Redemption).code
        if (token := self._linked_tokens.pop(code, None)) is None:
            raise NotSignedIn("That link has been used, or has expired. `retinue console` prints a new one.")
        return reply(await self._gateway.identify(token))

    async def _caller(self, request: Request) -> Caller:
        """No cookie is used: a browser would send it to every port of the host, and with other sites' requests."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise NotSignedIn("Send `Authorization: Bearer TOKEN`, with a token from `retinue token PERSON`.")
        return await self._gateway.identify(token.strip())

    async def _relay(self, verb: AnyVerb, request: api.ApiRequest) -> Response:
        return HeldReply(await self._gateway.relay(verb, request), self._held)

    @contextlib.asynccontextmanager
    async def _body(self, request: Request, most: int = limits.CONSOLE_BODY_BYTES) -> AsyncIterator[dict[str, Any]]:
        with contextlib.ExitStack() as held:
            body = bytearray()
            held.enter_context(self._held.hold(min(int(request.headers.get("content-length", most)), most)))
            try:
                async with asyncio.timeout(limits.CONSOLE_BODY_PERIOD):
                    async for chunk in request.stream():
                        body += chunk
                        if len(body) > most:
                            raise RetinueError("oversized", f"The body can be {most} bytes at most. Send less.")
                held.enter_context(self._held.hold(decoded_size(bytes(body))))
                fields = msgspec.json.decode(body, type=dict[str, Any])
            except (TimeoutError, ClientDisconnect):
                late = f"The body did not arrive within {limits.CONSOLE_BODY_PERIOD:g} s."
                raise RetinueError("timeout", late) from None
            except (ValueError, RecursionError) as error:
                raise RetinueError("invalid", f"The body must be a JSON object ({error}).") from None
            yield fields


def _shaped(fields: dict[str, Any], shape: type[T], caller: Caller | None = None, strict: bool = True) -> T:
    names = shape.__struct_fields__
    if "token" in fields:
        raise RetinueError("invalid", "A token goes in the Authorization header alone.")
    try:
        given = fields | {"token": caller.token} if caller and "token" in names else fields
        return msgspec.convert(given, shape, strict=strict)
    except msgspec.ValidationError as error:
        takes = ", ".join(name for name in names if name != "token") or "nothing"
        raise RetinueError("invalid", f"{str(error)[: limits.ERROR_CHARACTERS]}. This takes: {takes}.") from None
