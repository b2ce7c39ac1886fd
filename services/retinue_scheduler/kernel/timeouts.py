"""When time is up: a task's own `timeout`, and the `timeout` among a job's limits.

A job's limit has no timer of its own, since the job outlives its task. Each task at the top of its work watches it.
"""

from retinue_proto import events as ev
from retinue_proto.base import Outcome, failure
from retinue_proto.limits import ABORT_HANDLERS
from retinue_scheduler.kernel import people, tree
from retinue_scheduler.kernel.state import TIMEOUT, JobState, Task
from retinue_scheduler.kernel.transaction import Transaction

SLOW_HANDLER = failure(
    "aborted", f"It was aborted, and its handler had not ended after {ABORT_HANDLERS:g} s.", "aborted"
)


def stop_if_late(txn: Transaction, task: Task) -> bool:
    """Whether a time that nobody may extend has passed."""
    is_late = task.times_out_at is not None and task.times_out_at <= txn.now
    if is_late and task.abort_requested:
        tree.cut_short(txn, task, SLOW_HANDLER)
    elif is_late and task.times_out_at is not None:
        seconds = task.times_out_at - task.created
        _stop(txn, task, failure("timeout", f"{task.spec.name} reached its timeout after {seconds:g} s."))
    elif job := next((job for job in _out_of_time(txn, task) if not job.asks_for_more), None):
        _stop(txn, task, failure("budget", f"{_reached(job)} Raise it under `limits`."))
    else:
        return False
    return True


def ask_for_time(txn: Transaction, task: Task) -> None:
    """The task does not wait on the request, as it may be running or in a wait of its own. It is held back instead."""
    if txn.session.waits_only_for_time(task):
        return
    for job in _out_of_time(txn, task):
        question = f'{_reached(job)} Approve with {{"{TIMEOUT}": "10m"}} to grant that much more.'
        txn.emit(ev.BudgetAsked(people.open_for(txn, task, "budget", question).id, job.id, TIMEOUT, job.caps[TIMEOUT]))
        tree.touch_work_of(txn, job.id)


def _out_of_time(txn: Transaction, task: Task) -> list[JobState]:
    return [job for job, time_up_at in txn.session.clocks_of(task) if time_up_at <= txn.now]


def _stop(txn: Transaction, task: Task, outcome: Outcome) -> None:
    if task.outcome:
        tree.abort(txn, [task.id])  # Its outcome is final, but the timeout still covers the work below.
    elif task.has_abort_handler and not task.abort_requested:
        txn.emit(ev.AbortMarked(task.id, outcome))
        txn.touch(task.id)
        tree.abort(txn, sorted(task.below))
    else:
        tree.cut_short(txn, task, outcome)


def _reached(job: JobState) -> str:
    return f"{job.name} reached its timeout ({job.caps[TIMEOUT]:g} s)."
