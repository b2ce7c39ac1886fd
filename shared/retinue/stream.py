"""Join a session's record and its live events into one stream.

The record is the truth. A live delta is passed on only if it continues what the reader has, and whatever was missed
comes from the record once its reply is there. Any other live event only says that the record has grown.
"""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg

from retinue.results import FIRST_POLL, may_pass, next_poll
from retinue_core.bus.connection import Bus
from retinue_core.bus.waits import wait_at_most
from retinue_proto.api import Result
from retinue_proto.base import RetinueError
from retinue_proto.streams import StreamEvent, TextPage, TextRequest
from retinue_proto.subjects import check_session
from retinue_proto.tasks import ROOT_TASK

UNREAD_EVENTS = 10_000  # A slow reader loses older live events, and gets their text from the record.

_decode = msgspec.json.Decoder(StreamEvent).decode


@dataclass(slots=True)
class _Draft:
    """The reply that a task is writing, as far as the reader has it."""

    reply: int = 1
    attempt: int = 0
    pieces: list[str] = field(default_factory=list)
    length: int = 0


class Merger:
    """Turns each live or recorded event into the events that the reader should get. It has no I/O."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._drafts: defaultdict[int, _Draft] = defaultdict(_Draft)

    def is_behind(self, live: StreamEvent) -> bool:
        """Whether the record has something that comes before this event."""
        return live.type in ("tool_call", "tool_result") or live.reply > self._drafts[live.task].reply

    def live(self, event: StreamEvent) -> Iterator[StreamEvent]:
        if event.type == "progress":
            yield event
        elif (draft := self._drafts[event.task]).reply == event.reply and event.attempt >= draft.attempt:
            if event.attempt > draft.attempt or not event.offset:
                yield from self._reset(event.task)
            draft.attempt = event.attempt
            if event.type == "text" and event.offset == draft.length:
                draft.pieces.append(event.text)
                draft.length += len(event.text)
                yield event

    def recorded(self, event: StreamEvent) -> Iterator[StreamEvent]:
        if event.type != "text":
            yield event
            return
        draft = self._drafts[event.task]
        if not event.text.startswith("".join(draft.pieces)):
            yield from self._reset(event.task)
        if rest := event.text[draft.length :]:
            yield replace(event, text=rest, reply=draft.reply, offset=draft.length)
        self._drafts[event.task] = _Draft(draft.reply + 1, draft.attempt)

    def end(self, result: Result) -> Iterator[StreamEvent]:
        for task in self._drafts:
            yield from self._reset(task)
        yield StreamEvent(self._session, ROOT_TASK, 0, "result", result=result)

    def _reset(self, task: int) -> Iterator[StreamEvent]:
        if (draft := self._drafts[task]).length:
            draft.pieces, draft.length = [], 0
            yield StreamEvent(self._session, task, draft.attempt, "reset", reply=draft.reply)


async def follow(
    bus: Bus,
    session: str,
    read: Callable[[TextRequest], Awaitable[TextPage]],
    result_of: Callable[[str], Coroutine[Any, Any, Result]],
) -> AsyncGenerator[StreamEvent, None]:
    cursor: str | None = None

    def take(message: Msg) -> None:
        # Any client of this account can have a reply of the API sent here, by naming this as its reply subject.
        with contextlib.suppress(ValueError):
            live.append(_decode(message.data))
            stirred.set()

    async def record(must_have_it: bool = False) -> AsyncGenerator[StreamEvent, None]:
        nonlocal cursor
        while True:
            try:
                page = await read(TextRequest(session, cursor))
            except RetinueError as error:
                if not may_pass(error, bus):
                    raise
                if must_have_it and error.code == "unavailable":
                    continue
                return
            cursor = page.cursor
            for event in (event for each in page.events for event in merger.recorded(each)):
                yield event
            if not page.has_more:
                return

    check_session(session)
    live: deque[StreamEvent] = deque(maxlen=UNREAD_EVENTS)
    merger, stirred, pause, now = Merger(session), asyncio.Event(), FIRST_POLL, asyncio.get_running_loop().time
    subscription = await bus.listen(bus.names.text(session), take)
    result = asyncio.create_task(result_of(session))
    result.add_done_callback(lambda _: stirred.set())
    try:
        covered, poll_at = 0, now()  # `covered` live events came before the last read of the record began.
        while live or not result.done():
            if now() >= poll_at or (live and not covered and merger.is_behind(live[0])):
                covered = len(live)
                async for event in record():
                    yield event
                poll_at, pause = now() + pause, next_poll(pause)
            elif live:
                covered, heard = max(covered - 1, 0), live.popleft()
                if heard.type != "progress":  # It can go on for ever, and does not show that nothing was missed.
                    pause, poll_at = FIRST_POLL, now() + FIRST_POLL
                for event in merger.live(heard):
                    yield event
            else:
                stirred.clear()
                await wait_at_most(poll_at - now(), stirred)
        ended = result.result()
        async for event in record(must_have_it=True):
            yield event
        for event in merger.end(ended):
            yield event
    finally:
        if not result.cancel() and not result.cancelled():
            result.exception()  # Marks it as seen.
        await bus.unsubscribe(subscription)
