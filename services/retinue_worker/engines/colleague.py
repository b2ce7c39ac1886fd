"""Answer a question on a colleague's behalf, beside that colleague's own task.

The colleague itself is never woken, so one that waits still answers, and two that ask each other cannot deadlock.
"""

from retinue_core.formats.delimiters import delimited
from retinue_proto.catalog import Agent
from retinue_proto.conversation import Reply, ToolResult, UserMessage
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.call import call_model, start_over
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import ModelError, Prompt
from retinue_worker.llm.transcript import Transcript

STILL_RUNNING = "This call has not ended yet."


async def run_colleague(job: Job) -> None:
    colleague = job.catalog.agents[job.parent_agent if job.spec.name == "parent" else job.spec.name]
    question = await job.blobs.text(job.spec.question) or ""
    if colleague.runtime == "python":
        answer = job.run(job.registry.colleague_handlers[colleague.name], question, job.path[-1])
    else:
        answer = _answer_from_transcript(job, colleague, question)
    await job.finish(await outcomes.of(job, answer))


async def _answer_from_transcript(job: Job, colleague: Agent, question: str) -> str:
    turns = list((await Transcript.read(job, await job.entries_of(job.spec.colleague))).for_model())
    if turns and isinstance(latest := turns[-1], Reply):
        turns += [ToolResult(call.id, call.name, STILL_RUNNING) for call in latest.tool_calls]
    preface = f"Your colleague {job.path[-1]} asks you this. Answer it in plain text, from what you know so far."
    prompt = Prompt(colleague.prompt, [*turns, UserMessage((preface, delimited("question", question)))])
    try:
        backend = ProjectModel(job, colleague.model)
        return (await call_model(job, backend, prompt, bound_of_prompt(prompt, backend.model))).reply.text
    except ModelError as error:
        await start_over(job, error)
