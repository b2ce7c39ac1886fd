"""A session's frames, or its text, as server-sent events."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue import Client
from retinue_console.gateway import Caller, Gateway
from retinue_console.metrics import STREAMS
from retinue_core.bus.waits import wait_at_most
from retinue_proto import limits
from retinue_proto.base import RetinueError

_SEPARATOR = "\n"  # The page splits events at two of these.
Events = AsyncIterator[tuple[str, object]]  # Each one's name and data.
Source = contextlib.AbstractAsyncContextManager[Events]


class OpenStreams:
    def __init__(self) -> None:
        self._by_person: Counter[str] = Counter()
        self.stopping = asyncio.Event()

    @contextlib.contextmanager
    def admit(self, person: str) -> Iterator[None]:
        if self._by_person[person] >= limits.STREAMS_PER_PERSON:
            raise RetinueError("too_many", f"{person} has {limits.STREAMS_PER_PERSON} streams open. Close one.")
        if self._by_person.total() >= limits.CONSOLE_STREAMS:
            raise RetinueError("too_many", f"This console has {limits.CONSOLE_STREAMS} streams open. Try again later.")
        self._by_person[person] += 1
        try:
            with STREAMS.track_inprogress():
                yield
        finally:
            self._by_person[person] -= 1


class EventStream(Response):
    """Nothing queues here: a slow reader stops `source` from being read. It ends when the token no longer holds."""

    def __init__(self, gateway: Gateway, streams: OpenStreams, caller: Caller, source: Source) -> None:
        self._gateway = gateway
        self._streams = streams
        self._caller = caller
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._streams.admit(self._caller.person), contextlib.suppress(SendTimeoutError):
            async with self._source as events:
                await EventSourceResponse(
                    self._while_allowed(events),
                    headers={"Content-Type": "text/event-stream"},
                    ping=limits.TOKEN_RECHECK,
                    ping_message_factory=lambda: ServerSentEvent(comment="alive", sep=_SEPARATOR),
                    send_timeout=limits.WATCH_SILENCE,
                )(scope, receive, send)

    async def _while_allowed(self, events: Events) -> AsyncIterator[ServerSentEvent]:
        refusal = asyncio.create_task(self._until_refused())
        try:
            while event := await _next(events, refusal):
                yield _encoded(*event)
        except RetinueError as error:
            yield _encoded("error", error.problem)
        finally:
            refusal.cancel()

    async def _until_refused(self) -> NoReturn:
        while not await wait_at_most(limits.TOKEN_RECHECK, self._streams.stopping):
            await self._gateway.identify(self._caller.token)
        raise RetinueError("unavailable", "The console is stopping. Open the stream again.")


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
