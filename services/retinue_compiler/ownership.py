"""Send a Start, and make sure that the session which its caller will wait for is this request's.

The scheduler gives an id to the first request that names it in COMMANDS. While the scheduler is away, the projection
can say which one that is or will be.
"""

import asyncio
import contextlib

from msgspec.structs import replace

from retinue_core.bus.blobs import ACTING_FOR
from retinue_core.bus.calls import ask
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Unavailable
from retinue_core.bus.stores import Stores
from retinue_core.formats.fields import is_random_session, random_session
from retinue_core.retention import checkpoints
from retinue_core.service.callers import nonce_of_call
from retinue_proto import subjects, verbs
from retinue_proto.api import SessionRequest
from retinue_proto.base import Problem, RetinueError
from retinue_proto.commands import DeleteThread, Post, Start, Verdict
from retinue_proto.lines import WhenBusy
from retinue_proto.reports import Standing

PROJECTION_SECONDS = 2.0
SETTLING_PAUSES = (0.02, 0.1, 0.4)


def new_session_id(chosen: str | None) -> str:
    """The id that the caller chose, once checked, or else a random one."""
    session = random_session() if chosen is None else chosen
    subjects.check_chosen_session(session)
    return session


async def start_session(
    stores: Stores, commands: Commands, start: Start, when_busy: WhenBusy = "queue", seems_idle: bool = False
) -> None:
    """Returns once the request is durable. Raises `busy`, `conflict`, `pruned`, or `unavailable` if nobody can tell."""
    session, verdict, start = start.session, None, replace(start, started_by=ACTING_FOR.get())
    if not start.line or await _post(commands, Post(start.line, start, when_busy, nonce_of_call()), seems_idle):
        verdict = await commands.deliver(start)
    if problem := await (problem_with(stores, session, verdict) if verdict else _foreseen_problem(stores, start)):
        raise RetinueError(problem.code, problem.message)


async def deliver_to_line(commands: Commands, command: Post | DeleteThread, seems_idle: bool) -> Verdict | None:
    """A caller can have a turn's result before the line has heard that the turn ended, and must not be told `busy`.

    So while the projection shows the line as idle, the first tries are tentative, and a refusal of one is not recorded.
    """
    for pause in SETTLING_PAUSES if seems_idle else ():
        try:
            return await commands.deliver(replace(command, is_tentative=True))
        except RetinueError as error:
            if error.code != "busy":
                raise
            await asyncio.sleep(pause)
    return await commands.deliver(command)


async def _post(commands: Commands, post: Post, seems_idle: bool) -> bool:
    """Whether the line is known to have taken it. If that is not known, its session will tell."""
    if await deliver_to_line(commands, post, seems_idle):
        return True
    await commands.tell(replace(post, records_refusal=True))
    return False


async def problem_with(stores: Stores, session: str, verdict: Verdict) -> Problem | None:
    """The scheduler accepts a repeated Start even if its session was pruned. Such a verdict has no `seq`."""
    if verdict.problem or verdict.seq or not (await checkpoints.pruning(stores)).closed_before:
        return verdict.problem
    state = (await _standing(stores, session)).state
    return None if state == "started" else Problem("pruned", subjects.was_pruned(session))


async def _foreseen_problem(stores: Stores, start: Start) -> Problem | None:
    session, standing = start.session, Standing("unsure")
    with contextlib.suppress(Unavailable):
        standing = await _standing(stores, session)
    if standing.state == "pruned":
        return Problem("conflict", subjects.was_pruned(session))  # Only the scheduler knows which body it had.
    if standing.fingerprint not in (b"", start.fingerprint, start.refusal_fingerprint):
        return Problem("conflict", f"Session {session} belongs to a request with another body. Choose a new id.")
    if standing.fingerprint or is_random_session(session):
        return None
    raise Unavailable(
        f"The request is stored, but neither the scheduler nor the projection has said whether the id {session} "
        "was free. Send the same request again to find out."
    )


async def _standing(stores: Stores, session: str) -> Standing:
    try:
        async with asyncio.timeout(PROJECTION_SECONDS):
            return await ask(stores.bus, verbs.SESSION_STANDING, SessionRequest(session))
    except TimeoutError:
        raise Unavailable("The projection did not answer. Try again.") from None
