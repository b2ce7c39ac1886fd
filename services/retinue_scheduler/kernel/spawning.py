"""Admit or refuse new tasks. Delegation limits hold here, whatever a prompt or a worker says."""

from collections.abc import Iterator

import msgspec

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Problem
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import CHOICES, Handoff, TaskSpec
from retinue_scheduler.kernel import doubts, ledger, people, signals, tree
from retinue_scheduler.kernel.state import JobState, Session, Task
from retinue_scheduler.kernel.transaction import Transaction


def spawn(txn: Transaction, parent: Task, spec: TaskSpec) -> None:
    """Every spawn takes the next id, refused or not, so that its caller learns of a refusal as of any outcome."""
    session = txn.session
    if spec.kind == "colleague":
        spec = _address(session, parent, spec)
    if problem := _refusal(session, parent, spec):
        txn.emit(ev.TaskRefused(session.next_id, parent.id, msgspec.structs.replace(spec, refusal=None), problem))
    else:
        tree.create(txn, parent, doubts.gate_repeat(session, spec))


def begin(txn: Transaction, task: Task) -> None:
    """Start what the kernel runs by itself. It follows a step's spawns, because a gate takes an id too."""
    if task.spec.reused:
        tree.reach(txn, task, task.spec.reused)
    elif task.spec.kind in CHOICES:
        people.open_request(txn, task)
    elif task.spec.kind == "timer":
        tree.wait(txn, task)
    elif task.spec.kind == "signal":
        signals.listen(txn, task)
    elif task.spec.gated:
        people.hold_for_person(txn, task, "approval", task.spec.question)


def check_handoff(session: Session, task: Task, handoff: Handoff) -> Problem | None:
    job = session.jobs[task.job]
    return None if handoff.is_inherited else _check_child(job, handoff.agent, "hand off to", job.handoffs_left)


def _refusal(session: Session, parent: Task, spec: TaskSpec) -> Problem | None:
    if spec.refusal and spec.refusal.code == "unknown_agent":
        return spec.refusal
    job = session.jobs[parent.job]
    if parent.would_delegate(spec) and (problem := _check_child(job, spec.name, "delegate to", job.depth_left)):
        return problem
    # Built-in jobs are the ones that cannot do anything without a model.
    needs_model = spec.kind in ("agent", "best_of") and spec.route == BUILT_IN_ROUTE
    if needs_model and (problem := ledger.check_delegation(session, parent)):
        return problem
    if session.next_id > limits.SESSION_TASKS:
        return Problem("max_tasks", f"A session has at most {limits.SESSION_TASKS} tasks. Split the work over several.")
    return spec.refusal or _check_runnable(spec)


def _check_runnable(spec: TaskSpec) -> Problem | None:
    """Exactly one of the kernel and a worker must run it, or it would never end."""
    if spec.kind in CHOICES or spec.kind in ("timer", "signal"):
        if spec.route or spec.gated:
            return Problem("invalid", f"The scheduler runs a task of kind {spec.kind}, so it takes no route or gate.")
    elif not spec.route:
        return Problem("invalid", f"A task of kind {spec.kind} needs a route to the workers that can run it.")
    return None


def _check_child(job: JobState, agent: str, verb: str, depth_left: int) -> Problem | None:
    assert job.delegation
    caller, allowed, most = job.path[-1], job.delegation.allow, job.delegation.max_children
    if agent not in allowed:
        choice = f"Choose from {', '.join(allowed)}, or do" if allowed else "Its delegation.allow is empty, so do"
        return Problem("not_allowed", f"{caller} may not {verb} {agent}. {choice} the work yourself.")
    if depth_left < 1:
        chain = " > ".join((*job.path, agent))
        return Problem("max_depth", f"The chain {chain} would pass delegation.max_depth. Do the work yourself.")
    if most is not None and job.children >= most:
        return Problem(
            "max_children",
            f"{' > '.join(job.path)} has used its {most} delegations (delegation.max_children). "
            "Finish with the results you have.",
        )
    return None


def _address(session: Session, asker: Task, spec: TaskSpec) -> TaskSpec:
    """Find the job that a question is for: the asker's parent, a sibling or a child, while it runs."""
    job = session.jobs[asker.job]
    if job.questions >= spec.max_questions:
        problem = Problem("max_questions", f"You have asked your {spec.max_questions} questions. Go on without.")
        return msgspec.structs.replace(spec, refusal=spec.refusal or problem)
    for candidate in _colleagues_named(session, job, spec.name):
        other = session.tasks.get(candidate)
        if other and candidate != job.id and not other.abort_requested and not other.outcome:
            return msgspec.structs.replace(spec, colleague=candidate)
    problem = Problem("no_colleague", f"No running parent, sibling or child of yours is {spec.name}. Go on without.")
    return msgspec.structs.replace(spec, refusal=spec.refusal or problem)


def _colleagues_named(session: Session, job: JobState, name: str) -> Iterator[int]:
    """A job that was handed off answers to the name of every agent that has had it."""
    above = session.job_above(job)
    if name == "parent" or above.id in session.job_above(above).live_children.get(name, ()):
        yield above.id
    yield from above.live_children.get(name, ())
    yield from job.live_children.get(name, ())
