"""A session's frames, or its text, as server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NoReturn

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue import Client
from retinue_console.door import Door
from retinue_console.gateway import Visitor
from retinue_proto import limits
from retinue_proto.base import RetinueError

_SEPARATOR = "\n"  # The page splits events at two of these.
Events = AsyncIterator[tuple[str, object]]  # Each one's name and data.
Source = contextlib.AbstractAsyncContextManager[Events]


class EventStream(Response):
    """Nothing queues here: a slow reader stops `source` from being read."""

    def __init__(self, door: Door, visitor: Visitor, source: Source) -> None:
        self._door = door
        self._visitor = visitor
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._door.stream(self._visitor) as refusal, contextlib.suppress(SendTimeoutError):
            async with self._source as events:
                await EventSourceResponse(
                    _while_allowed(events, refusal),
                    headers={"Content-Type": "text/event-stream"},
                    ping=limits.TOKEN_RECHECK,
                    ping_message_factory=lambda: ServerSentEvent(comment="alive", sep=_SEPARATOR),
                    send_timeout=limits.WATCH_SILENCE,
                )(scope, receive, send)


async def _while_allowed(events: Events, refusal: asyncio.Task[NoReturn]) -> AsyncIterator[ServerSentEvent]:
    try:
        while event := await _next(events, refusal):
            yield _encoded(*event)
    except RetinueError as error:
        yield _encoded("error", error.problem)


@contextlib.asynccontextmanager
async def frames_of(client: Client, session: str) -> AsyncIterator[Events]:
    """A slow reader gets a root `replace`."""

    async def frames() -> Events:
        yield "graph", {"seq": (previous := watch.seq), "value": watch.value}
        async for frame in watch:
            yield "frame", {"seq": frame.seq, "prev": previous, "ops": frame.ops}
            previous = frame.seq
        yield "end", {"seq": previous}

    async with client.watch(session) as watch:
        yield frames()


@contextlib.asynccontextmanager
async def text_of(client: Client, session: str) -> AsyncIterator[Events]:
    await client.get(session)  # An unknown session is a refusal, and not a stream that stays silent.
    yield ((event.type, event) async for event in client.stream(session))


async def _next(events: Events, refusal: asyncio.Task[NoReturn]) -> tuple[str, object] | None:
    """None at the end. A refusal goes before an event that is ready too."""
    event = asyncio.ensure_future(anext(events, None))
    try:
        await asyncio.wait([event, refusal], return_when=asyncio.FIRST_COMPLETED)
        return (refusal if refusal.done() else event).result()
    finally:
        event.cancel()


def _encoded(name: str, data: object) -> ServerSentEvent:
    return ServerSentEvent(msgspec.json.encode(data).decode(), event=name, sep=_SEPARATOR)
