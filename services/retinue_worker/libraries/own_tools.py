"""A call of a tool that belongs to a library's agent: how its task runs it, and how its caller reads the outcome."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from retinue_proto.base import Outcome, RetinueError
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job
from retinue_worker.libraries.nested_runs import Meter, NestedRuns
from retinue_worker.llm.call import start_over
from retinue_worker.llm.requests import ModelError

T = TypeVar("T")

# The transcript's result for a call whose real result the user's filter or history processor has removed.
LEFT_OUT = "This result was left out of the conversation."
_IN_ONCE_TOOL = (
    "A budget or a retry may stop this tool where it runs an agent, and start it again, which a `once` tool must not "
    'risk. Give it the effect "read" or "idempotent" under `tools`.'
)


async def run_metered(job: Job, nested_runs: NestedRuns, tool: Callable[[], Awaitable[T]]) -> T:
    """Agents that the tool runs are held to the job's budget. If their model fails, the whole call may start over."""
    try:
        with nested_runs(_IN_ONCE_TOOL if job.spec.once else Meter.of(job)):
            return await tool()
    except ModelError as error:
        await start_over(job, error)


async def completed_wrapped(job: Job, wrapper: object, returned: object) -> Outcome:
    """The outcome of a call whose result is a `wrapper` around what the tool `returned`.

    A later turn of a thread may read the outcome, and must not see the rest of the wrapper, such as dependencies.
    """
    outcome = await outcomes.completed(job, wrapper)
    if outcome.error or not job.is_in_thread:
        return outcome
    return replace(outcome, shown=await job.store(returned, "The result"))


def raise_if_unhandled(tool: str, outcome: Outcome) -> None:
    """For an outcome with no result. An exception that the library did not handle ends the run, as it does there."""
    error = outcome.error
    if error and error.code in ("exception", "not_durable") and outcome.call_end != "unknown":
        raise RetinueError(error.code, f"The tool {tool} failed. {error.message}")
