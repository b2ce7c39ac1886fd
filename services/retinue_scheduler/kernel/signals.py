"""Signals. Each goes to one task: the oldest that waits for its name, now or later."""

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Outcome, Problem
from retinue_proto.commands import Send, Verdict
from retinue_scheduler.kernel import tree
from retinue_scheduler.kernel.state import Task
from retinue_scheduler.kernel.transaction import Transaction


def send(txn: Transaction, command: Send) -> Verdict:
    """A key is remembered after its session has closed, so a repeat of the signal that ended it is no error."""
    session = txn.session
    if txn.state.used_ids.has_signal(session.id, command.key):
        return Verdict()
    if not session.tasks:
        return Verdict("stale")
    is_full = sum(map(len, session.signals.values())) >= limits.UNREAD_SIGNALS
    if is_full and not (command.is_promised or command.signal.name in session.listeners):
        message = f"Session {session.id} has {limits.UNREAD_SIGNALS} unread signals. Send this once it has read some."
        return Verdict("refused", Problem("overloaded", message))
    txn.emit(ev.SignalSent(command.signal, command.key))
    _hand_out(txn, command.signal.name)
    return Verdict()


def listen(txn: Transaction, task: Task) -> None:
    tree.wait(txn, task)
    _hand_out(txn, task.spec.name)


def _hand_out(txn: Transaction, name: str) -> None:
    session = txn.session
    if name in session.signals and name in session.listeners:
        task, value = session.tasks[next(iter(session.listeners[name]))], session.signals[name][0]
        txn.emit(ev.SignalTaken(task.id))
        tree.reach(txn, task, Outcome("completed", value))
