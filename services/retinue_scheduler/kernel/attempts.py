"""What workers do to a task. One attempt holds it at a time, and whatever names another attempt is stale."""

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Outcome, Problem, Usage, failure
from retinue_proto.capacity import Refusal
from retinue_proto.commands import Claim, Grant, Orphan, Release, Step, Verdict
from retinue_proto.lines import thread_of
from retinue_scheduler.kernel import ledger, people, permits, spawning, tree, turns
from retinue_scheduler.kernel.state import Session, Task
from retinue_scheduler.kernel.transaction import Transaction

CUT_OFF = "The worker stopped during this call, so it may or may not have taken effect. Check, then decide."
ORPHANED = failure("orphaned", "The task was aborted, and no worker has the code of its abort handler.", "orphaned")
TOO_MANY_STEPS = failure("max_steps", f"A task has at most {limits.TASK_STEPS} steps. Delegate parts of the work.")
KEEPS_DYING = "Its worker went silent {} times in a row. Does it crash the worker?"


def claim(txn: Transaction, command: Claim) -> Verdict:
    task = txn.session.tasks.get(command.task)
    if task is None:
        return Verdict("stale")
    if not task.is_held_by(command.claim) and not (
        command.attempt == task.attempt + 1 and hand_to(txn, task, command.claim, command.worker)
    ):
        return Verdict("stale")
    return Verdict(
        "aborting" if must_stop(task) else "ok", grant=grant_of(txn.session, task), paused=txn.session.holds_back(task)
    )


def hand_to(txn: Transaction, task: Task, claim: str, worker: str) -> bool:
    """Begin the task's next attempt, if it may have one now."""
    if not task.is_ready or txn.session.holds_back(task):
        return False
    # A call counts when it is first about to run, so one that was rejected costs nothing.
    if task.spec.kind == "tool" and task.attempt == 0 and not ledger.charge_tool_call(txn, task):
        return False
    txn.emit(ev.TaskClaimed(task.id, claim, worker))
    if task.capacity:
        permits.use(txn, task, task.capacity)
    txn.touch(task.id)
    return True


def step(txn: Transaction, command: Step) -> Verdict:
    session = txn.session
    task = session.tasks.get(command.task)
    if task is None or task.outcome or not _is_from_latest_attempt(task, command):
        return Verdict("stale")
    if task.holder is None:
        return _take_late_result(txn, task, command.outcome)
    if command.number < task.steps and command.refused > task.refused_steps:
        # A second copy of a refused step was let in, and the worker has gone on without it. It must read the record.
        release(txn, Release(session.id, task.id, task.attempt, "yielded"))
        return Verdict("stale")
    if command.number < task.steps:
        return _verdict(session, task)
    if command.number != task.steps:
        return Verdict("stale")
    may_start = not must_stop(task)
    if may_start and (problem := _check(session, task, command)):
        return Verdict("refused", problem)
    if may_start and session.turn and (steers := turns.unread_steers(session, command)):
        return Verdict("refused", turns.STEERED, steers=steers)

    notes, memories = (command.notes, command.memories) if may_start else ((), ())
    txn.emit(
        ev.StepRecorded(task.id, command.entries, command.phase, command.checkpoint, notes, memories, command.refused)
    )
    if command.resumes is not None:
        txn.emit(ev.TurnResumed(command.resumes))
        if command.handoff:  # In an abort too, or the thread would forget who has it.
            txn.emit(ev.HandedOff(task.id, command.handoff))
    if command.spent:
        _settle_request(txn, task, command.spent, command.refusal)
    if may_start:
        _start_work(txn, task, command)
    if command.outcome and (may_start or not command.spawns):
        tree.reach(txn, task, command.outcome)
    elif task.steps >= limits.TASK_STEPS and not task.outcome:
        tree.reach(txn, task, TOO_MANY_STEPS)
        return Verdict("stale")
    elif task.holder is None and not command.wait:
        is_queued = bool(command.reserve and task.request_capacity and not task.outcome)
        return Verdict(is_queued=True) if is_queued else Verdict("stale")  # A limit or a pause took it.
    return _verdict(session, task) if may_start else Verdict("aborting")


def release(txn: Transaction, command: Release) -> Verdict:
    task = txn.session.tasks.get(command.task)
    if task is None or task.holder is None or not _is_from_latest_attempt(task, command):
        return Verdict("stale")
    has_died_again = command.cause == "silent" and command.blame == "task" and task.deaths > 0
    keeps_lapsing = command.blame == "lapse" and task.silences >= limits.INNOCENT_LAPSES
    is_suspect = command.blame == "unknown" or has_died_again or keeps_lapsing
    txn.emit(ev.TaskReleased(task.id, command.cause, command.reason, is_suspect))
    txn.touch(task.id)
    if task.needs_clearance and not task.abort_requested:
        people.hold_for_person(txn, task, "unknown_outcome", command.reason or CUT_OFF)
    elif command.cause == "silent" and task.silences >= _silences_allowed(command):
        tree.reach(txn, task, failure("max_attempts", KEEPS_DYING.format(task.silences), "faulted"))
    elif command.cause == "blocked" and task.abort_requested and task.has_abort_handler and not task.below:
        tree.reach(txn, task, ORPHANED)
    return Verdict()


def orphan(txn: Transaction, command: Orphan) -> Verdict:
    task = txn.session.tasks.get(command.task)
    if task is None or not (task.abort_requested and task.is_ready):
        return Verdict("stale")
    tree.reach(txn, task, ORPHANED)
    return Verdict()


def _settle_request(txn: Transaction, task: Task, spent: Usage, refusal: Refusal | None) -> None:
    rate_limited = permits.note_refusal(txn, task, refusal) if refusal else None
    txn.emit(ev.Spent(task.id, spent))
    if rate_limited:
        txn.emit(rate_limited)
    if task.permits:
        txn.touch(task.id)


def _silences_allowed(command: Release) -> int:
    return limits.SILENT_ATTEMPTS if command.blame == "task" else limits.BLAMELESS_SILENCES


def _is_from_latest_attempt(task: Task, command: Step | Release) -> bool:
    return task.attempt == command.attempt and (not command.claim or task.is_held_by(command.claim))


def must_stop(task: Task) -> bool:
    return task.abort_requested and not (task.holder and task.holder.handling_abort)


def _verdict(session: Session, task: Task) -> Verdict:
    allowance = task.reserved.output_tokens if task.reserved else 0
    return Verdict(
        "aborting" if must_stop(task) else "ok",
        first_child=task.first_child,
        refusals=task.refusals or {},
        output_tokens=allowance,
        paused=session.holds_back(task),
        refused_for=task.rate_limited.seconds if task.rate_limited else 0.0,
    )


def _check(session: Session, task: Task, command: Step) -> Problem | None:
    if mistake := _mistake_in(session, task, command):
        return Problem("invalid_step", f"Task {task.id} sent a step that {mistake}.")
    if task.abort_requested and (command.spawns or command.wait or command.reserve or command.handoff):
        return Problem("aborted", "An abort handler may record steps, but not start or wait for other tasks.")
    if command.notes and session.notes + len(command.notes) > limits.BOARD_NOTES:
        return Problem("board_full", f"The board holds {limits.BOARD_NOTES} notes at most. Go on without posting.")
    if command.handoff and (problem := spawning.check_handoff(session, task, command.handoff)):
        return problem
    if command.reserve and ledger.must_wait(session, task, command.reserve, command.spent):
        return ledger.BUSY
    return tree.check_wait(session, task, command.wait, command.spawns) if command.wait else None


def _mistake_in(session: Session, task: Task, command: Step) -> str | None:
    """Events are applied as they are decided, so a step that cannot be carried out whole must not be begun."""
    if (command.reserve, command.wait, command.outcome).count(None) < 2:
        return "has more than one of `reserve`, `wait` and `outcome`"
    if command.wait and not all(0 <= position < len(command.spawns) for position in command.wait.on_spawned):
        return "waits on a spawn that it does not have"
    if any(other in session.tasks and session.parent_of(other) != task.id for other in command.aborts):
        return "aborts a task that is not its child"
    if command.handoff and task.job != task.id:
        return "hands off, which only an agent can do"
    if command.reserve and command.reserve.output_tokens < 1:
        return "reserves no output tokens"
    if command.reserve and task.reserved and not command.spent:
        return "reserves again without settling its last reservation in `spent`"
    return None


def _start_work(txn: Transaction, task: Task, command: Step) -> None:
    session, first = txn.session, task.first_child
    if command.handoff and command.resumes is None:
        txn.emit(ev.HandedOff(task.id, command.handoff))
    tree.abort(txn, command.aborts)
    for spec in command.spawns:
        spawning.spawn(txn, task, spec)
    for child in range(first, first + len(command.spawns)):
        if child in session.tasks:
            spawning.begin(txn, session.tasks[child])
    if command.wait and command.wait.until_first:  # Of those that can end at once, the earliest spawned is the first.
        txn.unsettled += reversed(range(first, first + len(command.spawns)))
    if command.wait:
        on = (*command.wait.on, *(first + position for position in command.wait.on_spawned))
        tree.wait(txn, task, on, command.wait.policy, command.wait.until_first)
    elif command.reserve and (not permits.plan_request(txn, task, command.reserve) or session.holds_back(task)):
        txn.emit(ev.TaskReleased(task.id, "yielded"))
        txn.touch(task.id)
    elif command.reserve:
        ledger.reserve(txn, task, command.reserve)


def _take_late_result(txn: Transaction, task: Task, outcome: Outcome | None) -> Verdict:
    """A `once` call's worker was given up for lost, and has come back with the answer that a person was asked for."""
    if not (outcome and task.was_cut_off):
        return Verdict("stale")
    tree.reach(txn, task, outcome)
    tree.abort(txn, sorted(task.below))
    return Verdict()


def grant_of(session: Session, task: Task) -> Grant:
    outcomes: dict[int, Outcome] = {}
    if len(task.on) <= limits.GRANT_OUTCOMES:
        for other in task.on:
            if (ended := session.ended.get(other)) and ended.outcome:
                outcomes[other] = ended.outcome
    job = session.jobs[task.job]
    above = session.job_above(job).path
    return Grant(
        task.spec,
        session.catalog,
        job.path,
        task.phase,
        task.created,
        task.steps,
        task.checkpoint,
        task.holder is not None and task.holder.handling_abort,
        "".join(above[-1:]),
        outcomes,
        task.on,
        task.until_first,
        session.context,
        session.labels,
        task.fallback if task.request_capacity else 0,
        thread_of(session.turn.line) if session.turn else "",
        len(above),
        session.mission,
        task.lost_request,
        session.started_by,
    )
