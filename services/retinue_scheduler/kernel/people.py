"""Requests to people. Each is a task of its own, below the task that waits for it."""

import msgspec

from retinue_proto import events as ev
from retinue_proto.base import NULL, Blob, Outcome, RequestKind, failure
from retinue_proto.commands import Decide, Verdict
from retinue_proto.tasks import CHOICES, Decision, TaskSpec
from retinue_scheduler.kernel import tree
from retinue_scheduler.kernel.apply import OWN_REQUESTS, caps_of
from retinue_scheduler.kernel.state import TIMEOUT, Task
from retinue_scheduler.kernel.turn import Turn

EXPIRED = failure("expired", "Nobody decided before the deadline.")


def open_request(turn: Turn, request: Task) -> None:
    spec, session = request.spec, turn.session
    parent = session.tasks[request.parent]
    call = parent.spec if parent.spec.kind == "tool" and spec.kind != "budget" else None
    args = call.input if call else spec.input
    turn.emit(
        ev.RequestOpened(
            request.id,
            spec.kind,  # type: ignore[arg-type]
            session.catalog,
            session.jobs[request.job].path,
            spec.terms.to,
            turn.now + spec.terms.seconds,
            tool=call.name if call else None,
            args=None if args == NULL else args,
            question=spec.question,
        )
    )
    tree.wait(turn, request)


def open_for(turn: Turn, task: Task, kind: RequestKind, question: str | Blob | None) -> Task:
    """A request that the kernel opens on a task's behalf."""
    spec = TaskSpec(kind, task.spec.name, phase="open", terms=task.spec.terms, question=question)
    request = tree.create(turn, task, spec)
    open_request(turn, request)
    return request


def hold_for_person(turn: Turn, task: Task, kind: RequestKind, question: str | Blob | None = None) -> Task:
    request = open_for(turn, task, kind, question)
    tree.wait(turn, task, (request.id,))
    return request


def decide(turn: Turn, command: Decide) -> Verdict:
    """The first decision that was stored before the deadline wins. Any other changes nothing."""
    request, decision = turn.session.tasks.get(command.task), command.decision
    if request is None or decision.choice not in CHOICES.get(request.spec.kind, ()):
        return Verdict("stale")
    if _is_past_deadline(turn, request):
        _close(turn, request, None)
        return Verdict("stale")
    _close(turn, request, decision)
    return Verdict()


def climb_or_expire(turn: Turn, request: Task) -> None:
    # Checked first, so that after an outage nobody is paged about a request that is already dead.
    if _is_past_deadline(turn, request):
        _close(turn, request, None)
        return
    while request.wakes_at is not None and request.wakes_at <= turn.now:
        assert request.spec.terms.escalation
        turn.emit(ev.RequestEscalated(request.id, request.spec.terms.escalation[request.rungs_climbed].to))


def _is_past_deadline(turn: Turn, request: Task) -> bool:
    return turn.now >= request.created + request.spec.terms.seconds


def _close(turn: Turn, request: Task, decision: Decision | None) -> None:
    turn.emit(ev.RequestClosed(request.id, "decided" if decision else "expired", decision))
    outcome = _outcome_of(decision) if decision else EXPIRED
    tree.reach(turn, request, outcome)
    parent = turn.session.tasks.get(request.parent)  # A background request outlives its parent.
    granted = decision if outcome.status == "completed" else None
    if request.budget_of:
        turn.emit(ev.BudgetDecided(request.id, request.budget_of[0], _more(turn, request, granted) if granted else {}))
    elif parent and parent.needs_clearance and parent.on == (request.id,):
        if granted and granted.choice != "done":
            turn.emit(ev.CallCleared(parent.id, granted.args))
        else:
            tree.reach(turn, parent, tree.STILL_UNKNOWN if parent.was_cut_off and not decision else outcome)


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


def _more(turn: Turn, request: Task, decision: Decision) -> dict[str, float]:
    """What a grant adds to the limits that the job has. With no amount, the limit that was reached is doubled."""
    assert request.budget_of
    job, limit = request.budget_of
    caps = turn.session.jobs[job].caps
    asked = caps_of(decision.grant) if decision.grant else {}
    if turn.session.overdue.get(job):
        asked.pop(TIMEOUT, None)  # Another request is open for that.
    if OWN_REQUESTS in caps and "max_requests" in asked:
        asked[OWN_REQUESTS] = asked.pop("max_requests")
    return {name: amount for name, amount in asked.items() if name in caps} or {limit: caps[limit] or 1}
