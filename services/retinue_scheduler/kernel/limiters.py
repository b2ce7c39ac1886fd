"""The home of a shared limit: who has its permits, and who is next. Each change to a Limiter is an event.

A permit of a concurrency is out until it is given back. One of a rate is given back as its work starts, and stays out
for the rate's period after that. So no period has more starts than there are permits, however late a worker comes.

Letters may come twice and out of order. A session gives back any permit that it does not expect, so none is lost.
"""

import heapq

import msgspec
from msgspec.structs import replace

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Priority
from retinue_proto.capacity import Waiter, setting_of
from retinue_proto.commands import Acquire, Command, GiveBack, Letter, Permit, SlowDown

PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")
SHARE = 5  # Each priority leaves one permit in this many to those below it.
# A pace doubles each second, and loses one for each refusal. A short pause means that it is near a limit per second.
# Every probe of that costs a pause, so it then steps back, and grows slowly at first. A long pause means that a larger
# quota is used up, which says nothing of how fast the next may be used.
FIRST_PACE = ev.Paced(most=8.0)
SHORT_PAUSE = 1.5 * limits.PACE_PERIOD
STEP_BACK = 0.03
CAUTION = 1000  # Near a limit, its growth in a second is the seconds since the last refusal, over this.


class Limiter(msgspec.Struct, omit_defaults=True):
    # By priority, session and ticket. Sessions are in the order of their next turns.
    queues: dict[Priority, dict[str, dict[int, Waiter]]] = {}
    waiting: int = 0
    admitted: int = 0
    holders: dict[str, float] = {}  # By session and ticket: for how long the permit stays out after it is used.
    used: list[float] = []  # A heap of the times until which used permits are out.
    last_use_ends: float = 0.0
    pace: ev.Paced | None = None

    @property
    def next(self) -> Waiter | None:
        waiting, turn = [self.queues[each] for each in PRIORITIES if each in self.queues], self.admitted
        while len(waiting) > 1 and turn % SHARE == SHARE - 1:
            waiting, turn = waiting[1:], turn // SHARE
        return next(iter(next(iter(waiting[0].values())).values())) if waiting else None

    @property
    def forgotten_at(self) -> float | None:
        if self.waiting or self.holders:
            return None
        return max(self.last_use_ends, self.pace.paused_until + limits.PACED_FOR if self.pace else 0)

    def has_room_for(self, waiter: Waiter) -> bool:
        most = waiter.most or int((self.pace or FIRST_PACE).most)
        return len(self.holders) + len(self.used) < most

    def find(self, session: str, ticket: int) -> Waiter | None:
        return next(filter(None, (queue.get(session, {}).get(ticket) for queue in self.queues.values())), None)

    @property
    def due(self) -> float | None:
        if (waiter := self.next) is None:
            return self.forgotten_at
        paused_until = self.pace.paused_until if self.pace else 0.0
        if self.has_room_for(waiter):
            return paused_until
        return max(self.used[0], paused_until) if self.used else None


Limiters = dict[str, Limiter]


def decide_limit(limiters: Limiters, command: Command, now: float) -> tuple[ev.LimitCommit | None, list[Letter]]:
    key, events = command.session, list[ev.LimitEvent]()
    letters: list[Letter] = []
    limiter = limiters.setdefault(key, Limiter())

    def emit(event: ev.LimitEvent) -> None:
        _apply(limiter, event)
        events.append(event)

    if event := _consequence(limiter, command, now):
        emit(event)
    lapsed = clear = 0
    while limiter.used and limiter.used[0] <= now:
        ended = heapq.heappop(limiter.used)
        lapsed, clear = lapsed + 1, clear + (ended - limits.PACE_PERIOD > (limiter.pace or FIRST_PACE).refused_at)
    if lapsed:
        events.append(ev.Lapsed(lapsed))
    if clear and setting_of(key) == "pace":
        pace = limiter.pace or FIRST_PACE
        growth = min((now - pace.refused_at) / CAUTION, 1.0) if pace.is_near_limit else 1.0
        emit(replace(pace, most=pace.most + clear * growth * bool(limiter.waiting), pauses=0))
    is_paused = limiter.pace is not None and now < limiter.pace.paused_until
    while not is_paused and (waiter := limiter.next) and limiter.has_room_for(waiter):
        emit(ev.Admitted(waiter.session, waiter.ticket))
        letters.append(Permit(waiter.session, waiter.task, key, waiter.ticket))
    if (forgotten_at := limiter.forgotten_at) is not None and forgotten_at <= now:
        del limiters[key]
        events += [ev.Forgotten()] if events or limiter != Limiter() else []
    return ev.LimitCommit(key, events) if events else None, letters


def _consequence(limiter: Limiter, command: Command, now: float) -> ev.LimitEvent | None:
    if isinstance(command, Acquire):
        session, ticket = command.waiter.session, command.waiter.ticket
        is_known = _holder(session, ticket) in limiter.holders or limiter.find(session, ticket)
        return None if is_known else ev.Queued(command.waiter)
    if isinstance(command, GiveBack):
        seconds = limiter.holders.get(_holder(command.holder, command.ticket))
        if seconds is None and not limiter.find(command.holder, command.ticket):
            return None
        return ev.Left(command.holder, command.ticket, now + seconds if seconds and command.was_used else None)
    return _slowed(limiter.pace or FIRST_PACE, command, now) if isinstance(command, SlowDown) else None


def _slowed(pace: ev.Paced, command: SlowDown, now: float) -> ev.Paced:
    """Requests that were sent together are refused together, and that is one pause."""
    is_new_pause, until, pauses = now >= pace.paused_until, command.until or 0.0, pace.pauses
    if command.until is None and is_new_pause:
        until, pauses = now + min(limits.PACE_PERIOD * 2.0 ** min(pauses, 30), limits.LONGEST_MODEL_PAUSE), pauses + 1
    pace = replace(pace, refused_at=now, paused_until=max(pace.paused_until, until), pauses=pauses)
    if not command.was_paced:
        return pace
    most = max(1.0, pace.most - 1 - int(pace.most * STEP_BACK * is_new_pause))
    return replace(pace, most=most, is_near_limit=pace.paused_until - now <= SHORT_PAUSE)


def apply_limit(limiters: Limiters, commit: ev.LimitCommit) -> None:
    limiter = limiters.setdefault(commit.key, Limiter())
    for event in commit.events:
        _apply(limiter, event)
    if isinstance(commit.events[-1], ev.Forgotten):
        del limiters[commit.key]


def _apply(limiter: Limiter, event: ev.LimitEvent) -> None:
    match event:
        case ev.Queued(waiter=waiter):
            limiter.queues.setdefault(waiter.priority, {}).setdefault(waiter.session, {})[waiter.ticket] = waiter
            limiter.waiting += 1
        case ev.Admitted(session=session, ticket=ticket):
            limiter.holders[_holder(session, ticket)] = _dequeue(limiter, session, ticket, has_had_turn=True).seconds
            limiter.admitted += 1
        case ev.Left(session=session, ticket=ticket, out_until=until):
            if limiter.holders.pop(_holder(session, ticket), None) is None:
                _dequeue(limiter, session, ticket, has_had_turn=False)
            if until is not None:
                heapq.heappush(limiter.used, until)
                limiter.last_use_ends = max(limiter.last_use_ends, until)
        case ev.Lapsed():
            for _ in range(event.permits):
                heapq.heappop(limiter.used)
        case ev.Paced():
            limiter.pace = event


def _dequeue(limiter: Limiter, session: str, ticket: int, has_had_turn: bool) -> Waiter:
    waiter = limiter.find(session, ticket)
    assert waiter
    sessions = limiter.queues[waiter.priority]
    del sessions[session][ticket]
    limiter.waiting -= 1
    if not sessions[session]:
        del sessions[session]
    elif has_had_turn:
        sessions[session] = sessions.pop(session)
    if not sessions:
        del limiter.queues[waiter.priority]
    return waiter


def _holder(session: str, ticket: int) -> str:
    return f"{session} {ticket}"
