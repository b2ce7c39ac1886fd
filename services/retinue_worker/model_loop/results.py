"""Tell a model how each of its tool calls ended."""

from retinue_proto import limits
from retinue_proto.base import Outcome, Problem
from retinue_proto.catalog import Agent
from retinue_worker.attempt import Attempt
from retinue_worker.children import QUESTION_TIMED_OUT
from retinue_worker.model_loop import prompts
from retinue_worker.models.conversation import ToolCall, ToolResult

NO_ANSWER = "Nobody answered. Go on as best you can without an answer."
TOO_MANY_CALLS = Problem("invalid", f"A turn may make {limits.CALLS_PER_TURN} calls. Make this one again.")
ONE_HANDOFF = Problem("invalid", "An earlier hand-off of this turn was taken, so this one was not.")


def refused(call: ToolCall, problem: Problem) -> ToolResult:
    return ToolResult(call.id, call.name, f"{problem.code}: {problem.message}", is_error=True)


def fatal_problem(agent: Agent, call: ToolCall, outcome: Outcome) -> Problem | None:
    """What ends the job, where anything else is for the model to deal with."""
    code = outcome.error.code if outcome.error else None
    if call.name == "ask_user" and code == "expired" and agent.ask_user.on_timeout == "fail":
        return QUESTION_TIMED_OUT
    # A child that ran out may have had a budget of its own. If it was this job's, its next request ends it.
    return outcome.error if code == "budget" and call.name not in ("delegate", "ask_colleague") else None


async def result_of(attempt: Attempt, call: ToolCall, task: int, outcome: Outcome) -> ToolResult:
    read = attempt.runtime.stores.blobs.read
    if outcome.error is None:
        result = ToolResult(call.id, call.name, prompts.clipped(prompts.as_text(await read(outcome.result)), task))
    elif call.name == "ask_user" and outcome.error.code == "expired":
        result = ToolResult(call.id, call.name, NO_ANSWER)
    else:
        result = refused(call, outcome.error)
    if outcome.edited_args is None:
        return result
    edit = f"A person changed the arguments to {prompts.clipped((await read(outcome.edited_args)).decode(), task)}."
    return ToolResult(call.id, call.name, f"{edit}\n{result.content}", result.is_error)
