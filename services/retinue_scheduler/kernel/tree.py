"""Ownership, joins and aborts.

    pending --claim--> running --wait--> waiting --claim--> running --outcome--> completing --> ended

A task stays `completing` for as long as ordinary work below it is live, which is often no time at all.
docs/theory.md has every transition, and a test holds that table to this code.
"""

from collections.abc import Iterable, Sequence

import msgspec

from retinue_proto import events as ev
from retinue_proto.base import ABORTED, JoinPolicy, Outcome, Problem, failure
from retinue_proto.commands import Depart
from retinue_proto.tasks import CHOICES, ROOT_TASK, SESSION, Signal, TaskSpec, Wait
from retinue_scheduler.kernel import doubts, permits
from retinue_scheduler.kernel.state import Session, Task
from retinue_scheduler.kernel.transaction import Transaction

ABORTED_MID_CALL = failure(
    "unknown_outcome", "The call was aborted after it began, and may have taken effect.", "aborted"
)
WITHDRAWN = failure("withdrawn", "The request for a person's decision was withdrawn.")
# Never `expired` or `withdrawn`, which tell a caller that the call did not run.
STILL_UNKNOWN = failure("unknown_outcome", "The call was cut off and may have taken effect. Nobody decided on it.")
_NOT_OWNED = "failFast may abort only tasks that the waiter owns. Use allSettled"


def create(txn: Transaction, parent: Task | None, spec: TaskSpec) -> Task:
    session = txn.session
    if parent is None:
        conversation = SESSION
    elif spec.placement == "task" or parent.spec.kind != "agent":  # Only an agent owns a conversation.
        conversation = parent.conversation
    else:
        conversation = parent.id
    task = session.next_id
    txn.emit(ev.TaskCreated(task, parent.id if parent else SESSION, conversation, spec))
    txn.touch(task)
    return session.tasks[task]


def check_wait(session: Session, task: Task, wait: Wait, spawns: Sequence[TaskSpec]) -> Problem | None:
    must_own = wait.policy == "failFast"
    if must_own and any(spawns[position].placement != "task" for position in wait.on_spawned):
        return Problem("invalid_wait", f"Task {task.id} cannot wait on its conversation's work: {_NOT_OWNED}.")
    if not wait.on:
        return None
    ancestors, dependents = set(session.ancestors(task.id)), _dependents(session, task)
    for other in wait.on:
        if other not in session.tasks and other not in session.ended:
            reason = "there is no such task"
        elif other == task.id:
            reason = "that is itself"
        elif must_own and not _owns(session, task, other):
            reason = _NOT_OWNED
        elif other in ancestors:
            reason = "that is above it"
        elif other in dependents:
            reason = "that would close a cycle of waits"
        else:
            continue
        return Problem("invalid_wait", f"Task {task.id} cannot wait on task {other}: {reason}.")
    return None


def _owns(session: Session, task: Task, other: int) -> bool:
    live = session.tasks.get(other)
    return session.parent_of(other) == task.id and (live is None or live.spec.placement == "task")


def _dependents(session: Session, task: Task) -> set[int]:
    """The tasks that cannot end before this one. Searching upwards keeps a wait on a large subtree cheap."""
    found, frontier = {task.id}, [task.id]
    while frontier:
        if at := session.tasks.get(frontier.pop()):
            held_up = {*at.waiters} if at.is_background else {at.parent, *at.waiters}
            frontier += held_up - found
            found |= held_up
    return found


def wait(
    txn: Transaction, task: Task, on: tuple[int, ...] = (), policy: JoinPolicy = "allSettled", until_first: bool = False
) -> None:
    ended = txn.session.ended
    first = sorted(filter(ended.__contains__, on), key=lambda other: ended[other].order) if until_first else ()
    txn.emit(ev.TaskWaiting(task.id, tuple(first) or on, policy, until_first))
    txn.touch(task.id)
    if policy == "failFast" and task.failures:
        abort(txn, on)


def reach(txn: Transaction, task: Task, outcome: Outcome) -> None:
    """Give a task its outcome. Any but `completed` aborts the work below."""
    # Work that was done before its worker heard of the timeout stands, as it does in any abort: no handler undid it.
    was_in_time = outcome.status == "completed" and task.holder and not task.holder.handling_abort
    if task.ends_with and outcome.status != "orphaned" and not was_in_time:
        outcome = task.ends_with
    outcome = doubts.with_call_end(task, outcome)
    if task.edited_args is not None:
        outcome = msgspec.structs.replace(outcome, edited_args=task.edited_args)
    txn.emit(ev.OutcomeReached(task.id, outcome))
    txn.touch(task.id)
    if outcome.status != "completed":
        abort(txn, sorted(task.below))


def cut_short(txn: Transaction, task: Task, outcome: Outcome) -> None:
    if task.spec.kind in CHOICES:
        txn.emit(ev.RequestClosed(task.id, "withdrawn"))
    reach(txn, task, outcome)


def abort(txn: Transaction, tasks: Iterable[int], by: str = "") -> None:
    """Mark these tasks and the ordinary work below them. `settle` then ends them from the bottom up."""
    frontier = list(tasks)
    named = set(frontier) if by else ()
    while frontier:
        task = txn.session.tasks.get(frontier.pop())
        if task and not task.abort_requested:
            txn.emit(ev.AbortMarked(task.id, by=by if task.id in named else ""))
            txn.touch(task.id)
            frontier += sorted(task.below)


def touch_work_of(txn: Transaction, job: int) -> None:
    """All that its limits cover, whether or not its own task has ended."""
    session = txn.session
    frontier = [job or ROOT_TASK, *sorted(session.background_below.get(job, ()))]
    while frontier:
        if task := session.tasks.get(frontier.pop()):
            txn.touch(task.id)
            frontier += sorted(task.below)


def settle(txn: Transaction) -> None:
    """Carry out whatever follows with no worker, until nothing does."""
    session = txn.session
    while txn.unsettled:
        task = session.tasks.get(txn.unsettled.pop())
        if task and session.overdue and session.waits_only_for_time(task):
            abort(txn, sorted(task.below))
        if task is None or task.below or task.holder:
            continue
        if task.outcome:
            _end(txn, task)
        elif task.abort_requested and not task.has_abort_handler:
            cut_short(txn, task, ABORTED_MID_CALL if task.was_cut_off else ABORTED)
        elif task.needs_clearance and not task.abort_requested:
            reach(txn, task, STILL_UNKNOWN if task.was_cut_off else WITHDRAWN)
    if txn.touched and not session.tasks and session.id in txn.state.sessions:
        unread = tuple(Signal(name, value) for name, values in session.signals.items() for value in values)
        txn.emit(ev.SessionClosed(doubts.remaining(session), unread))


def _leave_line(txn: Transaction, root: Task) -> None:
    session, turn = txn.session, txn.session.turn
    assert turn
    if turn.version:
        left = ev.TurnEnded(session.jobs[root.job].path[-1], doubts.remaining(session)) if turn.has_resumed else None
        txn.emit(left or ev.TurnEnded())
    txn.letters.append(Depart(turn.line, session.id, turn.joined, root.outcome if turn.joined else None))


def _end(txn: Transaction, task: Task) -> None:
    assert task.outcome
    if task.permits:
        permits.give_back(txn, task, task.permits)
    txn.emit(ev.TaskEnded(task.id))
    if task.id == ROOT_TASK and txn.session.turn:
        _leave_line(txn, task)
    if task.parent in txn.session.tasks:
        txn.touch(task.parent)
    if task.budget_of:
        touch_work_of(txn, task.budget_of[0])  # It may no longer be held back, or have another time.
    for waiter_id in task.waiters:
        waiter = txn.session.tasks[waiter_id]
        txn.touch(waiter_id)
        if waiter.policy == "failFast" and task.outcome.status != "completed" and waiter.failures == 1:
            abort(txn, waiter.on)
        if waiter.until_first and waiter.awaited:
            txn.emit(ev.TaskWaiting(waiter_id, (task.id,), waiter.policy, until_first=True))
