"""Tell the scheduler which attempts this process holds, and how much room it has.

It has its own thread, event loop and connection, so the user's code cannot silence it by blocking. Code that keeps
every thread from running can, and the sentinel then speaks for it.
"""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace
from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus
from retinue_core.bus.presence import be_present
from retinue_core.bus.ticks import next_tick
from retinue_core.config.settings import Settings
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.work import AttemptId, Cancel, Heartbeat, SchedulerHere
from retinue_worker.durable.attempt import ONCE_GRACE
from retinue_worker.durable.relays import RelayingAttempt
from retinue_worker.host.sentinel_link import SentinelLink
from retinue_worker.host.slots import Slots
from retinue_worker.host.watchdog import Hog, Watchdog

# After a gap this long, the scheduler may be about to give this worker's attempts to another.
LAPSE = limits.ATTEMPT_LEASE / 2

log = logging.getLogger(__name__)


class HeartbeatSender:
    def __init__(
        self,
        settings: Settings,
        identity: Heartbeat,
        slots: Slots,
        sentinel: SentinelLink,
        start_afresh: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._identity = identity
        self._slots = slots
        self._sentinel = sentinel
        self._start_afresh = start_afresh
        self._watchdog = Watchdog()
        self._hog: Hog | None = None
        self._cancels: dict[AttemptId, bool] = {}  # Those that the blocked loop has not heard. True for an abort.
        self._unwanted_since = math.inf  # When the hog was first interrupted.
        self._schedulers: set[str] = set()
        self._last_beat = time.monotonic()
        self._recovered_at = 0.0
        self.is_retiring = False

    def start(self) -> None:
        threading.Thread(target=lambda: asyncio.run(self._run()), name="heartbeat", daemon=True).start()

    def has_lapsed_since(self, moment: float) -> bool:
        # In this order: the thread records a recovery before the beat that ends the gap.
        return time.monotonic() - self._last_beat > LAPSE or self._recovered_at > moment

    def why_stuck(self) -> str | None:
        hog = self._hog
        if hog is None or hog.owner is None or hog.seconds < limits.LOOP_HOG:
            return None
        return f"Task {hog.owner[1]} of session {hog.owner[0]} blocks the event loop. Make blocking code a plain `def`."

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            while True:
                with contextlib.suppress(RetinueError):
                    await self._keep_beating(await Bus.connect(self._settings, "heartbeat"))
                await asyncio.sleep(limits.HEARTBEAT_PERIOD)

    async def _watch(self) -> None:
        while True:
            self._hog = hog = self._watchdog.look()
            if hog is None:
                self._cancels, self._unwanted_since = {}, math.inf
            elif hog.seconds >= ONCE_GRACE:
                self._deal_with(hog)
            self._sentinel.pulse(wants_relief=(self.is_retiring or self._is_stuck) and not self._slots.has_successor)
            await next_tick(limits.HEARTBEAT_PERIOD)

    async def _keep_beating(self, bus: Bus) -> None:
        async def greet(message: Msg) -> None:
            """A new scheduler offers little until it knows how much room there is."""
            if (name := codec.unpack(message.data, SchedulerHere).process) not in self._schedulers:
                self._schedulers.add(name)
                await self._beat(bus)

        await be_present(bus, self._identity.worker)
        await bus.listen(bus.names.cancel(self._identity.worker), self._take_cancel)
        await bus.subscribe(bus.names.schedulers, greet)
        while not bus.closed.is_set():
            await self._beat(bus)
            await next_tick(limits.HEARTBEAT_PERIOD * (1 if self._slots.attempts else 2))

    async def _beat(self, bus: Bus) -> None:
        if bus.is_connected:
            beat = self._describe()
            await bus.publish(bus.names.heartbeat, codec.pack(beat))
            now = time.monotonic()
            if now - self._last_beat > LAPSE or beat.state == "stuck":
                self._recovered_at = now
            self._last_beat = now

    @property
    def _is_stuck(self) -> bool:
        return self._is_past(limits.LOOP_HOG)

    def _is_past(self, seconds: float) -> bool:
        return self._hog is not None and self._hog.seconds >= seconds

    def _attempts(self) -> list[RelayingAttempt]:
        return list(self._slots.attempts.values())  # The copy is atomic.

    def _describe(self) -> Heartbeat:
        attempts, is_stuck = self._attempts(), self._is_stuck
        if is_stuck:
            attempts = [attempt for attempt in attempts if self._must_stay(attempt)]
        return replace(
            self._identity,
            routes=() if self._slots.has_successor else self._identity.routes,
            attempts=tuple(attempt.id for attempt in attempts if not attempt.is_presumed),
            slots=self._slots.count if self._slots.is_open and not is_stuck else 0,
            relays=tuple({attempt.id.session for attempt in attempts if attempt.is_relaying}),
            state="stuck" if is_stuck else "moving",
        )

    def _is_hog(self, attempt: RelayingAttempt) -> bool:
        return self._hog is not None and self._hog.owner == (attempt.id.session, attempt.id.task)

    def _is_cancelled(self, attempt: RelayingAttempt) -> bool:
        """As in `Attempt.stop`, a stale `once` call is left to finish."""
        if attempt.id in self._cancels:
            return self._cancels[attempt.id] or not attempt.in_once_call
        # It holds up its own call's outcome, and no abort could find it. It will be replayed as an ordinary attempt.
        return attempt.is_presumed and self._is_hog(attempt) and self._is_past(LAPSE)

    def _must_stay(self, attempt: RelayingAttempt) -> bool:
        """The hog may yet return, and must then have run once. No other worker may take a `once` call up."""
        return (self._is_hog(attempt) or attempt.stands_for_once) and not self._is_cancelled(attempt)

    def _deal_with(self, hog: Hog) -> None:
        attempts, now = self._attempts(), time.monotonic()
        for attempt in filter(self._is_hog, attempts):
            if self._is_cancelled(attempt) and attempt.task:
                self._watchdog.interrupt(attempt.task.cancel)
            elif (attempt.deadline or math.inf) < now:
                self._watchdog.interrupt()
            else:
                return
            self._unwanted_since = min(self._unwanted_since, now)
        # Twice the time, so that the scheduler has moved the neighbours, and suspects none of them.
        if hog.owner is None or not self._is_past(2 * limits.LOOP_HOG) or now - LAPSE < self._unwanted_since <= now:
            return
        is_awaited = any(self._must_stay(attempt) and not self._is_hog(attempt) for attempt in attempts)
        if not is_awaited or now - self._unwanted_since > limits.STALLED_INTERPRETER:
            log.error("starting afresh, since code that cannot be interrupted blocks the loop", extra=_where(hog.owner))
            self._start_afresh()

    def _take_cancel(self, message: Msg) -> None:
        if self._hog:
            cancel = codec.unpack(message.data, Cancel)
            self._cancels[cancel.attempt] = cancel.aborting


def _where(owner: tuple[str, int]) -> dict[str, object]:
    return {"session": owner[0], "task": owner[1]}
