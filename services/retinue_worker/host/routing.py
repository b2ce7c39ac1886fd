"""Which offers this worker can take, and what runs each."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from retinue_core.errors.messages import describe, problem_of
from retinue_core.project.registry import Registry
from retinue_proto.base import Outcome
from retinue_proto.codec import NewerFormat
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_worker.durable.attempt import Attempt, Interrupted
from retinue_worker.durable.files import offer_files
from retinue_worker.durable.job import Job
from retinue_worker.durable.task_log import capturing
from retinue_worker.engines.best_of import run_best_of
from retinue_worker.engines.colleague import run_colleague
from retinue_worker.engines.mission.runner import run_mission
from retinue_worker.engines.model import run_model_agent
from retinue_worker.engines.openai_agents import prepare_sdk_call, run_sdk_agent
from retinue_worker.engines.pydantic_ai import prepare_pydantic_call, run_pydantic_agent
from retinue_worker.engines.python import run_python_agent
from retinue_worker.tools.board import run_board_post, run_board_read
from retinue_worker.tools.call import call_tool
from retinue_worker.tools.functions import prepare_function
from retinue_worker.tools.guardrails import run_guardrail
from retinue_worker.tools.invocation import Prepare
from retinue_worker.tools.mcp import prepare_mcp_call
from retinue_worker.tools.stand_ins import prepare_stand_in

# It runs one attempt, until the task waits or ends.
Handler = Callable[[Job], Awaitable[None]]

_BY_KIND: dict[str, Handler] = {
    "mission": run_mission,
    "best_of": run_best_of,
    "colleague": run_colleague,
    "guardrail": run_guardrail,
}
_AGENTS: dict[str, Handler] = {
    "python": run_python_agent,
    "model": run_model_agent,
    "openai-agents": run_sdk_agent,
    "pydantic-ai": run_pydantic_agent,
}
_TOOLS: dict[str, Prepare] = {
    "python": prepare_function,
    "openai-agents": prepare_sdk_call,
    "pydantic-ai": prepare_pydantic_call,
}
_BUILT_IN_TOOLS: dict[str, Handler] = {"board_post": run_board_post, "board_read": run_board_read}

log = logging.getLogger(__name__)


def routes_of(registry: Registry) -> tuple[str, ...]:
    return (
        BUILT_IN_ROUTE,
        *(code_route("agent", code.name, code.version) for code in registry.agents.values()),
        *(code_route("tool", code.name, code.version) for code in registry.tools.values()),
        *(code_route("grader", name, None) for name in registry.graders),
        *(code_route("guardrail", name, None) for name in registry.guardrails),
        *(code_route("answers", name, registry.agents[name].version) for name in registry.colleague_handlers),
    )


async def run_attempt(attempt: Attempt, on_claimed: Callable[[], Awaitable[None]] | None = None) -> None:
    """From the claim until the task waits, ends or is handed back."""
    try:
        with capturing(attempt):
            await _handle(attempt, on_claimed)
    except (Interrupted, asyncio.CancelledError):
        pass
    finally:
        attempt.close()


async def _handle(attempt: Attempt, on_claimed: Callable[[], Awaitable[None]] | None) -> None:
    try:
        if not attempt.has_begun:  # One that came by a relay has.
            claim = attempt.claim()
            await claim.stored
            if on_claimed:
                await on_claimed()
            attempt.begin(await claim.verdict)
        job = await Job.open(attempt)
        offer_files(job)
        await _handler_of(job)(job)
    except NewerFormat:
        raise
    except Exception as error:
        where = {"session": attempt.id.session, "task": attempt.id.task, "exception": describe(error)}
        log.error("a task faulted", extra=where)
        if attempt.is_held:
            await attempt.finish(Outcome("faulted", error=problem_of(error)))


def _handler_of(job: Job) -> Handler:
    spec = job.spec
    if job.agent:
        return _AGENTS[job.agent.runtime]
    if spec.kind != "tool":
        return _BY_KIND[spec.kind]
    return _BUILT_IN_TOOLS.get(spec.name, lambda job: call_tool(job, preparation_of(job)))


def preparation_of(job: Job) -> Prepare:
    if job.spec.name in job.registry.stand_ins:
        return prepare_stand_in
    if job.spec.route == BUILT_IN_ROUTE:
        return prepare_mcp_call
    return _TOOLS[job.registry.tools[job.spec.name].runtime]
