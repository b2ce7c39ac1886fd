"""Get a partition's ready tasks to workers, and take them back from workers that go silent."""

import contextlib
import itertools
import time
from collections import Counter

from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_proto import codec, limits, subjects
from retinue_proto.commands import Orphan, Release
from retinue_proto.work import AttemptId, Cancel, Heartbeat
from retinue_scheduler import metrics
from retinue_scheduler.kernel.effects import Effects
from retinue_scheduler.timers import TaskKey, Timers

SWEEP_PERIOD = 0.5


class Dispatcher:
    def __init__(self, stores: Stores, commands: Commands, timers: Timers) -> None:
        self._stores = stores
        self._commands = commands
        self._timers = timers
        # Stands still while this process is stalled or cut off, since a worker's silence then proves nothing.
        self._clock = 0.0
        self._held: dict[TaskKey, tuple[Effects, float]] = {}  # With when its worker was last heard.
        self._offered: dict[TaskKey, tuple[Effects, float]] = {}  # With when it was offered, oldest first.
        self._blocked: dict[TaskKey, tuple[Effects, float, str | None]] = {}  # Since when, and by which worker.
        self._handlers: dict[TaskKey, tuple[Effects, float]] = {}  # Abort handlers on offer, and since when.
        self._workers: dict[str, tuple[tuple[str, ...], float]] = {}  # Each one's routes, and when last heard.
        self._reconnected = False
        self._counted_at = 0.0

    async def carry_out(self, effects: Effects) -> None:
        key = effects.session, effects.task
        self._timers.set(key, effects.due)
        offered = self._offered.get(key)
        if offered and offered[0] == effects:
            return
        held = self._held.pop(key, None)
        for index in (self._offered, self._blocked, self._handlers):
            index.pop(key, None)
        if effects.holder:
            self._held[key] = effects, held[1] if held and held[0].attempt == effects.attempt else self._clock
            if effects.aborting:
                await self._cancel(effects.holder, AttemptId(*key, effects.attempt), aborting=True)
        elif effects.offer_on and effects.blocked:
            self._blocked[key] = effects, self._clock, held[0].holder if held else None
        elif effects.offer_on:
            if effects.aborting:
                self._handlers[key] = effects, self._clock
            await self._offer(effects)

    async def hear(self, heartbeat: Heartbeat, attempts: list[AttemptId]) -> None:
        """`attempts` are those of the heartbeat that belong to this partition."""
        is_new = heartbeat.worker not in self._workers
        self._workers[heartbeat.worker] = heartbeat.routes, self._clock
        for attempt in attempts:
            key = attempt.session, attempt.task
            effects, _ = self._held.get(key) or (None, 0)
            if effects and (effects.attempt, effects.holder) == (attempt.attempt, heartbeat.worker):
                self._held[key] = effects, self._clock
                if effects.aborting:
                    await self._cancel(heartbeat.worker, attempt, aborting=True)
            elif key not in self._offered or self._offered[key][0].attempt != attempt.attempt:
                # It is neither held nor about to be claimed.
                await self._cancel(heartbeat.worker, attempt, aborting=False)
        if is_new:
            await self._retry_blocked(older_than=self._clock)

    def note_reconnect(self) -> None:
        self._reconnected = True

    async def run(self) -> None:
        last = time.monotonic()
        while True:
            await next_tick(SWEEP_PERIOD)
            elapsed, last = time.monotonic() - last, time.monotonic()
            if self._reconnected:
                await self._start_afresh()
            elif self._stores.bus.is_connected:
                self._clock += min(elapsed, SWEEP_PERIOD)
                self._release_silent_attempts()
                self._orphan_tasks_without_code()
                await self._renew_offers(older_than=self._clock - limits.OFFER_LIFETIME)
                await self._retry_blocked(older_than=self._clock - limits.OFFER_LIFETIME)
                if self._clock > self._counted_at + limits.REDELIVER_AFTER / 2:
                    self._counted_at = self._clock
                    with contextlib.suppress(*TRANSIENT):
                        await self._replace_lost_offers(older_than=self._clock - limits.REDELIVER_AFTER)

    async def _start_afresh(self) -> None:
        """The broker may have restarted: WORK is then gone, and workers need time to connect again."""
        self._reconnected = False
        await self._stores.bus.persist(self._stores.ensure_work_queue)
        self._held = {key: (effects, self._clock) for key, (effects, _) in self._held.items()}
        self._workers = {worker: (routes, self._clock) for worker, (routes, _) in self._workers.items()}
        await self._renew_offers(older_than=self._clock)

    def _release_silent_attempts(self) -> None:
        silent_since = self._clock - limits.ATTEMPT_LEASE
        for key in [key for key, (_, heard) in self._held.items() if heard < silent_since]:
            effects, _ = self._held.pop(key)
            metrics.SILENT_ATTEMPTS.inc()
            self._commands.tell(Release(*key, effects.attempt, "silent"))
        self._workers = {worker: seen for worker, seen in self._workers.items() if seen[1] >= silent_since}

    def _orphan_tasks_without_code(self) -> None:
        overdue = [key for key, (_, since) in self._handlers.items() if since < self._clock - limits.ORPHAN_AFTER]
        served = {route for routes, _ in self._workers.values() for route in routes} if overdue else set()
        for key in overdue:
            if self._handlers[key][0].offer_on not in served:
                del self._handlers[key]
                self._commands.tell(Orphan(*key))

    async def _retry_blocked(self, older_than: float) -> None:
        """Another worker's code may be what a task needs, as in the middle of a rolling deploy."""
        retries = [
            effects
            for effects, since, blocker in self._blocked.values()
            if since <= older_than
            and any(effects.offer_on in routes for worker, (routes, _) in self._workers.items() if worker != blocker)
        ]
        for effects in retries:
            if self._blocked.pop((effects.session, effects.task), None):
                await self._offer(effects)

    async def _replace_lost_offers(self, older_than: float) -> None:
        """A cluster drops offers while WORK has no leader, and no connection breaks to say so."""
        if overdue := self._offers(older_than):
            names = self._stores.names
            info = await self._stores.jetstream.stream_info(names.store(subjects.WORK), names.work("*"))
            queued, wanted = info.state.subjects or {}, Counter(effects.offer_on or "" for effects in overdue)
            short = {route for route, count in wanted.items() if queued.get(names.work(route), 0) < count}
            await self._offer_again([effects for effects in overdue if effects.offer_on in short])

    async def _renew_offers(self, older_than: float) -> None:
        await self._offer_again(self._offers(older_than))

    def _offers(self, older_than: float) -> list[Effects]:
        return [
            effects for effects, _ in itertools.takewhile(lambda offer: offer[1] <= older_than, self._offered.values())
        ]

    async def _offer_again(self, offers: list[Effects]) -> None:
        for effects in offers:
            key = effects.session, effects.task
            if key in self._offered and self._offered[key][0] is effects:
                del self._offered[key]
                await self._offer(effects)

    async def _offer(self, effects: Effects) -> None:
        """Not acknowledged: an offer that is lost is made again, and one made twice is claimed once."""
        assert effects.offer_on
        self._offered[effects.session, effects.task] = effects, self._clock
        offer = codec.pack(AttemptId(effects.session, effects.task, effects.attempt))
        await self._stores.bus.publish(self._stores.names.work(effects.offer_on), offer)

    async def _cancel(self, worker: str, attempt: AttemptId, aborting: bool) -> None:
        await self._stores.bus.publish(self._stores.names.cancel(worker), codec.pack(Cancel(attempt, aborting)))
