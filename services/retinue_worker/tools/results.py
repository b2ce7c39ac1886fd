"""Tell a model how each of its tool calls ended."""

from msgspec.structs import replace

from retinue_core.formats import delimiters
from retinue_core.formats.messages import result_text
from retinue_core.formats.values import from_json
from retinue_proto import limits
from retinue_proto.base import Outcome, Problem, RetinueError
from retinue_proto.catalog import Agent
from retinue_proto.conversation import ToolResult, ToolUse
from retinue_proto.file_values import files_in
from retinue_worker.durable.children import QUESTION_TIMED_OUT
from retinue_worker.durable.job import Job
from retinue_worker.durable.shown_files import Check, Shown, show

NO_ANSWER = "Nobody answered. Go on as best you can without an answer."
TOO_MANY_CALLS = Problem("invalid", f"A turn may make {limits.CALLS_PER_TURN} calls. Make this one again.")
ONE_HANDOFF = Problem("invalid", "An earlier hand-off of this turn was taken, so this one was not.")


def clipped(text: str, task: int) -> str:
    return delimiters.clipped(text, f"Task {task}")


def refused(call: ToolUse, problem: Problem) -> ToolResult:
    return ToolResult(call.id, call.name, f"{problem.code}: {problem.message}", is_error=True)


def raise_if_fatal(agent: Agent, call: ToolUse, outcome: Outcome) -> None:
    """Raise the failures of a call that end the job. The model is left to deal with any other."""
    error = outcome.error
    if error and error.code == "expired" and call.name == "ask_user" and agent.ask_user.on_timeout == "fail":
        raise RetinueError(QUESTION_TIMED_OUT.code, QUESTION_TIMED_OUT.message)
    # A child that ran out may have had a budget of its own. If it was this job's, its next request ends it.
    if error and error.code == "budget" and call.name not in ("delegate", "ask_colleague"):
        raise RetinueError(error.code, error.message)


async def edit_notice(job: Job, task: int, outcome: Outcome) -> str:
    if outcome.edited_args is None:
        return ""
    return f"A person changed the arguments to {clipped((await job.blobs.read(outcome.edited_args)).decode(), task)}.\n"


async def files_of(job: Job, result: bytes, check: Check | None = None) -> Shown:
    files = files_in(from_json(result)) if b"file_id" in result else []
    return await show(job, files, limits.MODEL_RESULT_BYTES, check)


async def result_of(job: Job, call: ToolUse, task: int, outcome: Outcome, check: Check | None = None) -> ToolResult:
    """`check` is for the text of the files in the result, which no guardrail on the outcome has seen."""
    if outcome.error is None:
        content = await job.blobs.read(outcome.shown or outcome.result)
        notes, attached = await files_of(job, content, check)
        result = ToolResult(
            call.id, call.name, "\n\n".join((clipped(result_text(content), task), *notes)), files=attached
        )
    elif call.name == "ask_user" and outcome.error.code == "expired":
        result = ToolResult(call.id, call.name, NO_ANSWER)
    else:
        result = refused(call, outcome.error)
    return replace(result, content=await edit_notice(job, task, outcome) + result.content)
