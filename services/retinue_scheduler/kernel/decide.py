"""The kernel's one entry: what a command changes."""

from collections.abc import Callable
from typing import Any

from retinue_proto import commands as cmd
from retinue_proto import events as ev
from retinue_proto.base import Outcome, Problem
from retinue_proto.capacity import is_key
from retinue_proto.commands import Verdict
from retinue_proto.tasks import CHOICES, ROOT_TASK, SESSION
from retinue_scheduler.kernel import attempts, people, permits, relays, signals, timeouts, tree, turns
from retinue_scheduler.kernel.effects import Effects, effects_of, effects_of_limit
from retinue_scheduler.kernel.limiters import decide_limit
from retinue_scheduler.kernel.lines import LineCommand, decide_line
from retinue_scheduler.kernel.state import Session, State
from retinue_scheduler.kernel.transaction import Transaction

# Nobody may hear of the verdict, and no effect or letter may go out, until the commit is stored.
Ruling = tuple[ev.AnyCommit | None, Verdict, list[Effects], list[cmd.Letter]]


def decide(state: State, command: cmd.Command, now: float) -> Ruling:
    """Advance `state` by the commit that this returns. If that commit cannot be stored, discard the state."""
    if (session := state.find(command.session)) is None:
        if isinstance(command, LineCommand):
            moved, problem, letters = decide_line(state.lines, state.used_ids, command)
            return moved, Verdict("refused" if problem else "ok", problem), [], letters
        if is_key(command.session):
            changed, letters = decide_limit(state.limiters, command, now)
            return changed, Verdict(), [effects_of_limit(state, command.session)], letters
        if not isinstance(command, cmd.Start | cmd.Refuse | cmd.Permit | cmd.Send):
            return None, Verdict("stale"), [], []
        session = Session(command.session)
    txn = Transaction(state, session, now)
    verdict = _HANDLERS[type(command)](txn, command)
    tree.settle(txn)
    for task in map(session.tasks.get, txn.touched):
        if task and (task.capacity or task.request_capacity or task.permits):
            permits.reconcile(txn, task)
    commit = None
    if txn.events:
        session.seq += 1
        commit = ev.Commit(session.id, session.seq, now, txn.events)
    verdict.seq = session.seq
    return commit, verdict, [effects_of(session, task) for task in txn.touched], txn.letters


def _open(txn: Transaction, command: cmd.Start | cmd.Refuse) -> Verdict:
    """The first request to name a session id owns it for good."""
    is_repeat = txn.state.used_ids.is_owned_by(command.session, command.fingerprint)
    if is_repeat is False:
        if isinstance(command, cmd.Start) and command.line:
            txn.letters.append(cmd.Depart(command.line, command.session))
        message = f"Session {command.session} belongs to a request with another body. Choose a new id."
        return Verdict("refused", Problem("conflict", message))
    if not is_repeat and isinstance(command, cmd.Start):
        txn.emit(
            ev.SessionStarted(
                command.fingerprint,
                command.catalog,
                command.budget,
                command.traceparent,
                command.context,
                command.labels,
                command.doubts,
                command.priority,
                command.line,
                command.signals,
                command.started_by,
            )
        )
        tree.create(txn, None, command.root)
        if command.line:
            txn.letters.append(cmd.Arrive(command.line, command.session))
    elif not is_repeat and isinstance(command, cmd.Refuse):
        txn.emit(ev.SessionRefused(command.fingerprint, command.problem, command.conflicts_with))
    return Verdict()


def _abort(txn: Transaction, command: cmd.Abort) -> Verdict:
    session = txn.session
    if command.task != SESSION and command.task not in session.tasks:
        return Verdict("stale")
    tops = [ROOT_TASK if command.task == SESSION else command.task]
    if command.background:
        tops += sorted(session.background_below.get(command.task, ()))
    tree.abort(txn, tops, command.by)
    return Verdict()


def _pause(txn: Transaction, command: cmd.Pause) -> Verdict:
    if txn.session.is_paused != command.paused:
        txn.emit(ev.SessionPaused(command.paused, command.by))
        for task in txn.session.tasks:
            txn.touch(task)
    return Verdict()


def _tick(txn: Transaction, command: cmd.Tick) -> Verdict:
    task = txn.session.tasks.get(command.task)
    if task is None:
        return Verdict("stale")
    txn.touch(task.id)  # The broker's clock may be behind the scheduler's, and then the timer is set again.
    due = txn.session.due(task)
    if due is None or due > txn.now:
        return Verdict("stale")
    # After an outage, both a timer's end and a timeout may be past, and the earlier counts.
    if not (task.spec.kind == "timer" and due == task.wakes_at) and timeouts.stop_if_late(txn, task):
        return Verdict()
    if task.spec.kind in CHOICES:
        people.climb_or_expire(txn, task)
    elif task.wakes_at is not None and task.wakes_at <= txn.now:
        tree.reach(txn, task, Outcome("completed"))
    timeouts.ask_for_time(txn, task)
    return Verdict()


_HANDLERS: dict[type, Callable[[Transaction, Any], Verdict]] = {
    cmd.Start: _open,
    cmd.Refuse: _open,
    cmd.Claim: attempts.claim,
    cmd.Step: relays.step,
    cmd.Release: attempts.release,
    cmd.Orphan: attempts.orphan,
    cmd.Abort: _abort,
    cmd.Pause: _pause,
    cmd.Decide: people.decide,
    cmd.Tick: _tick,
    cmd.Permit: permits.take,
    cmd.Send: signals.send,
    cmd.Proceed: turns.proceed,
    cmd.Conclude: turns.conclude,
}
