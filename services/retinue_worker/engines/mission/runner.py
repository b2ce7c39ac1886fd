"""A mission's handler: take in the children that have ended, start what is due, and wait for the next to end.

Each step stores one Move, in the commit that starts its children. So a worker that has lost the cached state folds it
again from the moves and the children's outcomes, and no node can start twice.
"""

import asyncio
import time

import msgspec
from msgspec.structs import replace

from retinue_core.bounds.budgets import LONGEST_REST
from retinue_proto import codec, limits
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.missions import PHASES
from retinue_proto.tasks import Entry, TaskSpec, Wait
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job, Progress
from retinue_worker.engines.mission.stages import MOVE, MissionCheckpoint, Move, Stage
from retinue_worker.engines.mission.state import MissionState
from retinue_worker.engines.mission.tasks import Tasks

LONG_STAGE = 0.02

_decode_move = msgspec.json.Decoder(Move).decode


async def run_mission(job: Job) -> None:
    state, checkpoint = await job.cached(MissionState, _restore), await job.checkpoint(MissionCheckpoint)
    ended = tuple(call for call in state.running if job.journal.outcome_of(call))
    try:
        await _take_in(job, state, ended)
    except RetinueError as error:
        return await _finish(job, state, Outcome("failed", error=error.problem))
    if state.is_complete:
        outcome = await outcomes.completed(job, state.result, state.mission.returns_schema)
        return await _finish(job, state, outcome)
    while job.is_held:
        checkpoint, ended = await _move_on(job, state, checkpoint, ended), ()
    return None


async def _restore(job: Job) -> MissionState:
    # A retry reuses the plans that were refused too, so it needs as many attempts more.
    refused = job.journal.earlier.most_children(Stage("plan").label) if job.journal.earlier else 0
    state = MissionState(job.spec.name, job.catalog, await job.load(job.spec.input), limits.REPAIRS + 1 + refused)
    for index in range((await job.checkpoint(MissionCheckpoint)).moves):
        move = _decode_move(await job.blobs.read(job.journal.entries[index].value))
        await _take_in(job, state, move.ended)
        if not state.opening:
            state.notebook.take("live")  # They went with that move.
        for call, stage in move.started.items():
            state.start(call, stage)
    return state


async def _take_in(job: Job, state: MissionState, ended: tuple[int, ...]) -> None:
    for call in ended:
        outcome = job.journal.outcome_of(call)
        assert outcome
        await state.end(call, outcome, await job.load(outcome.result))


async def _move_on(
    job: Job, state: MissionState, checkpoint: MissionCheckpoint, ended: tuple[int, ...]
) -> MissionCheckpoint:
    # A review may yet put a guardrail behind the latest result.
    memories = () if state.opening else state.notebook.take("live")
    due, tasks = state.due(), Tasks(job, state)
    if memories and any(state.recalls(stage) for stage in due):
        stages, is_last = [], False  # They are written first, so that those nodes find them.
    else:
        stages, is_last = due[: limits.SPAWNS_PER_STEP], len(due) <= limits.SPAWNS_PER_STEP
    specs: dict[Stage, TaskSpec] = {}
    for stage in stages:
        began = time.thread_time()
        specs[stage] = await tasks.of(stage)
        if (busy := time.thread_time() - began) > LONG_STAGE:  # Hundreds of large ones must not hold the worker.
            await asyncio.sleep(min(busy, LONGEST_REST))
        if specs[stage].refusal:  # The mission is likely to fail, so nothing starts only to be aborted.
            specs, is_last = {stage: specs[stage]}, True
            break
    awaited = tuple(job.journal.children[call].id for call in state.running)
    started = dict(enumerate(specs, checkpoint.calls))
    for call, stage in started.items():
        state.start(call, stage)
    assert state.running or not is_last
    entry = Entry(checkpoint.moves, MOVE, await job.store(Move(ended, started), "The mission's progress"))
    checkpoint = MissionCheckpoint(checkpoint.moves + 1, checkpoint.calls + len(started))
    await job.commit(
        Progress((entry,), codec.pack(checkpoint)),
        spawns=tuple(replace(specs[stage], call=call) for call, stage in started.items()),
        memories=memories,
        phase=_phase(state),
        wait=Wait(awaited, tuple(range(len(started))), until_first=True) if is_last else None,
    )
    return checkpoint


def _phase(state: MissionState) -> str | None:
    """The earliest phase that has a node running."""
    phases = {state.node_of(stage).phase if stage.node else "plan" for stage in state.running.values()}
    return next((phase for phase in ("plan", *PHASES) if phase in phases), None)


async def _finish(job: Job, state: MissionState, outcome: Outcome) -> None:
    memories = state.notebook.take("live", "snapshot")
    if outcome.error is None:
        memories += state.notebook.take("journaled")
    await job.commit(memories=memories, outcome=replace(outcome, warnings=tuple(state.warnings)))
