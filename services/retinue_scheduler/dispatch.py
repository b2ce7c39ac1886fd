"""Get ready tasks to workers, and take them back from workers that die or go silent.

One dispatcher serves all of a process's partitions, since they share the workers.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.presence import is_absent
from retinue_core.bus.progress import Progress
from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_proto import codec, limits, subjects
from retinue_proto.commands import Orphan, Release
from retinue_proto.work import AttemptId, Cancel, Heartbeat, Offer
from retinue_scheduler import metrics
from retinue_scheduler.fair_queue import FairQueue
from retinue_scheduler.fleet import Fleet
from retinue_scheduler.kernel.effects import Effects
from retinue_scheduler.timers import TaskKey

SWEEP_PERIOD = 0.5


class _Since(NamedTuple):
    effects: Effects
    since: float
    worker: str | None = None  # The only one that a blocked task is offered to.


class Dispatcher:
    def __init__(self, stores: Stores, commands: Commands) -> None:
        self._stores = stores
        self._commands = commands
        self.queue = FairQueue()
        self.partitions: set[int] = set()
        self._fleet = Fleet()
        # Stands still while this process is stalled or cut off, since a worker's silence then proves nothing.
        self._clock = 0.0
        self._held: dict[TaskKey, _Since] = {}  # `since` is when its worker's heartbeat last named it.
        self._ready: dict[TaskKey, _Since] = {}  # In the queue or on offer.
        self._offered: dict[TaskKey, float] = {}  # When each was last offered.
        self._blocked: dict[TaskKey, _Since] = {}  # Those that every live worker has tried.
        self._tried: dict[TaskKey, list[str]] = {}  # The workers that found a task blocked, in order.
        self._handlers: dict[TaskKey, _Since] = {}  # Abort handlers that are ready.
        self._backlog = Progress(subjects.WORK, None)  # The lag of WORK includes the tasks that are held back here.
        stores.readers.add(self._backlog)
        self._reconnected = False
        self._counted_at = 0.0

    async def carry_out(self, changes: Iterable[Effects]) -> None:
        for effects in changes:
            key = effects.session, effects.task
            if key in self._ready and self._ready[key].effects == effects:
                continue
            held = self._forget(key, is_held=effects.holder is not None)
            if effects.holder:
                is_same = held and held.effects.attempt == effects.attempt
                self._held[key] = _Since(effects, held.since if held and is_same else self._clock)
                self.queue.hold(key, effects.route, effects.priority, effects.holder)
                if effects.aborting:
                    await self._cancel(effects.holder, AttemptId(*key, effects.attempt), aborting=True)
            elif effects.blocked:
                self._tried.setdefault(key, []).extend(filter(None, [held and held.effects.holder]))
                if effects.offer_on:  # It may first have to wait for a permit.
                    self._retry_blocked(effects)
            else:
                self._tried.pop(key, None)
                if effects.offer_on:
                    self._enqueue(effects)
        await self._offer_what_is_due()

    def give_up(self, partition: int) -> None:
        self.partitions.discard(partition)
        for key in (*self._held, *self._ready, *self._tried):
            if self._partition_of(key[0]) == partition:
                self._forget(key)
                self._tried.pop(key, None)

    async def hear(self, heartbeat: Heartbeat) -> None:
        ours = [attempt for attempt in heartbeat.attempts if self._partition_of(attempt.session) in self.partitions]
        strays = []
        for attempt in ours:
            key = attempt.session, attempt.task
            held, ready = self._held.get(key), self._ready.get(key)
            if held and (held.effects.attempt, held.effects.holder) == (attempt.attempt, heartbeat.worker):
                self._held[key] = _Since(held.effects, self._clock)
                if held.effects.aborting:
                    await self._cancel(heartbeat.worker, attempt, aborting=True)
            elif not (ready and ready.effects.attempt == attempt.attempt):
                strays.append(attempt)  # It is neither held nor about to be claimed.
        is_news, lost = self._fleet.hear(heartbeat, self._clock, len(heartbeat.attempts) - len(ours), strays)
        for other in self._fleet.predecessors(heartbeat) if is_news else ():
            if await is_absent(self._stores.bus, other):
                self._fleet.bury(other)
        self.queue.set_workers(self._fleet.capacities())
        if is_news:
            self._release_lost_attempts()
            self._review_blocked()
        for attempt in lost:
            await self._cancel(heartbeat.worker, attempt, aborting=False)
        await self._offer_what_is_due()

    async def run(self) -> None:
        self._stores.bus.on_reconnect.add(self._note_reconnect)
        last = time.monotonic()
        while True:
            await next_tick(SWEEP_PERIOD)
            elapsed, last = time.monotonic() - last, time.monotonic()
            self._backlog.moved(self.queue.queued.total())
            if self._reconnected:
                await self._start_afresh()
            elif self._stores.bus.is_connected and not self._stores.bus.is_cut_off:
                self._clock += min(elapsed, SWEEP_PERIOD)
                await self._sweep()

    def _note_reconnect(self) -> None:
        self._reconnected = True

    async def _sweep(self) -> None:
        self._release_lost_attempts()
        if self._fleet.forget_silent(self._clock - limits.ATTEMPT_LEASE):
            self.queue.set_workers(self._fleet.capacities())
            self._review_blocked()
        self._orphan_tasks_without_code()
        if self._clock > self._counted_at + limits.REDELIVER_AFTER / 2:
            self._counted_at = self._clock
            self._give_blocked_another_round(older_than=self._clock - limits.OFFER_LIFETIME)
            await self._offer(self._offers(older_than=self._clock - limits.OFFER_LIFETIME))
            with contextlib.suppress(*TRANSIENT):
                await self._replace_lost_offers(older_than=self._clock - limits.REDELIVER_AFTER)
        await self._offer_what_is_due()

    async def _start_afresh(self) -> None:
        """The broker may have restarted: WORK is then gone, and workers need time to connect again."""
        self._reconnected = False
        await self._stores.bus.persist(self._stores.ensure_work_queue)
        self._held = {key: _Since(held.effects, self._clock) for key, held in self._held.items()}
        self._fleet.excuse_all(self._clock)
        await self._offer(self._offers(older_than=self._clock))

    def _partition_of(self, session: str) -> int:
        return subjects.partition_of(session, self._stores.partitions)

    def _forget(self, key: TaskKey, is_held: bool = False) -> _Since | None:
        """Gives what it knew of the task's holder. One that `is_held` keeps its slot."""
        if not is_held:
            self.queue.drop(key)
        for index in (self._ready, self._offered, self._blocked, self._handlers):
            index.pop(key, None)
        return self._held.pop(key, None)

    def _enqueue(self, effects: Effects, worker: str | None = None) -> None:
        key = effects.session, effects.task
        ready = self._ready[key] = _Since(effects, self._clock, worker)
        self.queue.enqueue(key, worker or effects.route, effects.priority, effects.is_resumed)
        if effects.aborting:
            self._handlers[key] = ready

    def _release_lost_attempts(self) -> None:
        silent_since = self._clock - limits.ATTEMPT_LEASE
        loads = Counter(held.effects.holder for held in self._held.values())
        for key, (effects, heard, _) in list(self._held.items()):
            if blame := self._fleet.blame_for_loss(effects, heard < silent_since, loads[effects.holder]):
                self._forget(key)
                metrics.SILENT_ATTEMPTS.inc()
                self._commands.tell(Release(*key, effects.attempt, "silent", blame=blame))

    def _orphan_tasks_without_code(self) -> None:
        for key, (effects, since, _) in list(self._handlers.items()):
            if since < self._clock - limits.ORPHAN_AFTER and not self._fleet.serving(effects.route):
                del self._handlers[key]
                self._commands.tell(Orphan(*key))

    def _retry_blocked(self, effects: Effects) -> None:
        """Another worker's code may be what a task needs, as in the middle of a rolling deploy."""
        key = effects.session, effects.task
        self._forget(key)
        if untried := [worker for worker in self._fleet.serving(effects.route) if worker not in self._tried[key]]:
            self._enqueue(effects, untried[hash(key) % len(untried)])
        else:
            self._blocked[key] = _Since(effects, self._clock)

    def _review_blocked(self) -> None:
        """After workers have come or gone."""
        stranded = [each for each in self._ready.values() if each.worker and not self._fleet.is_alive(each.worker)]
        for blocked in (*self._blocked.values(), *stranded):
            self._retry_blocked(blocked.effects)

    def _give_blocked_another_round(self, older_than: float) -> None:
        """What a worker can run may change, as with `isolate`, which imports app.py from disk."""
        for key in [key for key, blocked in self._blocked.items() if blocked.since <= older_than]:
            del self._tried[key][:-1]
            self._retry_blocked(self._blocked[key].effects)

    async def _replace_lost_offers(self, older_than: float) -> None:
        """A cluster drops offers while WORK has no leader, and no connection breaks to say so."""
        if self._offers(older_than):
            names = self._stores.names
            info = await self._stores.jetstream.stream_info(names.store(subjects.WORK), names.work("*"))
            overdue = {key: self._ready[key] for key in self._offers(older_than)}
            queued, wanted = info.state.subjects or {}, Counter(each.effects.route for each in overdue.values())
            short = {route for route, count in wanted.items() if queued.get(names.work(route), 0) < count}
            await self._offer([key for key, each in overdue.items() if each.worker or each.effects.route in short])

    def _offers(self, older_than: float) -> list[TaskKey]:
        return [key for key, offered in self._offered.items() if offered <= older_than]

    async def _offer_what_is_due(self) -> None:
        if due := list(self.queue.due()):
            self._offered |= dict.fromkeys(due, self._clock)
            await self._offer(due)

    async def _offer(self, keys: list[TaskKey]) -> None:
        """Not acknowledged: an offer that is lost is made again, and one made twice is claimed once."""
        names = self._stores.names
        for key in keys:
            if key in self._offered:
                effects, _, worker = self._ready[key]
                self._offered[key] = self._clock
                is_extra = self.queue.extras.get(key[0]) == key[1]
                offer = codec.pack(Offer(*key, effects.attempt, effects.deaths, effects.once, is_extra))
                await self._stores.bus.publish(names.offers(worker) if worker else names.work(effects.route), offer)

    async def _cancel(self, worker: str, attempt: AttemptId, aborting: bool) -> None:
        await self._stores.bus.publish(self._stores.names.cancel(worker), codec.pack(Cancel(attempt, aborting)))
