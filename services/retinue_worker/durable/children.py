"""Describe the tasks that a job wants to start. Each function raises the refusal, if there is one."""

import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from retinue_core.catalog.briefs import Brief
from retinue_core.errors.messages import problem_of
from retinue_proto import limits
from retinue_proto.base import Blob, Message, Problem, RetinueError, TaskKind, Value
from retinue_proto.catalog import BestOf
from retinue_proto.subjects import BUILT_IN_ROUTE, check_signal_name, code_route
from retinue_proto.tasks import ApprovalPolicy, TaskSpec
from retinue_worker.durable.job import Job

QUESTION_TIMED_OUT = Problem("QuestionTimedOut", "Nobody answered the question in time.")


class BestOfDefinition(Message, frozen=True):
    settings: BestOf
    candidate: TaskSpec


async def or_refusal(
    kind: TaskKind,
    name: str,
    build: Callable[[], Awaitable[TaskSpec]],
    asked: Callable[[], Awaitable[Value]] | None = None,
) -> TaskSpec:
    """A task that cannot run carries its refusal, so that the refusal is recorded, with what was `asked`."""
    try:
        return await build()
    except RetinueError as error:
        refused = TaskSpec(kind, printable_name(name), refusal=problem_of(error))
    with contextlib.suppress(RetinueError):  # It may have been refused because it cannot be stored.
        return replace(refused, input=await asked()) if asked else refused
    return refused


def printable_name(name: str) -> str:
    """A refused name may be anything that a model or a caller made up."""
    return name[: limits.NAME_BYTES].encode(errors="replace").decode()


async def delegation(job: Job, agent: str, brief: Brief) -> TaskSpec:
    return await best_of(job, await job.resolve(agent, brief), job.speaker.best_of if job.speaker else None)


async def best_of(job: Job, candidate: TaskSpec, settings: BestOf | None) -> TaskSpec:
    """A task that runs the candidate several times and keeps the best result. With no settings, the candidate."""
    if settings is None:
        return candidate
    route = code_route("grader", settings.grader, None) if settings.grader else BUILT_IN_ROUTE
    definition = await job.pack(BestOfDefinition(settings, candidate))
    return TaskSpec("best_of", candidate.name, route, input=candidate.input, definition=definition)


async def question(job: Job, text: str) -> TaskSpec:
    caller = job.speaker
    assert caller
    if not caller.ask_user.is_allowed:
        raise RetinueError("not_allowed", f"{caller.name} has `ask_user: false`. Go on without asking.")
    job.obey_rules("ask_user", lambda: {"question": text})
    policy = ApprovalPolicy(caller.approvals.to, caller.ask_user.timeout, caller.approvals.escalation)
    return TaskSpec("question", "ask_user", phase="open", terms=policy, question=await _text(job, text))


async def colleague(job: Job, name: str, text: str) -> TaskSpec:
    """The scheduler says whether such a colleague is running. The definitions say who may be asked."""
    caller, parent = job.speaker, job.parent_agent
    assert caller
    job.obey_rules("ask_colleague", lambda: {"agent": name, "question": text})
    wanted = parent if name == "parent" else name
    if wanted not in job.catalog.agents:
        raise RetinueError("no_colleague", f"You have no colleague {name[:80]!r}. Go on without.")
    asked, allowed = job.catalog.agents[wanted], caller.colleagues.ask
    if allowed is not None and wanted not in allowed and not (wanted == parent and "parent" in allowed):
        raise RetinueError("not_allowed", f"{caller.name} may ask only: {', '.join(allowed) or 'nobody'}.")
    if not asked.colleagues.answer:
        raise RetinueError("colleague_refuses", f"{wanted} takes no questions. Go on without.")
    return TaskSpec(
        "colleague",
        name,
        code_route("answers", wanted, asked.version) if asked.runtime == "python" else BUILT_IN_ROUTE,
        question=await _text(job, text),
        timeout=caller.colleagues.timeout,
        terms=caller.approvals,
        max_questions=caller.colleagues.max_questions,
    )


async def approval(job: Job, name: str, prompt: str, policy: ApprovalPolicy, subject: object) -> TaskSpec:
    work = await job.store(subject, "The work to approve")
    return TaskSpec("approval", name, phase="open", input=work, terms=policy, question=await _text(job, prompt))


async def timer(seconds: float, name: str = "sleep") -> TaskSpec:
    if not 0 <= seconds <= limits.SLEEP:
        raise RetinueError("invalid", f"A sleep lasts from 0 to {limits.SLEEP:.0f} s; got {seconds}.")
    return TaskSpec("timer", name, phase="sleep", delay=seconds)


async def signal(name: str, timeout: float | None) -> TaskSpec:
    check_signal_name(name)
    if timeout is not None and not 0 <= timeout <= limits.SLEEP:
        raise RetinueError("invalid", f"A signal's timeout is from 0 to {limits.SLEEP:.0f} s; got {timeout}.")
    return TaskSpec("signal", name, phase="receive", timeout=timeout)


async def _text(job: Job, text: str) -> str | Blob:
    if not isinstance(text, str) or not text.strip():
        raise RetinueError("invalid", "A question must be text that is not blank.")
    content = await job.blobs.value(text.encode(errors="replace"))
    return content.decode() if isinstance(content, bytes) else content
