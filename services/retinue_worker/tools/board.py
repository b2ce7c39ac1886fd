"""The built-in tools of a session's board: shared notes that are only ever added to."""

from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import Note, TaskSpec
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job


async def post_task(job: Job, text: str) -> TaskSpec:
    _check_access(job)
    job.obey_rules("board_post", lambda: {"text": text})
    if not isinstance(text, str) or not text.strip() or len(text.encode()) > limits.NOTE_BYTES:
        raise RetinueError("invalid", f"A note is text of 1 to {limits.NOTE_BYTES} bytes. Shorten or split it.")
    return TaskSpec("tool", "board_post", BUILT_IN_ROUTE, "call", await job.store(text, "The note"))


async def read_task(job: Job) -> TaskSpec:
    _check_access(job)
    job.obey_rules("board_read")
    return TaskSpec("tool", "board_read", BUILT_IN_ROUTE, "call")


async def run_board_post(job: Job) -> None:
    note = Note(job.path[-1], await job.load(job.spec.input))
    try:
        # One commit holds both, so a crash cannot post the note twice.
        await job.commit(notes=(note,), outcome=Outcome("completed", b'"Posted."'))
    except RetinueError as error:
        await job.finish(outcomes.failed(job, error))


async def run_board_read(job: Job) -> None:
    await job.finish(await outcomes.completed(job, await job.board()))


def _check_access(job: Job) -> None:
    if job.speaker and not job.speaker.board:
        raise RetinueError("not_allowed", f"{job.speaker.name} has `board: false`. Go on without the board.")
