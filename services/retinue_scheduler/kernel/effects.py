"""What the service must do for a task. It follows from the state alone, so a new owner can do it all again."""

from collections.abc import Iterator

import msgspec

from retinue_proto.base import Priority
from retinue_scheduler.kernel.state import Session, State


class Effects(msgspec.Struct, frozen=True, gc=False):
    """It replaces the task's earlier effects."""

    session: str
    task: int
    attempt: int = 0  # The one that is held, or else the one to offer.
    offer_on: str | None = None  # The route, if a worker may claim it.
    blocked: bool = False  # Offer it only to a worker that has not tried yet.
    holder: str | None = None  # The worker whose heartbeats to expect.
    aborting: bool = False  # The holder must stop, or the offer is of the abort handler.
    due: float | None = None  # When to send a Tick.
    # Of a task that is held or on offer.
    route: str = ""
    priority: Priority = "normal"
    deaths: int = 0
    once: bool = False
    is_resumed: bool = False  # An agent that goes on, and may be about to abort what fills its session's share.


def effects_of(session: Session, task_id: int) -> Effects:
    task = session.tasks.get(task_id)
    if task is None:
        return Effects(session.id, task_id)
    due, spec = session.due(task), task.spec
    if holder := task.holder:
        must_stop = task.abort_requested and not holder.handling_abort
        return Effects(
            session.id, task_id, task.attempt, None, False, holder.worker, must_stop, due, spec.route, session.priority
        )
    if not task.is_ready or session.holds_back(task):
        return Effects(session.id, task_id, task.attempt + 1, None, task.blocked, None, task.abort_requested, due)
    return Effects(
        session.id,
        task_id,
        task.attempt + 1,
        offer_on=spec.route,
        blocked=task.blocked,
        aborting=task.abort_requested,
        due=due,
        route=spec.route,
        priority=session.priority,
        deaths=task.deaths,
        once=spec.once,
        is_resumed=spec.kind != "tool" and task.attempt > 0,
    )


def effects_of_limit(state: State, key: str) -> Effects:
    return Effects(key, 0, due=limiter.due if (limiter := state.limiters.get(key)) else None)


def all_effects(state: State) -> Iterator[Effects]:
    yield from (effects_of_limit(state, key) for key in state.limiters)
    yield from (effects_of(session, task) for session in state.sessions.values() for task in session.tasks)
    yield from (Effects(session, task, due=due) for session, task, due in state.packed_timers())
