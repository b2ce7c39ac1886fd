"""What the service must do for a task. It follows from the state alone, so a new owner can do it all again."""

from collections.abc import Iterator

import msgspec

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


def effects_of(session: Session, task_id: int) -> Effects:
    task = session.tasks.get(task_id)
    if task is None:
        return Effects(session.id, task_id)
    due = session.due(task)
    if holder := task.holder:
        must_stop = task.abort_requested and not holder.handling_abort
        return Effects(session.id, task_id, task.attempt, holder=holder.worker, aborting=must_stop, due=due)
    route = task.spec.route if task.is_ready and not session.holds_back(task) else None
    return Effects(session.id, task_id, task.attempt + 1, route, task.blocked, None, task.abort_requested, due)


def all_effects(state: State) -> Iterator[Effects]:
    yield from (effects_of(session, task) for session in state.sessions.values() for task in session.tasks)
    yield from (Effects(session, task, due=due) for session, task, due in state.packed_timers())
