"""The built-in tools of a session's board: shared notes that are only ever added to."""

from retinue_proto.base import Outcome, RetinueError
from retinue_proto.tasks import Note
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt


async def run_board_post(attempt: Attempt) -> None:
    note = Note(attempt.path[-1], await attempt.load(attempt.grant.spec.input))
    try:
        # One commit holds both, so a crash cannot post the note twice.
        await attempt.commit(notes=(note,), outcome=Outcome("completed", b'"Posted."'))
    except RetinueError as error:
        await attempt.finish(outcomes.failed(attempt, error))


async def run_board_read(attempt: Attempt) -> None:
    await attempt.finish(await outcomes.completed(attempt, (await attempt.recall(board=True)).board))
