"""Answer a question on a colleague's behalf, beside that colleague's own task.

The colleague itself is never woken, so one that waits still answers, and two that ask each other cannot deadlock.
"""

from retinue_core.formats.delimiters import delimited
from retinue_proto.catalog import Agent
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.model_loop import requests
from retinue_worker.model_loop.transcript import read_turns
from retinue_worker.models.conversation import ModelError, Prompt, Reply, ToolResult, Turn, UserMessage
from retinue_worker.models.providers import bound_of_prompt

STILL_RUNNING = "This call has not ended yet."


async def run_colleague(attempt: Attempt) -> None:
    spec = attempt.grant.spec
    colleague = attempt.catalog.agents[attempt.grant.parent_agent if spec.name == "parent" else spec.name]
    question = await attempt.runtime.stores.blobs.text(spec.question) or ""
    if colleague.runtime != "python":
        return await _answer_from_transcript(attempt, colleague, question)
    try:
        answer = await attempt.runtime.call(
            attempt.runtime.registry.colleague_handlers[colleague.name], question, attempt.path[-1]
        )
    except Exception as error:
        return await attempt.finish(outcomes.failed(attempt, error))
    return await attempt.finish(await outcomes.completed(attempt, answer))


async def _answer_from_transcript(attempt: Attempt, colleague: Agent, question: str) -> None:
    so_far = await attempt.recall(attempt.grant.spec.colleague, transcript=True)
    turns: list[Turn] = await read_turns(attempt, so_far.entries)
    if turns and isinstance(latest := turns[-1], Reply):
        turns += [ToolResult(call.id, call.name, STILL_RUNNING) for call in latest.tool_calls]
    preface = f"Your colleague {attempt.path[-1]} asks you this. Answer it in plain text, from what you know so far."
    prompt = Prompt(colleague.prompt, [*turns, UserMessage((preface, delimited("question", question)))])
    try:
        model = requests.model_named(attempt, colleague.model)
        answer, _ = await requests.ask(attempt, model, prompt, bound_of_prompt(prompt, model), phase="model")
    except ModelError as error:
        await attempt.commit(spent=error.usage, **await requests.after_lone_failure(attempt, error))
    else:
        await attempt.commit(spent=answer.usage, outcome=await outcomes.completed(attempt, answer.reply.text))
