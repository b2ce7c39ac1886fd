"""Which ready task gets the next free slot. There is no I/O here.

Tasks wait here and not on WORK, which is first in, first out. One is let through only when a worker has room for it.
Priorities take turns by their weight, and within one priority the routes and then the sessions go round.

A slot cannot be taken back, so a session may have only a multiple of the slots that it and other busy sessions leave
free. Alone it gets most of them, each further one that hoards gets most of the rest, and the last is for a newcomer.
Beyond that, a session may have one extra slot, for an agent that goes on. It may be what ends the calls that hang.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from retinue_proto.base import Priority
from retinue_scheduler.timers import TaskKey

WEIGHTS: dict[Priority, int] = {"high": 16, "normal": 4, "low": 1}
MULTIPLES: dict[Priority, int] = {"high": 8, "normal": 4, "low": 2}


class Capacity(NamedTuple):
    routes: frozenset[str]
    slots: int  # Less those that other schedulers' tasks have.


@dataclass(slots=True)
class _Pool:
    """The workers that serve one route. Routes with the same workers share it."""

    workers: frozenset[str]
    offered: int = 0
    shares: Counter[str] = field(default_factory=Counter)  # By session: its tasks that are on offer or held.
    crowd: int = 0  # The sum of the shares above one task.

    def count(self, session: str, change: int) -> None:
        before = self.shares[session]
        after = self.shares[session] = before + change
        self.crowd += (after if after > 1 else 0) - (before if before > 1 else 0)
        if not after:
            del self.shares[session]


class _Place(NamedTuple):
    route: str
    priority: Priority
    is_queued: bool = False
    holder: str | None = None  # With neither, it is on offer.


class FairQueue:
    def __init__(self) -> None:
        self._workers: Mapping[str, Capacity] = {}
        self._places: dict[TaskKey, _Place] = {}
        self._held: Counter[str] = Counter()  # By worker.
        self._pools: dict[frozenset[str], _Pool] = {}
        self._pool_of: dict[str, _Pool] = {}
        # By priority, route and session, each in the order of its next turn. A task has whether it is resumed.
        self._queues: dict[Priority, OrderedDict[str, OrderedDict[str, OrderedDict[int, bool]]]] = {
            priority: OrderedDict() for priority in WEIGHTS
        }
        self._turns = dict.fromkeys(WEIGHTS, 0.0)  # When each priority is next due, as in stride scheduling.
        self._now = 0.0
        self.extras: dict[str, int] = {}  # By session: the task that has its extra slot.
        self.queued: Counter[Priority] = Counter()

    def set_workers(self, workers: Mapping[str, Capacity]) -> None:
        before, self._workers = self._workers, workers
        if before.keys() != workers.keys():
            self._pools, self._pool_of, self._held = {}, {}, Counter()
            for (session, _), place in self._places.items():
                if not place.is_queued:
                    self._count(session, place, 1)

    def enqueue(self, key: TaskKey, route: str, priority: Priority, is_resumed: bool = False) -> None:
        """A worker's name is a route too, which it alone serves."""
        self.drop(key)
        self._places[key] = _Place(route, priority, is_queued=True)
        routes = self._queues[priority]
        if not routes:
            self._turns[priority] = max(self._turns[priority], self._now)  # Idle time earns no credit.
        tasks = routes.setdefault(route, OrderedDict()).setdefault(key[0], OrderedDict())
        tasks[key[1]] = is_resumed
        tasks.move_to_end(key[1], last=not is_resumed)
        self.queued[priority] += 1

    def hold(self, key: TaskKey, route: str, priority: Priority, worker: str) -> None:
        self._remove(key)
        place = self._places[key] = _Place(route, priority, holder=worker)
        self._count(key[0], place, 1)

    def drop(self, key: TaskKey) -> None:
        self._remove(key)
        if self.extras.get(key[0]) == key[1]:
            del self.extras[key[0]]

    def _remove(self, key: TaskKey) -> None:
        if (place := self._places.pop(key, None)) is None:
            return None
        if not place.is_queued:
            return self._count(key[0], place, -1)
        routes = self._queues[place.priority]
        sessions = routes[place.route]
        del sessions[key[0]][key[1]]
        if not sessions[key[0]]:
            del sessions[key[0]]
        if not sessions:
            del routes[place.route]
        self.queued[place.priority] -= 1
        return None

    def due(self) -> Iterator[TaskKey]:
        """The tasks to offer now. Each counts as on offer until it is held or dropped."""
        waiting = [priority for priority, routes in self._queues.items() if routes]
        while waiting:
            priority = min(waiting, key=self._turns.__getitem__)
            if (key := self._next_of(priority)) is None:
                waiting.remove(priority)
                continue
            # One that had to stand back for a while gets one turn for it, and no more.
            self._now = max(self._now, self._turns[priority])
            self._turns[priority] = self._now + 1 / WEIGHTS[priority]
            route = self._places[key].route
            self._remove(key)
            place = self._places[key] = _Place(route, priority)
            self._count(key[0], place, 1)
            yield key

    def _next_of(self, priority: Priority) -> TaskKey | None:
        routes = self._queues[priority]
        for route, sessions in routes.items():
            pool = self._pool(route)
            slots = sum(self._workers[worker].slots for worker in pool.workers)
            taken = sum(min(self._held[worker], self._workers[worker].slots) for worker in pool.workers)
            taken += sum(other.offered for other in self._pools.values() if other.workers <= pool.workers)
            # One offer may always wait, or another scheduler, which sees its tasks end sooner, would get every slot.
            if taken >= slots and pool.offered:
                continue
            for session, tasks in sessions.items():
                share, (task, is_resumed) = pool.shares[session], next(iter(tasks.items()))
                if share and share >= MULTIPLES[priority] * (slots - 1 - pool.crowd - (share == 1)):
                    if not is_resumed or session in self.extras:
                        continue
                    self.extras[session] = task
                sessions.move_to_end(session)
                routes.move_to_end(route)
                return session, task
        return None

    def _count(self, session: str, place: _Place, change: int) -> None:
        pool = self._pool(place.route)
        pool.count(session, change)
        if place.holder is None:
            pool.offered += change
        else:
            self._held[place.holder] += change

    def _pool(self, route: str) -> _Pool:
        if (pool := self._pool_of.get(route)) is None:
            workers = frozenset(name for name, each in self._workers.items() if route in each.routes or route == name)
            # Routes that nobody serves have nothing in common.
            pool = self._pool_of[route] = self._pools.setdefault(workers, _Pool(workers)) if workers else _Pool(workers)
        return pool
