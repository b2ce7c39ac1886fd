"""A session's side of its line. It starts nothing before its turn, and `tree` reports when its root task ends."""

from retinue_proto import events as ev
from retinue_proto.base import Problem
from retinue_proto.commands import Conclude, Proceed, Step, Verdict
from retinue_proto.tasks import ROOT_TASK, SESSION
from retinue_scheduler.kernel import tree
from retinue_scheduler.kernel.state import Session
from retinue_scheduler.kernel.transaction import Transaction

STEERED = Problem("steered", "A message has joined this turn, and the model must be given it.")


def proceed(txn: Transaction, command: Proceed) -> Verdict:
    session, turn = txn.session, txn.session.turn
    if turn is None or command.version <= turn.version or ROOT_TASK not in session.tasks:
        return Verdict("stale")
    if not turn.version:
        txn.emit(ev.TurnBegan())
        txn.touch(ROOT_TASK)
    txn.emit(ev.TurnUpdated(command.version, command.steers))
    if command.is_interrupted:
        tree.abort(txn, [ROOT_TASK, *sorted(session.background_below.get(SESSION, ()))])
    return Verdict()


def conclude(txn: Transaction, command: Conclude) -> Verdict:
    if not (txn.session.awaits_turn and (root := txn.session.tasks.get(ROOT_TASK))):
        return Verdict("stale")
    txn.emit(ev.TurnJoined(command.turn))
    tree.reach(txn, root, command.outcome)
    return Verdict()


def unread_steers(session: Session, step: Step) -> tuple[str, ...]:
    """The messages that must join the turn before this step's model request."""
    turn, declined = session.turn, step.reserve.declined if step.reserve else None
    if turn is None or declined is None or step.task != ROOT_TASK:
        return ()
    known = {*turn.joined, *declined, *(entry.joins for entry in step.entries)}
    return tuple(steer for steer in turn.steers if steer not in known)
