"""Listen for the broadcast of one session's result."""

import asyncio
from typing import Self

import msgspec
from nats.aio.msg import Msg

from retinue_core.bus.connection import Assembly, Bus
from retinue_proto import subjects
from retinue_proto.api import Result

_decode = msgspec.json.Decoder(Result).decode


class ResultListener:
    def __init__(self, bus: Bus, session: str, among: set["ResultListener"]) -> None:
        """It is in `among` while it listens."""
        subjects.check_session(session)
        self.session = session
        self._bus = bus
        self._among = among
        self._assembly = Assembly()
        self._result: Result | None = None
        self._stirred = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._subscription = await self._bus.listen(self._bus.names.result(self.session), self._take)
        self._bus.on_reconnect.add(self._stirred.set)
        self._among.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._among.discard(self)
        self._bus.on_reconnect.discard(self._stirred.set)
        await self._bus.unsubscribe(self._subscription)

    async def wait(self, seconds: float) -> Result | None:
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
            if result.session == self.session and result.status not in ("refused", "live"):
                self._result = self._result or result
            self._stirred.set()
