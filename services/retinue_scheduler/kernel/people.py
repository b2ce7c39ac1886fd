"""Requests to people. Each is a task of its own, below the task that waits for it."""

import msgspec

from retinue_proto import events as ev
from retinue_proto.base import NULL, Blob, Outcome, RequestKind, failure
from retinue_proto.commands import Decide, Verdict
from retinue_proto.tasks import CHOICES, Decision, TaskSpec
from retinue_scheduler.kernel import tree
from retinue_scheduler.kernel.apply import OWN_REQUESTS, caps_of
from retinue_scheduler.kernel.state import TIMEOUT, Task
from retinue_scheduler.kernel.transaction import Transaction

EXPIRED = failure("expired", "Nobody decided before the deadline.")


def open_request(txn: Transaction, request: Task, passed: Decision | None = None) -> None:
    spec, session = request.spec, txn.session
    parent = session.tasks[request.parent]
    call = parent.spec if parent.spec.kind == "tool" and spec.kind != "budget" else None
    args = call.input if call else spec.input
    txn.emit(
        ev.RequestOpened(
            request.id,
            spec.kind,  # type: ignore[arg-type]
            session.catalog,
            session.jobs[request.job].path,
            spec.terms.to,
            txn.now + spec.terms.seconds,
            tool=call.name if call else None,
            args=None if args == NULL else args,
            question=spec.question,
            asked_args=parent.asked_args if call else None,
            passed_by=passed.by if passed else None,
            passed_note=passed.note if passed else None,
        )
    )
    tree.wait(txn, request)


def open_for(
    txn: Transaction, task: Task, kind: RequestKind, question: str | Blob | None, passed: Decision | None = None
) -> Task:
    """A request that the kernel opens on a task's behalf."""
    spec = TaskSpec(kind, task.spec.name, phase="open", terms=task.spec.terms, question=question)
    request = tree.create(txn, task, spec)
    open_request(txn, request, passed)
    return request


def hold_for_person(txn: Transaction, task: Task, kind: RequestKind, question: str | Blob | None = None) -> Task:
    request = open_for(txn, task, kind, question)
    tree.wait(txn, task, (request.id,))
    return request


def decide(txn: Transaction, command: Decide) -> Verdict:
    """The first decision that was stored before the deadline wins. Any other changes nothing."""
    request, decision = txn.session.tasks.get(command.task), command.decision
    if request is None or decision.choice not in CHOICES.get(request.spec.kind, ()):
        return Verdict("stale")
    if _is_past_deadline(txn, request):
        _close(txn, request, None)
        return Verdict("stale")
    if decision.passed_on:
        return _pass_on(txn, request, decision)
    _close(txn, request, decision)
    return Verdict()


def _pass_on(txn: Transaction, request: Task, decision: Decision) -> Verdict:
    """The call stays uncleared. One commit closes this request and opens the next, so exactly one is ever open."""
    call = txn.session.tasks.get(request.parent)
    is_gate = call and call.needs_clearance and call.on == (request.id,) and request.spec.kind == "approval"
    if not (call and is_gate and decision.choice == "approve"):
        return Verdict("stale")
    txn.emit(ev.RequestClosed(request.id, "decided", decision, txn.session.next_id))
    tree.reach(txn, request, _outcome_of(decision))
    tree.wait(txn, call, (open_for(txn, call, "approval", request.spec.question, decision).id,))
    return Verdict()


def climb_or_expire(txn: Transaction, request: Task) -> None:
    # Checked first, so that after an outage nobody is paged about a request that is already dead.
    if _is_past_deadline(txn, request):
        _close(txn, request, None)
        return
    while request.wakes_at is not None and request.wakes_at <= txn.now:
        assert request.spec.terms.escalation
        txn.emit(ev.RequestEscalated(request.id, request.spec.terms.escalation[request.rungs_climbed].to))


def _is_past_deadline(txn: Transaction, request: Task) -> bool:
    return txn.now >= request.created + request.spec.terms.seconds


def _close(txn: Transaction, request: Task, decision: Decision | None) -> None:
    txn.emit(ev.RequestClosed(request.id, "decided" if decision else "expired", decision))
    outcome = _outcome_of(decision) if decision else EXPIRED
    tree.reach(txn, request, outcome)
    parent = txn.session.tasks.get(request.parent)  # A background request outlives its parent.
    granted = decision if outcome.status == "completed" else None
    if request.budget_of:
        txn.emit(ev.BudgetDecided(request.id, request.budget_of[0], _more(txn, request, granted) if granted else {}))
    elif parent and parent.needs_clearance and parent.on == (request.id,):
        if granted and granted.choice != "done":
            txn.emit(ev.CallCleared(parent.id, granted.args))
        else:
            tree.reach(txn, parent, tree.STILL_UNKNOWN if parent.was_cut_off and not decision else outcome)


def _outcome_of(decision: Decision) -> Outcome:
    note = f": {decision.note}" if decision.note else "."
    match decision.choice:
        case "answer" | "done":
            return Outcome("completed", decision.answer or NULL)
        case "approve" | "retry":
            record = {"decision": decision.choice, "by": decision.by, "note": decision.note}
            return Outcome("completed", msgspec.json.encode(record))
        case "reject":
            return failure("rejected", f"Rejected by {decision.by}{note}")
        case "fail":
            return failure("unknown_outcome", f"The call was cut off, and {decision.by} marked it failed{note}")


def _more(txn: Transaction, request: Task, decision: Decision) -> dict[str, float]:
    """What a grant adds to the limits that the job has. With no amount, the limit that was reached is doubled."""
    assert request.budget_of
    job, limit = request.budget_of
    caps = txn.session.jobs[job].caps
    asked = caps_of(decision.grant) if decision.grant else {}
    if txn.session.overdue.get(job):
        asked.pop(TIMEOUT, None)  # Another request is open for that.
    if OWN_REQUESTS in caps and "max_requests" in asked:
        asked[OWN_REQUESTS] = asked.pop("max_requests")
    return {name: amount for name, amount in asked.items() if name in caps} or {limit: caps[limit] or 1}
