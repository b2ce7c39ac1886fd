"""What a thread adds to a job's conversation: the earlier turns before it, and steering messages within it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from retinue.context import Evidence
from retinue_proto.base import RetinueError
from retinue_proto.briefs import DelegationInput
from retinue_proto.conversation import Overflow, Reply, ToolResult, Turn, UserMessage
from retinue_proto.work import Past
from retinue_worker.durable.job import Job
from retinue_worker.llm.requests import unbound
from retinue_worker.llm.view import earlier_summary_part

WITHHELD = "[A guardrail withheld this.]"

# Gives the text that a model may read of a message. It raises RetinueError if there is none.
Check = Callable[[UserMessage | ToolResult, str], Awaitable[str]]
Opening = Callable[[DelegationInput, Sequence[Evidence]], Awaitable[UserMessage]]


class Earlier(NamedTuple):
    turns: Sequence[Turn] = ()
    overflows: Sequence[Overflow] = ()


NOTHING_EARLIER = Earlier()


async def earlier_turns(job: Job, check: Check) -> Earlier:
    return await turns_of(await job.turn.past(job.journal), check) if job.turn else NOTHING_EARLIER


async def turns_of(past: Past, check: Check) -> Earlier:
    turns = [await _checked(each.turn, check) if each.is_unchecked else each.turn for each in past.messages]
    turns = [unbound(turn) if isinstance(turn, Reply) and turn.pieces else turn for turn in turns]
    if past.summary:
        first = turns.pop(0) if isinstance(turns[0], UserMessage) else UserMessage(())
        assert isinstance(first, UserMessage)
        turns.insert(0, replace(first, parts=(earlier_summary_part(past.summary), *first.parts)))
    return Earlier(turns, past.overflows)


async def steering_messages(job: Job, opening: Opening | None) -> list[UserMessage]:
    """The messages that join this turn. One that `opening` refuses waits for a turn of its own, and is judged there.

    With no `opening`, they all wait.
    """
    assert job.turn
    messages = []
    for session, spec in await job.turn.steers():
        try:
            if opening is None or spec.name not in job.path:
                raise RetinueError("not_allowed", "It cannot join this turn.")
            messages.append(replace(await opening(*await job.assignment(spec)), session=session))
        except RetinueError:
            job.turn.declined += (session,)
    return messages


async def _checked(turn: Turn, check: Check) -> Turn:
    if isinstance(turn, Reply):
        return turn
    try:
        text = await check(turn, turn.content if isinstance(turn, ToolResult) else "\n\n".join(turn.parts))
    except RetinueError:
        text = WITHHELD
    return replace(turn, content=text) if isinstance(turn, ToolResult) else UserMessage((text,))
