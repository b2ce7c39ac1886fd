"""The HTTP API. Most of it is the verbs of the same names, with the caller's token filled in."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Callable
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
from retinue_console.streams import EventStream, OpenStreams, Source, frames_of, text_of
from retinue_core.bounds.json_size import decoded_size
from retinue_core.formats.fields import random_session
from retinue_proto import api, limits, verbs
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File, check_size, from_base64

T = TypeVar("T", bound=api.ApiRequest)
AnyVerb = verbs.Verb[Any, Any]
log = logging.getLogger(__name__)

# The client repeats a call that got no answer, and these fields are what makes it take effect once.
_ONCE_ONLY = {"key": secrets.token_hex, "new_session": random_session}
_STARTS = (verbs.DELEGATE, verbs.MISSION_START)
_BYTES = "application/octet-stream"
_UPLOAD_BYTES = limits.FILE_BYTES * 7 // 5  # In base64, with line breaks.


class _Redemption(api.ApiRequest, frozen=True):
    code: str


class _Upload(api.ApiRequest, frozen=True):
    name: str
    media_type: str | None = None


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
        special = {verbs.FILES_PUT: self._put_file, verbs.FILES_GET: self._get_file}
        special |= {verbs.GRAPH_WATCH: partial(self._stream, frames_of)}
        return [
            *(
                Route(f"/{verb.name}", special.get(verb) or partial(by_method[verb.http], verb), methods=[verb.http])
                for verb in verbs.PUBLIC
                if verb.http
            ),
            Route("/session.stream", partial(self._stream, text_of)),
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
            if verb in _STARTS and fields.get("session") is None:
                fields["session"] = random_session()
            response = await self._relay(verb, _shaped(fields, verb.request, caller))
        # The verbs that control a session take no token, so only this says who used them.
        target = fields.get("session", fields.get("id"))
        log.info("acted", extra={"verb": verb.name, "person": caller.person, "on": target})
        return response

    async def _stream(self, source_of: Callable[[Gateway, str], Source], request: Request) -> Response:
        caller = await self._caller(request)
        asked = _shaped(dict(request.query_params), api.SessionRequest)
        return EventStream(self._gateway, self._streams, caller, source_of(self._gateway, asked.session))

    async def _put_file(self, request: Request) -> Response:
        """With a `name` in the query, the body is the file itself. Either way it may be larger than a message."""
        caller = await self._caller(request)
        if request.query_params:
            asked = _shaped(dict(request.query_params), _Upload)
            async with self._bytes(request, limits.FILE_BYTES) as content:
                return reply(await self._store(caller, content, asked.name, asked.media_type))
        async with self._body(request, _UPLOAD_BYTES) as fields:
            put = _shaped(fields, api.PutFileRequest)
            if put.data is None or put.part or put.parts is not None:
                return await self._relay(verbs.FILES_PUT, put)
            return reply(await self._store(caller, from_base64(put.data), put.name, put.media_type))

    async def _store(self, caller: Caller, content: bytes, name: str, media_type: str | None) -> api.FileStored:
        File.from_bytes(b"", name, media_type)  # A bad name is refused before any part is sent.
        check_size(len(content), name)
        stored = await self._gateway.put_bytes(content, name, media_type)
        log.info("acted", extra={"verb": verbs.FILES_PUT.name, "person": caller.person})
        return stored

    async def _get_file(self, request: Request) -> Response:
        """The bytes themselves never go out under the file's own type, which might be that of a page."""
        if request.headers.get("accept") != _BYTES:
            return await self._read(verbs.FILES_GET, request)
        await self._caller(request)
        asked = _shaped(dict(request.query_params), api.FileRequest)
        return HeldReply(await self._gateway.read_file(asked.file_id), self._held, _BYTES)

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
        async with self._bytes(request, most) as body:
            with self._held.hold(decoded_size(body)):
                try:
                    fields = msgspec.json.decode(body, type=dict[str, Any])
                except (ValueError, RecursionError) as error:
                    raise RetinueError("invalid", f"The body must be a JSON object ({error}).") from None
                yield fields

    @contextlib.asynccontextmanager
    async def _bytes(self, request: Request, most: int) -> AsyncIterator[bytes]:
        with self._held.hold(min(int(request.headers.get("content-length", most)), most)):
            body = bytearray()
            try:
                async with asyncio.timeout(limits.CONSOLE_BODY_PERIOD):
                    async for chunk in request.stream():
                        body += chunk
                        if len(body) > most:
                            raise RetinueError("oversized", f"The body can be {most} bytes at most. Send less.")
            except (TimeoutError, ClientDisconnect):
                late = f"The body did not arrive within {limits.CONSOLE_BODY_PERIOD:g} s."
                raise RetinueError("timeout", late) from None
            content = bytes(body)
            body.clear()
            yield content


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
