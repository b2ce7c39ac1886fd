"""The HTTP API: the verbs of the same names, called as the person whose token came with the request."""

import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from retinue_console.access import check_verb
from retinue_console.door import Door
from retinue_console.gateway import NotSignedIn, Visitor
from retinue_console.holding import HeldReply
from retinue_console.ids import digest
from retinue_console.responses import BYTES, reply
from retinue_console.streams import EventStream, Source, frames_of, text_of
from retinue_core.bounds.json_size import decoded_size
from retinue_core.formats.fields import random_session
from retinue_proto import api, limits, verbs
from retinue_proto.base import RetinueError
from retinue_proto.file_values import from_base64
from retinue_proto.subjects import IDEMPOTENCY_HEADER
from retinue_proto.traces import TRACE_HEADER, traceparent_of

T = TypeVar("T", bound=api.ApiRequest)
AnyVerb = verbs.Verb[Any, Any]
Endpoint = Callable[[AnyVerb, Visitor, Request], Awaitable[Response]]
log = logging.getLogger(__name__)

_UPLOAD_BYTES = limits.FILE_BYTES * 7 // 5  # In base64, with line breaks.


class _Redemption(api.ApiRequest, frozen=True):
    code: str


class _Upload(api.ApiRequest, frozen=True):
    name: str
    media_type: str | None = None


class Endpoints:
    def __init__(self, door: Door) -> None:
        self._door = door
        # By the code that stands for each in a sign-in link, so that the token itself is never in an address.
        # A restart voids the codes, and the oldest make way when there are too many.
        self._linked_tokens: TTLCache[str, str] = TTLCache(limits.SIGN_IN_CODES, limits.SIGN_IN_PERIOD)

    def routes(self) -> list[Route]:
        by_method: dict[str, Endpoint] = {"GET": self._read, "POST": self._act}
        special: dict[AnyVerb, Endpoint] = {
            verbs.FILES_PUT: self._put_file,
            verbs.FILES_GET: self._get_file,
            verbs.GRAPH_WATCH: partial(self._stream, frames_of),
        }
        return [
            *(
                self._route(verb.name, verb, special.get(verb) or by_method[verb.http])
                for verb in verbs.PUBLIC
                if verb.http
            ),
            self._route("session.stream", verbs.SESSION_TEXT, partial(self._stream, text_of)),
            Route("/link.create", self._create_link, methods=["POST"]),
            Route("/link.redeem", self._redeem_link, methods=["POST"]),
        ]

    def _route(self, name: str, verb: AnyVerb, endpoint: Endpoint) -> Route:
        async def serve(request: Request) -> Response:
            visitor = await self._door.admit(request)
            check_verb(visitor.identity, verb)  # Before a body is read.
            return await endpoint(verb, visitor, request)

        return Route(f"/{name}", serve, methods=[str(verb.http)])

    async def _read(self, verb: AnyVerb, visitor: Visitor, request: Request) -> Response:
        fields: dict[str, Any] = dict(request.query_params)
        if "ids" in fields:
            fields["ids"] = [each for given in request.query_params.getlist("ids") for each in given.split(",") if each]
        if "labels" in fields:
            try:
                fields["labels"] = msgspec.json.decode(fields["labels"], type=dict[str, str])
            except ValueError as error:
                raise RetinueError("invalid", f"`labels` must be a JSON object of texts ({error}).") from None
        return HeldReply(await visitor.relay(verb, _shaped(fields, verb.request, visitor, False)), self._door.held)

    async def _act(self, verb: AnyVerb, visitor: Visitor, request: Request) -> Response:
        trace = traceparent_of({TRACE_HEADER: request.headers.get(TRACE_HEADER, "")})
        async with self._fields(request, visitor) as fields:
            # This console repeats a call that got no answer, and so may its caller.
            if (once_only := verb.repeat_field) and fields.get(once_only) is None:
                fields[once_only] = _repeatable_id(visitor, request.headers.get(IDEMPOTENCY_HEADER))
            elif once_only and IDEMPOTENCY_HEADER in request.headers:
                raise RetinueError("invalid", f"Give either `{once_only}` or the header {IDEMPOTENCY_HEADER}.")
            asked = _shaped(fields, verb.request, visitor)
            answer = await visitor.relay(verb, asked, {TRACE_HEADER: trace} if trace else None)
        target = fields.get("session", fields.get("id"))
        log.info("acted", extra={"verb": verb.name, "person": visitor.person, "on": target})
        return HeldReply(answer, self._door.held)

    async def _stream(
        self, source_of: Callable[[Visitor, str], Source], _: AnyVerb, visitor: Visitor, request: Request
    ) -> Response:
        asked = _shaped(dict(request.query_params), api.SessionRequest)
        return EventStream(self._door, visitor, source_of(visitor, asked.session))

    async def _put_file(self, verb: AnyVerb, visitor: Visitor, request: Request) -> Response:
        """With a `name` in the query, the body is the file itself. Either way it may be larger than a message."""
        if request.query_params:
            asked = _shaped(dict(request.query_params), _Upload)
            async with self._door.body(request, visitor, limits.FILE_BYTES) as content:
                return reply(await _store(visitor, content, asked.name, asked.media_type))
        async with self._fields(request, visitor, _UPLOAD_BYTES) as fields:
            put = _shaped(fields, api.PutFileRequest)
            if put.data is None or put.part or put.parts is not None:
                return HeldReply(await visitor.relay(verb, put), self._door.held)
            return reply(await _store(visitor, from_base64(put.data), put.name, put.media_type))

    async def _get_file(self, verb: AnyVerb, visitor: Visitor, request: Request) -> Response:
        if request.headers.get("accept") != BYTES:
            return await self._read(verb, visitor, request)
        asked = _shaped(dict(request.query_params), api.FileRequest)
        return HeldReply(await visitor.read_file(asked.file_id), self._door.held, BYTES)

    async def _create_link(self, request: Request) -> Response:
        code = secrets.token_urlsafe(18)
        self._linked_tokens[code] = (await self._door.admit(request)).token
        return reply({"code": code, "expires_in": limits.SIGN_IN_PERIOD})

    async def _redeem_link(self, request: Request) -> Response:
        async with self._fields(request, None, limits.KIB) as fields:
            code = _shaped(fields, _Redemption).code
        if (token := self._linked_tokens.pop(code, None)) is None:
            raise NotSignedIn("That link has been used, or has expired. `retinue console` prints a new one.")
        return reply({"person": (await self._door.gateway.identify(token)).person, "token": token})

    @contextlib.asynccontextmanager
    async def _fields(
        self, request: Request, visitor: Visitor | None, most: int | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        async with self._door.body(request, visitor, most) as body:
            with self._door.held.hold(decoded_size(body)):
                try:
                    fields = msgspec.json.decode(body, type=dict[str, Any])
                except (ValueError, RecursionError) as error:
                    raise RetinueError("invalid", f"The body must be a JSON object ({error}).") from None
                yield fields


async def _store(visitor: Visitor, content: bytes, name: str, media_type: str | None) -> api.FileStored:
    stored = await visitor.put_bytes(content, name, media_type)
    log.info("acted", extra={"verb": verbs.FILES_PUT.name, "person": visitor.person})
    return stored


def _repeatable_id(visitor: Visitor, key: str | None) -> str:
    return f"k{digest(visitor.person, key)}" if key else random_session()


def _shaped(fields: dict[str, Any], shape: type[T], visitor: Visitor | None = None, strict: bool = True) -> T:
    names = shape.__struct_fields__
    if "token" in fields:
        raise RetinueError("invalid", "A token goes in the Authorization header alone.")
    try:
        given = fields | {"token": visitor.token} if visitor and "token" in names else fields
        return msgspec.convert(given, shape, strict=strict)
    except msgspec.ValidationError as error:
        takes = ", ".join(name for name in names if name != "token") or "nothing"
        raise RetinueError("invalid", f"{str(error)[: limits.ERROR_CHARACTERS]}. This takes: {takes}.") from None
