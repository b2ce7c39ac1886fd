"""Find out what keeps a running service from doing its work, and tell /readyz, the metrics and `retinue doctor`."""

import asyncio
import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable

import msgspec
from nats.aio.msg import Msg

from retinue_core.bus.clock import broker_clock
from retinue_core.bus.connection import TRANSIENT, Bus, Unavailable
from retinue_core.bus.readers import PULL_SECONDS, count_waiting
from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_core.config.settings import Settings
from retinue_core.service import health
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError
from retinue_proto.health import ReplicaHealth

PERIOD = 2.0
RECHECK_PERIOD = 0.25  # While JetStream does not answer.
# A reader with nothing to read shows that it lives each time a pull runs out.
QUIET_READER_SECONDS = PULL_SECONDS + 1


class Monitor:
    def __init__(self, service: str, settings: Settings, stores: Stores, pulse: health.Pulse) -> None:
        self._service = service
        self._settings = settings
        self._stores = stores
        self._pulse = pulse
        self._unreachable: str | None = None
        self.checks: list[Callable[[], str | None]] = [pulse.why_stuck, self._why_unreachable, self._why_not_reading]
        health.IMPAIRED.set_function(lambda: bool(self.impairments()))
        health.JETSTREAM_UP.set_function(lambda: stores.bus.is_connected and not self._why_unreachable())
        health.CLOCK_SKEW.set_function(broker_clock.skew)
        health.CONSUMER_LAG.readers = stores.readers

    def impairments(self) -> list[str]:
        """Any thread may ask."""
        return [reason for check in self.checks if (reason := check())]

    async def run(self) -> None:
        threading.Thread(target=self._stand_by, name="monitor", daemon=True).start()
        await self._answer_on(self._stores.bus)
        failing_since = None
        while True:
            try:
                if self._stores.bus.is_cut_off:
                    raise Unavailable("Nothing can be stored through its server, which has no quorum.")
                await self._stores.read_clock()
            except TRANSIENT as error:
                # One failure proves nothing: it may be this process that stalled.
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > PERIOD:
                    self._unreachable = error.message if isinstance(error, RetinueError) else str(error)
            else:
                failing_since = self._unreachable = None
                await self._measure_quiet_readers(self._stores)
            await next_tick(RECHECK_PERIOD if failing_since else PERIOD)

    def _why_unreachable(self) -> str | None:
        return self._unreachable and f"JetStream cannot be reached. {self._unreachable}"

    def _why_not_reading(self) -> str | None:
        for reader in list(self._stores.readers):
            if reader.refusal:
                return reader.refusal
            # A worker leaves offers where they are for as long as its slots are in use.
            if reader.lag and reader.quiet_for > limits.STUCK_READER and reader.stream != subjects.WORK:
                return f"It has not read {reader.stream} for {reader.quiet_for:.0f} s, with {reader.lag:,} waiting."
        return None

    async def _measure_quiet_readers(self, through: Stores) -> None:
        for reader in list(self._stores.readers):
            if reader.quiet_for > QUIET_READER_SECONDS:
                with contextlib.suppress(*TRANSIENT):
                    waiting = await count_waiting(through, reader)
                    if reader.quiet_for > QUIET_READER_SECONDS:
                        reader.lag = waiting

    async def _answer_on(self, bus: Bus) -> None:
        async def answer(question: Msg) -> None:
            host, skew = socket.gethostname(), broker_clock.skew()
            report = ReplicaHealth(self._service, host, os.getpid(), self.impairments(), skew)
            if bus.names.may_reply_to(question.reply):
                await bus.publish(question.reply, msgspec.json.encode(report))

        await bus.subscribe(bus.names.health, answer)

    def _stand_by(self) -> None:
        while True:
            time.sleep(PERIOD - time.monotonic() % PERIOD)
            if self._pulse.why_stuck():
                with contextlib.suppress(*TRANSIENT, RetinueError):
                    asyncio.run(self._stand_in())

    async def _stand_in(self) -> None:
        """A loop that is stuck can neither measure nor answer, so a thread does, on a connection of its own."""
        bus = await Bus.connect(self._settings, "monitor")
        try:
            await self._answer_on(bus)
            while self._pulse.why_stuck():
                await self._measure_quiet_readers(Stores(bus))
                await next_tick(PERIOD)
        finally:
            await bus.close()
