"""A session's frames as server-sent events."""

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

from retinue.watch import Frame, Watch
from retinue_console.gateway import Caller, Gateway
from retinue_console.metrics import STREAMS
from retinue_core.bus.waits import wait_at_most
from retinue_proto import limits
from retinue_proto.base import RetinueError

_SEPARATOR = "\n"  # The page splits events at two of these.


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


class FrameStream(Response):
    """Nothing queues here. A slow reader stops the watch from being read, and then gets a root `replace`."""

    def __init__(self, gateway: Gateway, streams: OpenStreams, caller: Caller, session: str) -> None:
        self._gateway = gateway
        self._streams = streams
        self._caller = caller
        self._session = session

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._streams.admit(self._caller.person), contextlib.suppress(SendTimeoutError):
            async with self._gateway.watch(self._session) as watch:
                await EventSourceResponse(
                    self._events(watch),
                    headers={"Content-Type": "text/event-stream"},
                    ping=limits.TOKEN_RECHECK,
                    ping_message_factory=lambda: ServerSentEvent(comment="alive", sep=_SEPARATOR),
                    send_timeout=limits.WATCH_SILENCE,
                )(scope, receive, send)

    async def _events(self, watch: Watch) -> AsyncIterator[ServerSentEvent]:
        yield _event("graph", {"seq": watch.seq, "value": watch.value})
        refusal = asyncio.create_task(self._until_refused())
        try:
            previous = watch.seq
            while frame := await _next_frame(watch, refusal):
                yield _event("frame", {"seq": frame.seq, "prev": previous, "ops": frame.ops})
                previous = frame.seq
            yield _event("end", {"seq": previous})
        except RetinueError as error:
            yield _event("error", error.problem)
        finally:
            refusal.cancel()

    async def _until_refused(self) -> NoReturn:
        while not await wait_at_most(limits.TOKEN_RECHECK, self._streams.stopping):
            await self._gateway.identify(self._caller.token)
        raise RetinueError("unavailable", "The console is stopping. Open the stream again.")


async def _next_frame(watch: Watch, refusal: asyncio.Task[NoReturn]) -> Frame | None:
    """None once the session has closed. A refusal goes before a frame that is ready too."""
    frame = asyncio.ensure_future(anext(watch, None))
    try:
        await asyncio.wait([frame, refusal], return_when=asyncio.FIRST_COMPLETED)
        return (refusal if refusal.done() else frame).result()
    finally:
        frame.cancel()


def _event(name: str, data: object) -> ServerSentEvent:
    return ServerSentEvent(msgspec.json.encode(data).decode(), event=name, sep=_SEPARATOR)
