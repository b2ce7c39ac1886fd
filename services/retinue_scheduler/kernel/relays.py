"""Pass from a task to its child, or back, in the commit of the step that makes the other ready.

A relay is granted only by the step's first copy. A repeat learns whether it still holds.
"""

from retinue_proto.commands import Relay, Step, Verdict
from retinue_scheduler.kernel import attempts, tree
from retinue_scheduler.kernel.transaction import Transaction


def step(txn: Transaction, command: Step) -> Verdict:
    if command.relay is None:
        return attempts.step(txn, command)
    return (_to_child if command.wait else _to_parent)(txn, command, command.relay)


def _to_child(txn: Transaction, command: Step, relay: Relay) -> Verdict:
    session, verdict = txn.session, attempts.step(txn, command)
    if (task := session.tasks.get(command.task)) is None:
        return verdict
    is_new = bool(txn.events) and verdict.status == "ok"
    if is_new and len(task.on) == 1 and task.on[0] in task.below and not session.tasks[task.on[0]].attempt:
        attempts.hand_to(txn, session.tasks[task.on[0]], relay.claim, relay.worker)
    for child in map(session.tasks.get, task.on if is_new else task.below):
        if child and child.is_held_by(relay.claim):
            verdict.relayed, verdict.grant = child.id, attempts.grant_of(session, child)
            # A repeat may come after an abort or a pause, and the child must then not begin.
            verdict.paused = session.holds_back(child) or attempts.must_stop(child)
    return verdict


def _to_parent(txn: Transaction, command: Step, relay: Relay) -> Verdict:
    """The worker may have gone ahead with the parent, so it gets the parent only if all is as it took it to be."""
    session = txn.session
    task, verdict = session.tasks.get(command.task), attempts.step(txn, command)
    known = task or session.ended.get(command.task)
    if (parent := session.tasks.get(known.parent) if known else None) is None:
        return verdict
    if task and txn.events and task.outcome == command.outcome and parent.on == (task.id,) and parent.awaited:
        tree.settle(txn)
        if not parent.abort_requested:
            attempts.hand_to(txn, parent, relay.claim, relay.worker)
    if parent.is_held_by(relay.claim):
        verdict.relayed, verdict.paused = parent.id, session.holds_back(parent) or attempts.must_stop(parent)
    return verdict
