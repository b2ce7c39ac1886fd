"""Fold events into the state. Nothing is decided here, so a replay cannot disagree with the first run."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Outcome, Value
from retinue_proto.capacity import Limit
from retinue_proto.tasks import SESSION, Budget, Delegation, Signal
from retinue_scheduler.kernel import doubts
from retinue_scheduler.kernel.state import (
    TIMEOUT,
    Ended,
    Holder,
    JobState,
    RateLimit,
    Session,
    State,
    Task,
    Ticket,
    Turn,
    earlier,
)

# The default cap on a job's own requests has no name in a definition.
OWN_REQUESTS = "own_requests"

E = TypeVar("E")
_FOLDS: dict[type, Callable[[Session, Any, float], None]] = {}


def apply(state: State, commit: ev.Commit) -> None:
    session = state.find(commit.session) or Session(commit.session)
    for event in commit.events:
        apply_event(state, session, event, commit.at)
    session.seq = commit.seq


def apply_event(state: State, session: Session, event: ev.Event, now: float) -> None:
    if fold := _FOLDS.get(type(event)):
        fold(session, event, now)
    elif isinstance(event, ev.SessionStarted):
        state.used_ids.add(session.id, event.fingerprint)
        state.sessions[session.id] = session
        session.catalog, session.context, session.labels = event.catalog, event.context, event.labels
        session.priority, session.turn = event.priority, Turn(event.line) if event.line else None
        session.started_by = event.started_by
        for signal in event.signals:
            _keep(session, signal)
        for doubt in event.doubts:
            doubts.add(session, doubt)
        caps = {"max_requests": float(limits.SESSION_REQUESTS)} | caps_of(event.budget)
        asks = event.budget.on_exceed == "ask"
        session.jobs[SESSION] = JobState(
            SESSION, None, (), None, 0, caps, asks, time_up_at=_after(now, caps.get(TIMEOUT))
        )
    elif isinstance(event, ev.SignalSent):
        state.used_ids.add_signal(session.id, event.key)
        _keep(session, event.signal)
    elif isinstance(event, ev.SessionRefused):
        state.used_ids.add(session.id, event.fingerprint)
    else:
        assert isinstance(event, ev.SessionClosed), event
        del state.sessions[session.id]


def caps_of(budget: Budget) -> dict[str, float]:
    fields = msgspec.structs.asdict(budget)
    return {name: cap for name, cap in fields.items() if name != "on_exceed" and cap is not None}


def _folds(kind: type[E]) -> Callable[[Callable[[Session, E, float], None]], None]:
    def register(fold: Callable[[Session, E, float], None]) -> None:
        _FOLDS[kind] = fold

    return register


def _after(now: float, seconds: float | None) -> float | None:
    return None if seconds is None else now + seconds


@_folds(ev.SessionPaused)
def _paused(session: Session, event: ev.SessionPaused, now: float) -> None:
    session.is_paused = event.paused


@_folds(ev.TurnBegan)
def _turn_began(session: Session, event: ev.TurnBegan, now: float) -> None:
    for job in session.jobs.values():  # The wait for its turn uses none of its time.
        job.time_up_at = _after(now, job.caps.get(TIMEOUT))


@_folds(ev.TurnUpdated)
def _turn_updated(session: Session, event: ev.TurnUpdated, now: float) -> None:
    assert session.turn
    session.turn.version, session.turn.steers = event.version, event.steers


@_folds(ev.TurnResumed)
def _turn_resumed(session: Session, event: ev.TurnResumed, now: float) -> None:
    assert session.turn
    session.turn.has_resumed = True
    for doubt in event.doubts:
        doubts.add(session, doubt)


_FOLDS[ev.TurnJoined] = _FOLDS[ev.TurnEnded] = lambda session, event, now: None  # They are for the projection.


def _keep(session: Session, signal: Signal) -> None:
    session.signals.setdefault(signal.name, []).append(signal.value)


@_folds(ev.SignalTaken)
def _signal_taken(session: Session, event: ev.SignalTaken, now: float) -> None:
    name = session.tasks[event.task].spec.name
    del session.signals[name][0]
    if not session.signals[name]:
        del session.signals[name]


def _stop_listening(session: Session, task: Task) -> None:
    if listeners := session.listeners.get(task.spec.name):
        listeners.pop(task.id, None)
        if not listeners:
            del session.listeners[task.spec.name]


@_folds(ev.TaskCreated)
def _created(session: Session, event: ev.TaskCreated, now: float) -> None:
    spec, parent = event.spec, session.tasks.get(event.parent)
    above = session.jobs[parent.job if parent else SESSION]
    task = Task(event.task, event.parent, event.conversation, spec, above.id, now, spec.phase)
    if parent is None and spec.kind == "mission":
        session.mission = spec.name
    task.needs_clearance = spec.gated
    _edit(task, spec.edited_args)
    task.wakes_at = now + spec.delay if spec.kind == "timer" else None
    task.times_out_at = _after(now, spec.timeout)
    if parent and not task.is_background:
        parent.below.add(task.id)
    else:
        # No timeout above will abort it, so it carries the deadline itself.
        task.times_out_at = earlier(task.times_out_at, above.deadline)
    if spec.capacity:
        task.capacity = session.own_limits(
            tuple(limit for limit in spec.capacity if task.is_background or not limit.is_nested)
        )
    if parent and parent.would_delegate(spec):
        above.children += 1
        if above.delegation and (most := above.delegation.max_parallel):
            task.capacity = Limit("max_parallel", f"task {above.id} of session {session.id}", most), *task.capacity
    if spec.kind == "colleague":
        above.questions += 1
    if spec.delegation:
        _open_job(session, task, spec.delegation, above)
    session.tasks[task.id] = task
    if task.is_background:
        for ancestor in session.ancestors(task.id):
            session.background_below.setdefault(ancestor, set()).add(task.id)
    session.next_id = task.id + 1


def _open_job(session: Session, task: Task, delegation: Delegation, above: JobState) -> None:
    spec, depth = task.spec, delegation.max_depth
    if above.delegation:
        depth = max(0, min(depth, above.depth_left - 1))
    caps = caps_of(spec.budget)
    if "max_requests" not in caps:
        caps[OWN_REQUESTS] = limits.JOB_REQUESTS
    session.jobs[task.id] = JobState(
        id=task.id,
        parent=above.id,
        path=(*above.path, spec.name),
        delegation=delegation,
        depth_left=depth,
        caps=caps,
        asks_for_more=spec.budget.on_exceed == "ask",
        deadline=earlier(task.times_out_at, above.deadline),
        time_up_at=_after(task.created, spec.budget.timeout),
        handoffs_left=depth,
    )
    above.live_children.setdefault(spec.name, {})[task.id] = None
    task.job = task.id


@_folds(ev.TaskRefused)
def _refused(session: Session, event: ev.TaskRefused, now: float) -> None:
    session.ended[event.task] = _remains(session, event.parent, Outcome("failed", error=event.problem))
    session.next_id = event.task + 1
    if event.spec.placement == "background":
        parent = session.tasks[event.parent]
        parent.refusals = (parent.refusals or {}) | {event.task: event.problem}


@_folds(ev.TaskClaimed)
def _claimed(session: Session, event: ev.TaskClaimed, now: float) -> None:
    task = session.tasks[event.task]
    _stop_waiting(session, task)
    task.status, task.blocked = "running", False
    task.attempt += 1
    task.holder = Holder(event.claim, event.worker, task.abort_requested)


@_folds(ev.StepRecorded)
def _stepped(session: Session, event: ev.StepRecorded, now: float) -> None:
    task = session.tasks[event.task]
    task.steps += 1
    task.refused_steps = event.refused
    if event.entries or event.phase != "model":  # A reservation alone may lead to the same death again.
        task.silences = task.deaths = 0
    task.first_child, task.refusals = session.next_id, None
    task.phase = task.phase if event.phase is None else event.phase
    task.checkpoint = event.checkpoint or task.checkpoint
    session.notes += len(event.notes)
    if session.turn:
        session.turn.joined += tuple(entry.joins for entry in event.entries if entry.joins)


@_folds(ev.HandedOff)
def _handed_off(session: Session, event: ev.HandedOff, now: float) -> None:
    job, target = session.jobs[event.task], event.handoff.delegation
    assert job.delegation
    # The target brings its own list of agents, and can only narrow the job's limits.
    job.delegation = msgspec.structs.replace(
        job.delegation,
        allow=target.allow,
        max_children=_least(job.delegation.max_children, target.max_children),
        max_parallel=_least(job.delegation.max_parallel, target.max_parallel),
    )
    job.depth_left = min(job.depth_left, target.max_depth)
    job.path += (event.handoff.agent,)
    if not event.handoff.is_inherited:
        job.handoffs_left -= 1
        job.children += 1
    session.job_above(job).live_children.setdefault(event.handoff.agent, {})[job.id] = None


def _least(*caps: int | None) -> int | None:
    return min((cap for cap in caps if cap is not None), default=None)


@_folds(ev.TaskWaiting)
def _waiting(session: Session, event: ev.TaskWaiting, now: float) -> None:
    task = session.tasks[event.task]
    _let_go(session, task)
    _stop_waiting(session, task)
    task.status, task.on, task.policy, task.until_first = "waiting", event.on, event.policy, event.until_first
    task.failures, task.request_capacity = 0, ()
    if task.spec.kind == "signal":
        session.listeners.setdefault(task.spec.name, {})[task.id] = None
    for awaited in dict.fromkeys(event.on):
        if other := session.tasks.get(awaited):
            other.waiters[task.id] = None
            task.awaited += 1
        else:
            task.failures += session.ended[awaited].status != "completed"


@_folds(ev.TaskReleased)
def _released(session: Session, event: ev.TaskReleased, now: float) -> None:
    task = session.tasks[event.task]
    _let_go(session, task)
    # A blocked task waits for a worker with other code, which an abort must not do.
    task.blocked = event.cause == "blocked" and not task.abort_requested
    task.request_capacity = () if task.blocked else task.request_capacity
    task.deaths = 0 if event.cause == "blocked" else task.deaths + event.is_suspect
    if event.cause == "silent":
        task.silences += 1
        task.needs_clearance = task.was_cut_off
        if task.was_cut_off:
            doubts.note_cut_off(session, task)
    if not task.abort_requested:
        task.status = "pending"


@_folds(ev.CallCleared)
def _cleared(session: Session, event: ev.CallCleared, now: float) -> None:
    task = session.tasks[event.task]
    task.needs_clearance = False
    _edit(task, event.edited_args)


def _edit(task: Task, args: Value | None) -> None:
    if args is not None:
        task.edited_args, task.asked_args = args, task.asked_args or task.spec.input
        task.spec = msgspec.structs.replace(task.spec, input=args)


@_folds(ev.Spent)
def _spent(session: Session, event: ev.Spent, now: float) -> None:
    task = session.tasks[event.task]
    for job in session.lineage(task.job):
        job.spent += event.usage
        if task.reserved:
            job.reserved -= task.reserved
    if task.reserved:
        task.reserved, task.request_capacity, task.rate_limited = None, (), None
    if task.job == task.id:
        session.jobs[task.id].own_requests += event.usage.requests


@_folds(ev.Reserved)
def _reserved(session: Session, event: ev.Reserved, now: float) -> None:
    task = session.tasks[event.task]
    task.reserved, task.lost_request = event.usage, False
    for job in session.lineage(task.job):
        job.reserved += event.usage


@_folds(ev.RequestPlanned)
def _planned(session: Session, event: ev.RequestPlanned, now: float) -> None:
    task = session.tasks[event.task]
    task.request_capacity, task.fallback = event.capacity, event.fallback


@_folds(ev.RateLimited)
def _rate_limited(session: Session, event: ev.RateLimited, now: float) -> None:
    session.tasks[event.task].rate_limited = RateLimit(event.key, event.since, now - event.since)


@_folds(ev.PermitAsked)
def _permit_asked(session: Session, event: ev.PermitAsked, now: float) -> None:
    session.tickets = event.ticket
    session.tasks[event.task].permits[event.limit.key] = Ticket(event.ticket)


@_folds(ev.PermitGranted)
def _permit_granted(session: Session, event: ev.PermitGranted, now: float) -> None:
    permits = session.tasks[event.task].permits
    permits[event.key] = Ticket(permits[event.key].ticket, is_granted=True)


@_folds(ev.PermitReturned)
def _permit_returned(session: Session, event: ev.PermitReturned, now: float) -> None:
    del session.tasks[event.task].permits[event.key]


@_folds(ev.BudgetAsked)
def _budget_asked(session: Session, event: ev.BudgetAsked, now: float) -> None:
    if event.limit == TIMEOUT:
        session.overdue[event.job] = event.task
    else:
        session.jobs[event.job].budget_request = event.task
    session.tasks[event.task].budget_of = event.job, event.limit


@_folds(ev.BudgetDecided)
def _budget_decided(session: Session, event: ev.BudgetDecided, now: float) -> None:
    job = session.jobs[event.job]
    job.asks_for_more &= bool(event.more)
    for limit, amount in event.more.items():
        job.caps[limit] += amount
    if job.time_up_at is not None and TIMEOUT in event.more:
        job.time_up_at = max(job.time_up_at, now) + event.more[TIMEOUT]  # The wait for the person uses none of it.
        session.overdue.pop(job.id, None)


@_folds(ev.AbortMarked)
def _marked(session: Session, event: ev.AbortMarked, now: float) -> None:
    task = session.tasks[event.task]
    task.abort_requested, task.blocked, task.ends_with = True, False, event.ends_with
    _stop_listening(session, task)
    task.times_out_at = now + limits.ABORT_HANDLERS if task.has_abort_handler and not task.outcome else None


@_folds(ev.OutcomeReached)
def _reached(session: Session, event: ev.OutcomeReached, now: float) -> None:
    task = session.tasks[event.task]
    _let_go(session, task)
    _stop_waiting(session, task)
    _stop_listening(session, task)
    task.status, task.outcome = "completing", event.outcome
    doubts.note_outcome(session, task, event.outcome)
    if event.outcome.status != "completed" or task.abort_requested:
        task.times_out_at = None


@_folds(ev.TaskEnded)
def _ended(session: Session, event: ev.TaskEnded, now: float) -> None:
    task = session.tasks.pop(event.task)
    outcome = task.outcome
    assert outcome and not task.below
    session.ended[task.id] = _remains(session, task.parent, outcome)
    if task.is_background:
        for ancestor in session.ancestors(task.id):
            session.background_below[ancestor].remove(task.id)
    if parent := session.tasks.get(task.parent):
        parent.below.discard(task.id)
    if task.job == task.id:
        job = session.jobs[task.id]
        for name in job.path:
            session.job_above(job).live_children.get(name, {}).pop(job.id, None)
    for waiter in task.waiters:
        session.tasks[waiter].awaited -= 1
        session.tasks[waiter].failures += outcome.status != "completed"


@_folds(ev.RequestOpened)
def _opened(session: Session, event: ev.RequestOpened, now: float) -> None:
    _set_next_rung(session.tasks[event.task])


@_folds(ev.RequestEscalated)
def _escalated(session: Session, event: ev.RequestEscalated, now: float) -> None:
    task = session.tasks[event.task]
    task.rungs_climbed += 1
    _set_next_rung(task)


@_folds(ev.RequestClosed)
def _closed(session: Session, event: ev.RequestClosed, now: float) -> None:
    if event.decision and event.decision.passed_on:
        call = session.tasks[session.tasks[event.task].parent]
        _edit(call, event.decision.args)
        call.spec = msgspec.structs.replace(call.spec, terms=event.decision.passed_on)
    match session.tasks[event.task].budget_of:
        case job, limit if limit == TIMEOUT:
            session.overdue[job] = None
        case job, _:
            session.jobs[job].budget_request = None


def _remains(session: Session, parent: int, outcome: Outcome) -> Ended:
    is_small = len(msgspec.msgpack.encode(outcome)) <= limits.KEPT_RESULT_BYTES
    return Ended(parent, outcome.status, outcome if is_small else None, len(session.ended))


def _set_next_rung(request: Task) -> None:
    terms = request.spec.terms
    ahead = (terms.escalation or ())[request.rungs_climbed :]
    request.wakes_at = request.created + min(ahead[0].at if ahead else terms.seconds, terms.seconds)


def _let_go(session: Session, task: Task) -> None:
    task.holder = None
    if task.reserved:
        for job in session.lineage(task.job):
            job.reserved -= task.reserved
            job.spent += task.reserved
        task.reserved, task.request_capacity, task.lost_request = None, (), True


def _stop_waiting(session: Session, task: Task) -> None:
    if task.awaited:
        for awaited in task.on:
            if other := session.tasks.get(awaited):
                other.waiters.pop(task.id, None)
    task.awaited = 0
