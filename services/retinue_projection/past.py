"""What a turn is told of the turns before it."""

from msgspec.structs import replace

from retinue_projection.threads import Threads, TurnRow
from retinue_projection.turns import TurnReader, TurnRecord, shown
from retinue_proto import limits
from retinue_proto.base import Problem, RetinueError
from retinue_proto.conversation import Overflow, Reply, Summary, ToolResult, Turn, UserMessage
from retinue_proto.work import Past, PastMessage

# A provider or a guardrail refused what the turn was about to send, and would refuse every later turn for it.
_REFUSALS = ("model_request", "blocked", "guardrail")
LEFT_OUT = "[This was left out, because the request that carried it was refused.]"
UNANSWERED = "[This turn ended before I had answered: {}.]"
TOO_LONG = Problem(
    "oversized",
    f"The thread's messages since its latest summary come to over {limits.THREAD_BYTES} bytes. Start another thread.",
)


async def past_of(threads: Threads, reader: TurnReader, session: str, for_model: bool) -> Past:
    thread, position, retried = await threads.place_of(session)
    if not (rows := await threads.turns(thread, position)):
        return Past()
    ran = [row for row in rows if row.speaker]
    try:
        past = await _messages(reader, shown(rows, retried), for_model)
    except RetinueError as error:  # A value is lost from the store.
        past = Past(problem=error.problem)
    return replace(
        past,
        agents=tuple(dict.fromkeys((rows[0].agent, *(row.speaker or "" for row in ran)))),
        speaker=ran[-1].speaker or "" if ran else "",
        turns=len(rows),
        # A retry already has the doubts of the turn that it retries.
        doubts=await threads.doubts(ran[-1].session) if ran and ran[-1].session != retried else (),
    )


async def _messages(reader: TurnReader, rows: list[TurnRow], for_model: bool) -> Past:
    """It reads backwards, as far as the latest summary leaves off."""
    newest_first: list[PastMessage] = []
    overflows: dict[str, Overflow] = {}
    summary, wanted, size = "", None, 0  # `wanted` is how many messages come after the summary.
    brief: list[PastMessage] = []
    for row in reversed(rows):
        if wanted is not None and len(newest_first) >= wanted:
            break
        turn = await reader.read(row)
        if (size := size + turn.size) > limits.THREAD_BYTES and wanted is None and not _summary_of(turn, for_model):
            return Past(problem=TOO_LONG)
        messages = _for_model(turn) if for_model else turn.messages
        newest_first += reversed(messages)
        overflows = {each.model: each for each in turn.compactions if isinstance(each, Overflow)} | overflows
        if wanted is None and messages and (latest := _summary_of(turn, for_model)):
            summary, wanted = latest.text, max(len(newest_first) - latest.covers, 1)
            brief = messages[:1] if latest.covers > 0 else []  # A turn's summary leaves out that turn's brief.
    wanted = min(wanted or len(newest_first), len(newest_first))
    while 0 < wanted < len(newest_first) and isinstance(newest_first[wanted - 1].turn, ToolResult):
        wanted += 1  # A result never comes without its call.
    return Past([*brief, *reversed(newest_first[:wanted])], summary, tuple(overflows.values()))


def _summary_of(turn: TurnRecord, for_model: bool) -> Summary | None:
    return next((each for each in reversed(turn.compactions) if for_model and isinstance(each, Summary)), None)


def _for_model(turn: TurnRecord) -> list[PastMessage]:
    """It ends with a reply that has no calls, since some servers insist that the roles alternate.

    A later summary counts these messages, so their number must never change.
    """
    messages, error = list[PastMessage](), turn.outcome and turn.outcome.error
    for message in turn.messages:
        if messages and isinstance(earlier := messages[-1].turn, Reply) and isinstance(message.turn, Reply):
            messages[-1] = replace(message, turn=Reply(earlier.text + message.turn.text, message.turn.tool_calls))
        else:
            messages.append(message)
    if not (messages and error):
        return messages
    if error.code in _REFUSALS:
        heard = max((at for at, each in enumerate(messages, 1) if isinstance(each.turn, Reply)), default=0)
        if not heard:
            return []
        messages[heard:] = [PastMessage(each.session, _left_out(each.turn)) for each in messages[heard:]]
    if not isinstance(messages[-1].turn, Reply):
        messages.append(PastMessage(messages[0].session, Reply(UNANSWERED.format(error.code))))
    return messages


def _left_out(turn: Turn) -> Turn:
    return replace(turn, content=LEFT_OUT, files=()) if isinstance(turn, ToolResult) else UserMessage((LEFT_OUT,))
