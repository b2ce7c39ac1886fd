"""A mission's handler: take in the children that have ended, start what is due, and wait for the next to end.

Each step stores one Move, in the commit that starts its children. So a worker that has lost the cached Progress folds
it again from the moves and the children's outcomes, and no node can start twice.
"""

import msgspec
from msgspec.structs import replace

from retinue_proto import codec, limits
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.missions import PHASES
from retinue_proto.tasks import Entry, TaskSpec, Wait
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.journal import Journal
from retinue_worker.missions.progress import Progress
from retinue_worker.missions.stages import MOVE, Checkpoint, Move, Stage
from retinue_worker.missions.tasks import Tasks

_decode_move = msgspec.json.Decoder(Move).decode


async def run_mission(attempt: Attempt) -> None:
    journal = await attempt.journal()
    checkpoint = await attempt.unpack(attempt.grant.checkpoint, Checkpoint) or Checkpoint()
    if journal.derived is None:
        journal.derived = await _restore(attempt, journal, checkpoint)
    progress: Progress = journal.derived
    ended = tuple(call for call in progress.running if journal.outcome_of(call))
    try:
        await _take_in(attempt, journal, progress, ended)
    except RetinueError as error:
        return await _finish(attempt, progress, Outcome("failed", error=error.problem))
    if progress.is_complete:
        outcome = await outcomes.completed(attempt, progress.result, progress.mission.returns_schema)
        return await _finish(attempt, progress, outcome)
    while attempt.is_held:
        checkpoint, ended = await _move_on(attempt, journal, progress, checkpoint, ended), ()
    return None


async def _restore(attempt: Attempt, journal: Journal, checkpoint: Checkpoint) -> Progress:
    spec = attempt.grant.spec
    plan_attempts = limits.REPAIRS + 1 + await _earlier_plan_attempts(attempt, journal)
    progress = Progress(spec.name, attempt.catalog, await attempt.load(spec.input), plan_attempts)
    for index in range(checkpoint.moves):
        move = await _read_move(attempt, journal.entries[index])
        await _take_in(attempt, journal, progress, move.ended)
        if not progress.opening:
            progress.notebook.take("live")  # They went with that move.
        for call, stage in move.started.items():
            progress.start(call, stage)
    return progress


async def _earlier_plan_attempts(attempt: Attempt, journal: Journal) -> int:
    """A retry reuses the plans that were refused too, so it needs as many attempts more."""
    if not (journal.earlier and attempt.catalog.missions[attempt.grant.spec.name].awaits_plan):
        return 0
    moves = [await _read_move(attempt, entry) for run in journal.earlier.runs for entry in run.entries.values()]
    return max((s.attempt for move in moves for s in move.started.values() if s.purpose == "plan"), default=0)


async def _read_move(attempt: Attempt, entry: Entry) -> Move:
    return _decode_move(await attempt.runtime.stores.blobs.read(entry.value))


async def _take_in(attempt: Attempt, journal: Journal, progress: Progress, ended: tuple[int, ...]) -> None:
    for call in ended:
        outcome = journal.outcome_of(call)
        assert outcome
        progress.end(call, outcome, await attempt.load(outcome.result))


async def _move_on(
    attempt: Attempt, journal: Journal, progress: Progress, checkpoint: Checkpoint, ended: tuple[int, ...]
) -> Checkpoint:
    # A review may yet put a guardrail behind the latest result.
    memories = () if progress.opening else progress.notebook.take("live")
    due, tasks = progress.due(), Tasks(attempt, journal, progress)
    if memories and any(progress.recalls(stage) for stage in due):
        stages, is_last = [], False  # They are written first, so that those nodes find them.
    else:
        stages, is_last = due[: limits.SPAWNS_PER_STEP], len(due) <= limits.SPAWNS_PER_STEP
    specs: dict[Stage, TaskSpec] = {}
    for stage in stages:
        specs[stage] = await tasks.of(stage)
        if specs[stage].refusal:  # The mission is likely to fail, so nothing starts only to be aborted.
            specs, is_last = {stage: specs[stage]}, True
            break
    awaited = tuple(journal.children[call].id for call in progress.running)
    started = dict(enumerate(specs, checkpoint.calls))
    for call, stage in started.items():
        progress.start(call, stage)
    assert progress.running or not is_last
    entry = Entry(checkpoint.moves, MOVE, await attempt.store(Move(ended, started), "The mission's progress"))
    checkpoint = Checkpoint(checkpoint.moves + 1, checkpoint.calls + len(started))
    await attempt.commit(
        entries=(entry,),
        spawns=tuple(replace(specs[stage], call=call) for call, stage in started.items()),
        memories=memories,
        phase=_phase(progress),
        checkpoint=codec.pack(checkpoint),
        wait=Wait(awaited, tuple(range(len(started))), until_first=True) if is_last else None,
    )
    return checkpoint


def _phase(progress: Progress) -> str | None:
    """The earliest that has a node running."""
    phases = {progress.node_of(stage).phase if stage.node else "plan" for stage in progress.running.values()}
    return next((phase for phase in ("plan", *PHASES) if phase in phases), None)


async def _finish(attempt: Attempt, progress: Progress, outcome: Outcome) -> None:
    memories = progress.notebook.take("live", "snapshot")
    if outcome.error is None:
        memories += progress.notebook.take("journaled")
    await attempt.commit(memories=memories, outcome=replace(outcome, warnings=tuple(progress.warnings)))
