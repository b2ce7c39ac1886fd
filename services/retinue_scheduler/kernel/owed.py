"""What the service must do for a task. It follows from the state alone, so a new owner can do it all again."""

from collections.abc import Iterator

import msgspec

from retinue_scheduler.kernel.state import Session, State


class Owed(msgspec.Struct, frozen=True, gc=False):
    """It replaces whatever was owed for the task before."""

    session: str
    task: int
    attempt: int = 0  # The one that is held, or else the one to offer.
    offer_on: str | None = None  # The route, if a worker may claim it.
    blocked: bool = False  # Offer it only to a worker that has not tried yet.
    holder: str | None = None  # The worker whose heartbeats to expect.
    aborting: bool = False  # The holder must stop, or the offer is of the abort handler.
    due: float | None = None  # When to send a Tick.


def owed_for(session: Session, task_id: int) -> Owed:
    task = session.tasks.get(task_id)
    if task is None:
        return Owed(session.id, task_id)
    due = session.due(task)
    if holder := task.holder:
        must_stop = task.abort_requested and not holder.handling_abort
        return Owed(session.id, task_id, task.attempt, holder=holder.worker, aborting=must_stop, due=due)
    route = task.spec.route if task.is_ready and not session.holds_back(task) else None
    return Owed(session.id, task_id, task.attempt + 1, route, task.blocked, None, task.abort_requested, due)


def everything_owed(state: State) -> Iterator[Owed]:
    yield from (owed_for(session, task) for session in state.sessions.values() for task in session.tasks)
    yield from (Owed(session, task, due=due) for session, task, due in state.packed_timers())
