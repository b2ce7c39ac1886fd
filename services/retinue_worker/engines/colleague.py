"""Answer a question on a colleague's behalf, beside that colleague's own task.

The colleague itself is never woken, so one that waits still answers, and two that ask each other cannot deadlock.
"""

from msgspec.structs import replace

from retinue_core.formats.delimiters import delimited
from retinue_core.missions.templates import as_text
from retinue_proto.catalog import Agent
from retinue_proto.conversation import COMPACTION, Reply, Summary, ToolResult, UserMessage
from retinue_proto.tasks import ROOT_TASK, Entry
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job, Progress
from retinue_worker.llm import threads
from retinue_worker.llm.call import start_over
from retinue_worker.llm.compaction import ask_about
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import ModelError, Prompt
from retinue_worker.llm.transcript import Transcript, compactions_in
from retinue_worker.tools.guard import Guard, policies_of

STILL_RUNNING = "This call has not ended yet."


async def run_colleague(job: Job) -> None:
    colleague = job.catalog.agents[job.parent_agent if job.spec.name == "parent" else job.spec.name]
    question = await job.blobs.text(job.spec.question) or ""
    warnings: list[str] = []
    if colleague.runtime == "python":
        answer = job.run(job.registry.colleague_handlers[colleague.name], question, job.path[-1])
    else:
        answer = _guarded_answer(job, colleague, question, Guard(job, policies_of(colleague), [], warnings))
    await job.finish(replace(await outcomes.of(job, answer), warnings=tuple(warnings)))


async def _guarded_answer(job: Job, colleague: Agent, question: str, guard: Guard) -> str:
    answer = await _answer_from_transcript(job, colleague, await guard.given_text(question), guard)
    return as_text(await guard.result(answer))


async def _answer_from_transcript(job: Job, colleague: Agent, question: str, guard: Guard) -> str:
    earlier = threads.NOTHING_EARLIER
    if job.spec.colleague == ROOT_TASK:
        earlier = await threads.turns_of(await job.past_of_root(), guard.earlier_text)
    transcript = await Transcript.read(job, await job.entries_of(job.spec.colleague), earlier)
    turns, view = transcript.turns, transcript.view
    if turns and isinstance(latest := turns[-1], Reply):
        turns += [ToolResult(call.id, call.name, STILL_RUNNING) for call in latest.tool_calls]
    preface = f"Your colleague {job.path[-1]} asks you this. Answer it in plain text, from what you know so far."
    turns.append(UserMessage((preface, delimited("question", question))))
    # What it takes to fit the question in is this task's own, and changes nothing for the colleague.
    own = await job.entries_of(job.task) if job.attempt > 1 else []
    for compaction in await compactions_in(job, own):
        if not isinstance(compaction, Summary) or compaction.covers >= view.summary.covers:
            view.add(compaction)
    recorded, entries = len(view.compactions), len(own)

    async def progress() -> Progress:
        nonlocal recorded, entries
        values = [await job.store(compaction, "The compaction") for compaction in view.compactions[recorded:]]
        new = tuple(Entry(index, COMPACTION, value) for index, value in enumerate(values, entries))
        recorded, entries = recorded + len(new), entries + len(new)
        return Progress(new)

    try:
        backend, frame = ProjectModel(job, colleague.model), Prompt(colleague.prompt, ())
        return (await ask_about(job, view, frame, colleague.model, backend, progress, colleague.compaction)).reply.text
    except ModelError as error:
        await start_over(job, error)
