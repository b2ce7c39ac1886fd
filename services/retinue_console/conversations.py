"""A session as another program meets it over MCP or A2A: its text, its questions, its waits for a person and its end.

Nothing is kept between calls, so any console can take a session up from its id.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from retinue_console.gateway import Visitor
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File
from retinue_proto.finding import AgentSummary, MissionSummary
from retinue_proto.streams import StreamEvent
from retinue_proto.subjects import request_id
from retinue_proto.tasks import CHOICES

Offer = AgentSummary | MissionSummary

WAITS_FOR_A_PERSON = "The work waits for a person."  # All that a caller is told of a request that is not its to answer.
_PAUSE = 0.5


@dataclass(frozen=True)
class Waiting:
    """What a session needs from outside."""

    questions: tuple[OpenRequest, ...] = ()  # Those that the visitor may answer, oldest first.
    for_person: bool = False  # Some other request is open.


@contextlib.contextmanager
def ignoring(code: str) -> Iterator[None]:
    """As `contextlib.suppress`, for the errors of one code."""
    try:
        yield
    except RetinueError as error:
        if error.code != code:
            raise


async def exposed(visitor: Visitor) -> list[Offer]:
    """What is on offer to this visitor, as deployed now."""
    deployed = await visitor.agents()
    offers: list[Offer] = [*deployed.agents, *deployed.missions]
    return [offer for offer in offers if offer.exposed]


async def waiting_in(visitor: Visitor, session: str) -> Waiting:
    """Nothing waits in a session that has not begun, or does not exist."""
    requests = []
    with ignoring("unknown_session"):
        requests = [task for task in (await visitor.why(session)).tasks if task.waits_for == "person"]
    questions = await _questions(visitor, session) if any(task.kind == "question" for task in requests) else ()
    listed = {question.task for question in questions}
    # Anyone may answer a question that names nobody. If the inbox lacks it, it has just been answered.
    others = (task for task in requests if task.kind != "question" or (task.to and task.task not in listed))
    return Waiting(questions, any(others))


async def answer(visitor: Visitor, session: str, task: int, value: Any) -> None:
    """Answers the question that is the session's `task`. None declines it. No other kind of request is ever decided."""
    if task not in (question.task for question in await _questions(visitor, session)):
        raise RetinueError("invalid", f"Session {session} has no open question {task} that you may answer.")
    asked = request_id(session, task)
    await (visitor.reject(asked) if value is None else visitor.answer(asked, value))


async def content_within(visitor: Visitor, file: File, room: int) -> bytes | None:
    """The bytes of a file that a result refers to, unless they are more than `room` or cannot be found.

    A model may have written the reference, so its size may be wrong, and its file missing or another person's.
    """
    with ignoring("missing"):
        if (file.size or 0) <= room and len(content := await visitor.read_file(file.file_id)) <= room:
            return content
    return None


async def follow(
    visitor: Visitor, session: str, known: Waiting | None = None
) -> AsyncGenerator[StreamEvent | Waiting, None]:
    """All of `Client.stream`, from the session's start to its `result`, and a Waiting each time that changes.

    Until the first Waiting, `known` holds, or else nothing waits. Close it with `contextlib.aclosing`, which leaves the
    session running.
    """
    updates: asyncio.Queue[StreamEvent | Waiting | Exception] = asyncio.Queue(1)
    calls, called = set[int](), asyncio.Event()

    async def tell_text() -> None:
        async with contextlib.aclosing(visitor.stream(session)) as events:
            async for event in events:
                await updates.put(event)
                if event.type == "tool_call":
                    calls.add(event.call)
                    called.set()

    async def tell_waits() -> None:
        async with contextlib.aclosing(_waits(visitor, session, known or Waiting())) as waits:
            async for waiting in waits:
                # Every question is a call in the stream, and must not overtake the text that came before it.
                while any(question.task not in calls for question in waiting.questions):
                    called.clear()
                    await called.wait()
                await updates.put(waiting)

    async def run(tell: Callable[[], Awaitable[None]]) -> None:
        try:
            await tell()
        except Exception as error:
            await updates.put(error)

    # Each cleans up in its own task, because under anyio's cancellation no await of this one's would finish.
    tellers = [asyncio.create_task(run(tell)) for tell in (tell_text, tell_waits)]
    try:
        while not isinstance(update := await updates.get(), Exception):
            yield update
            if isinstance(update, StreamEvent) and update.result:
                return
        raise update
    finally:
        for teller in tellers:
            teller.cancel()


async def _waits(visitor: Visitor, session: str, told: Waiting) -> AsyncGenerator[Waiting, None]:
    requests = set[str]() if told == Waiting() else None
    async with visitor.watch(session) as watch:
        while True:
            if (now := {task for task, node in watch.value["tasks"].items() if node["kind"] in CHOICES}) != requests:
                try:
                    requests, waiting = now, await waiting_in(visitor, session)
                except RetinueError as error:  # Like the text, this outlasts a service that is away.
                    if error.code != "unavailable":
                        raise
                    await asyncio.sleep(_PAUSE)
                    continue
                if waiting != told:
                    yield (told := waiting)
            if await anext(watch, None) is None:
                return


async def _questions(visitor: Visitor, session: str) -> tuple[OpenRequest, ...]:
    return tuple(request for request in await visitor.inbox(session) if request.kind == "question")
