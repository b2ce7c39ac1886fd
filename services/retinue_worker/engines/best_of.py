"""Run one brief several times side by side, and give the best result.

start --> candidates --> judge (with a grader, no task) --> its result
"""

import math
from typing import Any

from msgspec.structs import replace

from retinue_core.catalog.briefs import job_spec, stored_brief
from retinue_core.catalog.capacity import capacity_of
from retinue_core.formats.messages import result_text
from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError, failure
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.file_values import files_in
from retinue_proto.tasks import Citation, TaskSpec, Wait
from retinue_worker.durable import outcomes
from retinue_worker.durable.children import BestOfDefinition
from retinue_worker.durable.job import Job
from retinue_worker.llm import prompts
from retinue_worker.tools import results
from retinue_worker.tools.guard import GuardedAgent

JUDGE_PROMPT = "You compare answers to one task, impartially. Their order and their length say nothing of their worth."


async def run_best_of(job: Job) -> None:
    best_of = await job.unpack(job.spec.definition, BestOfDefinition)
    assert best_of
    journal, n = job.journal, best_of.settings.n
    if not journal.children:
        spawns = tuple([await _candidate(job, best_of, call) for call in range(n)])
        await job.commit(spawns=spawns, phase="candidates", wait=Wait(on_spawned=tuple(range(n))))
        return
    ended = {journal.children[call].id: journal.outcomes[journal.children[call].id] for call in range(n)}
    finishers = {task: outcome for task, outcome in ended.items() if outcome.status == "completed"}
    if not finishers:
        error = next(outcome.error for outcome in ended.values() if outcome.error)
        await job.finish(failure(error.code, f"All {n} candidates failed. The first: {error.message}"))
    elif best_of.settings.grader:
        await job.finish(await _graded(job, best_of, finishers))
    elif len(finishers) == 1:
        await job.finish(Outcome("completed", next(iter(finishers.values())).result))
    elif n not in journal.children:
        judge = replace(await _judge(job, best_of, finishers), call=n)
        await job.commit(spawns=(judge,), phase="judge", wait=Wait(on_spawned=(0,)))
    else:
        await job.finish(await _judged(job, n, finishers))


async def _candidate(job: Job, best_of: BestOfDefinition, call: int) -> TaskSpec:
    spec, models = replace(best_of.candidate, call=call), best_of.settings.models
    if not models:
        return spec
    agent = await job.unpack(spec.definition, GuardedAgent) or job.catalog.agents[spec.name]
    return replace(spec, definition=await job.pack(replace(agent, model=models[call % len(models)])))


async def _graded(job: Job, best_of: BestOfDefinition, finishers: dict[int, Outcome]) -> Outcome:
    """A result that makes the grader raise drops out, like a candidate that failed."""
    assert best_of.settings.grader
    grader, brief = job.registry.graders[best_of.settings.grader], await _brief(job, best_of)
    scores: dict[int, float] = {}
    mishap = failure("invalid", "The grader gave no score.")
    for task, outcome in finishers.items():
        try:
            score = await job.run(grader, brief, await job.load(outcome.result))
            if not isinstance(score, int | float) or not math.isfinite(score):
                raise RetinueError("invalid", f"The grader {best_of.settings.grader} must return a finite number.")
            scores[task] = float(score)
        except Exception as error:
            mishap = outcomes.failed(job, error)
    return _best(finishers, scores) if scores else mishap


async def _judge(job: Job, best_of: BestOfDefinition, finishers: dict[int, Outcome]) -> TaskSpec:
    """The judge is a job like any other. The task and the results reach it as evidence, so they are only data."""
    settings, blobs = best_of.settings, job.blobs
    assert settings.judge
    judge = job.catalog.agents.get(settings.judge) or Agent("judge", "model", prompt=JUDGE_PROMPT, model=settings.judge)
    judge = replace(judge, output_schema=_scores_schema(len(finishers)), default_tools=())
    asked = await _brief(job, best_of)
    task = prompts.opening(asked, ()).parts[0]
    made = files_in([await job.load(outcome.result) for outcome in finishers.values()])
    evidence = [Citation("task", "", await blobs.put(task.encode())), *best_of.candidate.evidence]
    for number, (child, outcome) in enumerate(finishers.items(), 1):
        text = results.clipped(result_text(await blobs.read(outcome.result)), child)
        evidence.append(Citation(f"candidate-{number}", "", await blobs.put(text.encode())))
    brief = DelegationInput(
        f"Score how well each of the {len(finishers)} candidates in the evidence does the task given there.",
        constraints=[f"Rubric: {settings.rubric}"] if settings.rubric else [],
        deliverable='{"scores": [...]}, with a number from 0 to 10 for each candidate, in their order.',
        data=asked.data,
        files=[*asked.files, *made][: limits.BRIEF_ENTRIES],
    )
    stored = await job.store(brief, "The judge's brief")
    spec = job_spec(judge, stored, tuple(evidence), capacity_of(job.catalog, judge, job.path))
    return replace(spec, definition=await job.pack(judge))


async def _judged(job: Job, call: int, finishers: dict[int, Outcome]) -> Outcome:
    verdict = job.journal.outcome_of(call)
    assert verdict
    if verdict.error:
        return failure(verdict.error.code, f"The judge failed: {verdict.error.message}")
    scores = (await job.load(verdict.result))["scores"]
    return _best(finishers, dict(zip(finishers, map(float, scores), strict=True)))


def _scores_schema(count: int) -> dict[str, Any]:
    scores = {"type": "array", "items": {"type": "number"}, "minItems": count, "maxItems": count}
    return {"type": "object", "properties": {"scores": scores}, "required": ["scores"]}


def _best(finishers: dict[int, Outcome], scores: dict[int, float]) -> Outcome:
    """Of candidates with equal scores, the first wins."""
    return Outcome("completed", finishers[max(scores, key=scores.__getitem__)].result, scores=scores)


async def _brief(job: Job, best_of: BestOfDefinition) -> DelegationInput:
    return stored_brief(await job.blobs.read(best_of.candidate.input))
