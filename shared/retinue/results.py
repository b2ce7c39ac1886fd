"""Wait for one session's result: listen for its broadcast, and ask for it in case that was missed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

import msgspec
from nats.aio.msg import Msg

from retinue_core.bus.connection import Assembly, Bus
from retinue_proto import subjects
from retinue_proto.api import Result
from retinue_proto.base import RetinueError

# A broadcast can be missed, so whoever waits for one also asks, at intervals that grow from the first to the last.
FIRST_POLL, LAST_POLL = 2.0, 30.0
POLLS_PER_SECOND = 200  # Of one client, however many results it waits for.

_decode = msgspec.json.Decoder(Result).decode


def next_poll(interval: float) -> float:
    return min(1.5 * interval, LAST_POLL)


def may_pass(error: RetinueError, bus: Bus) -> bool:
    """Whether a read of a session may succeed later: its request may be yet to be sent, or a service may be away."""
    return error.code in ("unknown_session", "unavailable") and not bus.closed.is_set()


class ResultListener:
    def __init__(
        self, bus: Bus, session: str, get: Callable[[str], Awaitable[Result]], among: set["ResultListener"]
    ) -> None:
        """It is in `among` while it listens."""
        subjects.check_session(session)
        self._session = session
        self._bus = bus
        self._get = get
        self._among = among
        self._assembly = Assembly()
        self._result: Result | None = None
        self._stirred = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._subscription = await self._bus.listen(self._bus.names.result(self._session), self._take)
        self._bus.on_reconnect.add(self._stirred.set)
        self._among.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._among.discard(self)
        self._bus.on_reconnect.discard(self._stirred.set)
        await self._bus.unsubscribe(self._subscription)

    async def result(self, ask_first: bool) -> Result:
        result, interval = await self._stored() if ask_first else None, FIRST_POLL
        while result is None:
            result = await self._broadcast(max(interval, len(self._among) / POLLS_PER_SECOND)) or await self._stored()
            interval = next_poll(interval)
        return result

    async def _stored(self) -> Result | None:
        try:
            result = await self._get(self._session)
        except RetinueError as error:
            if error.message == subjects.was_pruned(self._session):
                raise RetinueError("pruned", error.message) from None
            if not may_pass(error, self._bus):
                raise
            return None
        return None if result.status == "live" else result

    async def _broadcast(self, seconds: float) -> Result | None:
        """None after that long, or sooner if the result may have been missed."""
        timer = asyncio.get_running_loop().call_later(seconds, self._stirred.set)
        try:
            await self._stirred.wait()
        finally:
            timer.cancel()
        self._stirred.clear()
        return self._result

    def _take(self, message: Msg) -> None:
        if (body := self._assembly.add(message)) is not None:
            result = _decode(body)
            # A refusal may be that of another request, which tried to take this id. And any client of this
            # account can have the API's reply about some session sent here, by naming this as its reply subject.
            if result.session == self._session and result.status not in ("refused", "live"):
                self._result = self._result or result
            self._stirred.set()
