"""Budgets. Whatever spends is checked against its job and every job above, before it is sent."""

import math

from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE, Problem, Usage, failure
from retinue_proto.tasks import Reservation
from retinue_scheduler.kernel import people, permits, tree
from retinue_scheduler.kernel.apply import OWN_REQUESTS
from retinue_scheduler.kernel.state import JobState, Session, Task
from retinue_scheduler.kernel.transaction import Transaction

BUSY = Problem("busy", "Requests in flight have reserved the rest of the budget. Settle your own, then ask again.")
_ONE_REQUEST = Usage(requests=1)
_ONE_TOOL_CALL = Usage(tool_calls=1)


def must_wait(session: Session, task: Task, request: Reservation, spent: Usage | None) -> bool:
    """Whether only the reservations of others stand in the way, once `spent` has settled the task's own.

    Most of a reservation usually comes back.
    """
    allowance, left_by_others = float(request.output_tokens), math.inf
    for job in session.lineage(task.job):
        used, others = job.spent + (spent or NO_USAGE), job.reserved - (task.reserved or NO_USAGE)
        allowance = min(allowance, _room(job, used, request)[0])
        if others.total_tokens:
            left_by_others = min(left_by_others, _room(job, used + others, request)[0])
    return allowance >= request.least_output and left_by_others < allowance


def reserve(txn: Transaction, task: Task, request: Reservation) -> None:
    """Reserve one model request, or take the task from its worker because a limit is reached."""
    rooms = [(job, *_room_for(task, job, request)) for job in txn.session.lineage(task.job)]
    if reached := [(job, limit) for job, room, limit in rooms if room < request.least_output]:
        return _exceed(txn, task, reached, f" The next request may take up to {request.input_tokens} input tokens.")
    output = int(min(request.output_tokens, *(room for _, room, _ in rooms)))
    cost = request.input_tokens * request.input_price + output * request.output_price
    # The request counts at once: if its worker dies, the provider may still have seen it.
    txn.emit(ev.Spent(task.id, _ONE_REQUEST))
    most = Usage(0, 0, request.input_tokens, output, request.input_tokens + output, cost)
    txn.emit(ev.Reserved(task.id, most, request.model))
    permits.use(txn, task, task.request_capacity)
    return None


def charge_tool_call(txn: Transaction, task: Task) -> bool:
    limit, jobs = "max_tool_calls", txn.session.lineage(task.job)
    if reached := [(job, limit) for job in jobs if job.spent.tool_calls >= job.caps.get(limit, math.inf)]:
        _exceed(txn, task, reached)
        return False
    txn.emit(ev.Spent(task.id, _ONE_TOOL_CALL))
    return True


def check_delegation(session: Session, parent: Task) -> Problem | None:
    """Refuse a child that could not make even one request."""
    for job in session.lineage(parent.job):
        room, limit = _room(job, job.spent, Reservation(1, 1))
        if room < 1 and not job.asks_for_more:
            return Problem("budget", f"{_reached(job, limit)} Finish with what you have.")
    return None


def _room_for(task: Task, job: JobState, request: Reservation) -> tuple[float, str]:
    if job.id == task.id and job.own_requests >= job.caps.get(OWN_REQUESTS, math.inf):
        return 0, OWN_REQUESTS
    return _room(job, job.spent, request)


def _room(job: JobState, used: Usage, request: Reservation) -> tuple[float, str]:
    """How many output tokens a request may have under one job's limits, and the limit that says so."""
    rooms = [(math.inf, "")]
    for limit, cap in job.caps.items():
        match limit:
            case "max_requests":
                room = math.inf if used.requests < cap else 0
            case "max_input_tokens":
                room = math.inf if used.input_tokens + request.input_tokens <= cap else 0
            case "max_output_tokens":
                room = cap - used.output_tokens
            case "max_total_tokens":
                room = cap - used.total_tokens - request.input_tokens
            case "max_cost_usd":
                left = cap - used.cost_usd - request.input_tokens * request.input_price
                if request.output_price:
                    room = round(left / request.output_price, 3) // 1  # The dust of float sums must not cost a token.
                else:
                    room = math.inf if left > 0 else 0
            case _:
                continue
        rooms.append((room, limit))
    return min(rooms)


def _exceed(txn: Transaction, task: Task, reached: list[tuple[JobState, str]], size: str = "") -> None:
    # A limit that stops comes first: nobody is asked for a grant that could not help.
    job, limit = min(reached, key=lambda pair: pair[0].asks_for_more)
    why = _reached(job, limit) + ("" if limit in (OWN_REQUESTS, "max_requests") else size)
    if not job.asks_for_more:
        tree.reach(txn, task, failure("budget", f"{why} Raise it under `limits`."))
    elif job.budget_request is not None:
        tree.wait(txn, task, (job.budget_request,))
    else:
        name = "max_requests" if limit == OWN_REQUESTS else limit
        question = f'{why} Approve with {{"{name}": N}} to grant N more.'
        request = people.hold_for_person(txn, task, "budget", question)
        txn.emit(ev.BudgetAsked(request.id, job.id, limit, job.caps[limit]))


def _reached(job: JobState, limit: str) -> str:
    whose = job.name
    if limit == OWN_REQUESTS:
        return f"{whose} has made {job.caps[limit]:g} model requests of its own, the limit while max_requests is unset."
    return f"{whose} has too little left of its {limit} ({job.caps[limit]:g})."
