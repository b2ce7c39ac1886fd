"""Run one brief several times side by side, and give the best result.

start --> candidates --> judge (with a grader, no task) --> its result
"""

import math
from typing import Any

from msgspec.structs import replace

from retinue_core.catalog.briefs import job_spec, stored_brief
from retinue_proto.base import Outcome, RetinueError, failure
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.tasks import Citation, TaskSpec, Wait
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.children import Contest
from retinue_worker.journal import Journal
from retinue_worker.model_loop import prompts
from retinue_worker.model_loop.guard import GuardedAgent

JUDGE_PROMPT = "You compare answers to one task, impartially. Their order and their length say nothing of their worth."


async def run_best_of(attempt: Attempt) -> None:
    contest = await attempt.unpack(attempt.grant.spec.definition, Contest)
    assert contest
    journal, n = await attempt.journal(), contest.settings.n
    if not journal.children:
        spawns = tuple([await _candidate(attempt, contest, call) for call in range(n)])
        await attempt.commit(spawns=spawns, phase="candidates", wait=Wait(on_spawned=tuple(range(n))))
        return
    ended = {journal.children[call].id: journal.outcomes[journal.children[call].id] for call in range(n)}
    finishers = {task: outcome for task, outcome in ended.items() if outcome.status == "completed"}
    if not finishers:
        error = next(outcome.error for outcome in ended.values() if outcome.error)
        await attempt.finish(failure(error.code, f"All {n} candidates failed. The first: {error.message}"))
    elif contest.settings.grader:
        await attempt.finish(await _graded(attempt, contest, finishers))
    elif len(finishers) == 1:
        await attempt.finish(Outcome("completed", next(iter(finishers.values())).result))
    elif n not in journal.children:
        judge = replace(await _judge(attempt, contest, finishers), call=n)
        await attempt.commit(spawns=(judge,), phase="judge", wait=Wait(on_spawned=(0,)))
    else:
        await attempt.finish(await _judged(attempt, journal, n, finishers))


async def _candidate(attempt: Attempt, contest: Contest, call: int) -> TaskSpec:
    spec, models = replace(contest.candidate, call=call), contest.settings.models
    if not models:
        return spec
    agent = await attempt.unpack(spec.definition, GuardedAgent) or attempt.catalog.agents[spec.name]
    return replace(spec, definition=await attempt.pack(replace(agent, model=models[call % len(models)])))


async def _graded(attempt: Attempt, contest: Contest, finishers: dict[int, Outcome]) -> Outcome:
    """A result that makes the grader raise drops out, like a candidate that failed."""
    assert contest.settings.grader
    grader, brief = attempt.runtime.registry.graders[contest.settings.grader], await _brief(attempt, contest)
    scores: dict[int, float] = {}
    mishap = failure("invalid", "The grader gave no score.")
    for task, outcome in finishers.items():
        try:
            score = await attempt.runtime.call(grader, brief, await attempt.load(outcome.result))
            if not isinstance(score, int | float) or not math.isfinite(score):
                raise RetinueError("invalid", f"The grader {contest.settings.grader} must return a finite number.")
            scores[task] = float(score)
        except Exception as error:
            mishap = outcomes.failed(attempt, error)
    return _best(finishers, scores) if scores else mishap


async def _judge(attempt: Attempt, contest: Contest, finishers: dict[int, Outcome]) -> TaskSpec:
    """The judge is a job like any other. The task and the results reach it as evidence, so they are only data."""
    settings, blobs = contest.settings, attempt.runtime.stores.blobs
    assert settings.judge
    judge = attempt.catalog.agents.get(settings.judge) or Agent(
        "judge", "model", prompt=JUDGE_PROMPT, model=settings.judge
    )
    judge = replace(judge, output_schema=_scores_schema(len(finishers)), default_tools=())
    task = prompts.opening(await _brief(attempt, contest), ()).parts[0]
    evidence = [Citation("task", "", await blobs.put(task.encode())), *contest.candidate.evidence]
    for number, (child, outcome) in enumerate(finishers.items(), 1):
        text = prompts.clipped(prompts.as_text(await blobs.read(outcome.result)), child)
        evidence.append(Citation(f"candidate-{number}", "", await blobs.put(text.encode())))
    brief = DelegationInput(
        f"Score how well each of the {len(finishers)} candidates in the evidence does the task given there.",
        constraints=[f"Rubric: {settings.rubric}"] if settings.rubric else [],
        deliverable='{"scores": [...]}, with a number from 0 to 10 for each candidate, in their order.',
    )
    spec = job_spec(judge, await attempt.store(brief, "The judge's brief"), tuple(evidence))
    return replace(spec, definition=await attempt.pack(judge))


async def _judged(attempt: Attempt, journal: Journal, call: int, finishers: dict[int, Outcome]) -> Outcome:
    verdict = journal.outcome_of(call)
    assert verdict
    if verdict.error:
        return failure(verdict.error.code, f"The judge failed: {verdict.error.message}")
    scores = (await attempt.load(verdict.result))["scores"]
    return _best(finishers, dict(zip(finishers, map(float, scores), strict=True)))


def _scores_schema(count: int) -> dict[str, Any]:
    scores = {"type": "array", "items": {"type": "number"}, "minItems": count, "maxItems": count}
    return {"type": "object", "properties": {"scores": scores}, "required": ["scores"]}


def _best(finishers: dict[int, Outcome], scores: dict[int, float]) -> Outcome:
    """Of equals, the first."""
    return Outcome("completed", finishers[max(scores, key=scores.__getitem__)].result, scores=scores)


async def _brief(attempt: Attempt, contest: Contest) -> DelegationInput:
    return stored_brief(await attempt.runtime.stores.blobs.read(contest.candidate.input))
