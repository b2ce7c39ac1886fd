"""Read a turn's messages from its session's record.

A job that was stopped recorded neither the results of its last calls nor an answer, and a Python agent records no
messages at all. What is missing follows from the brief, the calls' tasks and the outcome, so nothing is stored twice.
"""

from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from retinue_core.bus.blobs import BlobStore
from retinue_core.catalog.briefs import stored_brief
from retinue_core.formats.delimiters import clipped
from retinue_core.formats.messages import brief_parts, result_text
from retinue_projection.history import History
from retinue_projection.records import TaskRecord
from retinue_projection.threads import TurnRow
from retinue_proto import limits
from retinue_proto.base import Outcome
from retinue_proto.conversation import COMPACTION, TURN, Compaction, Reply, ToolResult, ToolUse, Turn, UserMessage
from retinue_proto.tasks import ROOT_TASK
from retinue_proto.work import PastMessage

CACHE_BYTES = 32 * limits.MIB
MESSAGE_BYTES = 300  # Beside its text.
NOT_RUN = "aborted: The turn ended before this call was made."
_TURNED_AWAY = ("conflict", "oversized")  # By `check_next_turn`.

_turn = msgspec.json.Decoder(Turn).decode
_compaction = msgspec.json.Decoder(Compaction).decode


class TurnRecord(NamedTuple):
    messages: list[PastMessage]
    compactions: list[Compaction]
    outcome: Outcome | None  # With no result.
    size: int


def shown(rows: list[TurnRow], retried: str | None = None) -> list[TurnRow]:
    """Leave out each turn that the next one retries, since the retry has all that is worth keeping of it.

    `retried` is the session that the turn after the last of `rows` retries, if any.
    """
    successors = [*(row.retry_of for row in rows[1:]), retried]
    return [row for row, retry_of in zip(rows, successors, strict=False) if row.session != retry_of]


class TurnReader:
    def __init__(self, history: History, blobs: BlobStore) -> None:
        self._history, self._blobs = history, blobs
        self._ended: LRUCache[int, TurnRecord] = LRUCache(CACHE_BYTES, lambda turn: min(turn.size, CACHE_BYTES))

    async def read(self, row: TurnRow) -> TurnRecord:
        if (turn := self._ended.get(row.position)) is None:
            turn = await self._read(row)
            if row.ended:
                self._ended[row.position] = turn
        return turn

    async def _read(self, row: TurnRow) -> TurnRecord:
        session, read = row.session, self._blobs.read
        ending = await self._history.ending(session) if row.ended else None
        outcome = ending.outcome if ending else None
        entries = [entry for step in await self._history.steps(session, ROOT_TASK) for entry in step.entries]
        turns: list[Turn] = [_turn(await read(entry.value)) for entry in entries if entry.signature == TURN]
        compactions = [_compaction(await read(entry.value)) for entry in entries if entry.signature == COMPACTION]
        messages = [PastMessage(getattr(turn, "session", "") or session, turn) for turn in turns]
        is_turned_away = outcome and outcome.error and outcome.error.code in _TURNED_AWAY and not row.speaker
        if not turns and not is_turned_away and (root := await self._history.root(session)):
            brief = UserMessage(brief_parts(stored_brief(await read(root.input))))
            messages.append(PastMessage(session, brief, is_unchecked=True))
        if outcome and turns and isinstance(latest := turns[-1], Reply) and latest.tool_calls:
            first = sum(len(turn.tool_calls) for turn in turns[:-1] if isinstance(turn, Reply))
            children = await self._history.children(session, ROOT_TASK)
            for number, call in enumerate(latest.tool_calls, first):
                result = await self._result(call, _task_of(call, number, children))
                messages.append(PastMessage(session, result, is_unchecked=True))
        if outcome and not outcome.error and messages and not isinstance(messages[-1].turn, Reply):
            messages.append(PastMessage(session, Reply(result_text(await read(outcome.result)))))
        size = len(msgspec.msgpack.encode(messages)) + MESSAGE_BYTES * (len(messages) + 1)
        return TurnRecord(messages, compactions, outcome and Outcome(outcome.status, error=outcome.error), size)

    async def _result(self, call: ToolUse, task: TaskRecord | None) -> ToolResult:
        if task is None or (outcome := task.outcome) is None:
            return ToolResult(call.id, call.name, NOT_RUN, is_error=True)
        if outcome.error:
            text = f"{outcome.error.code}: {outcome.error.message}"
        else:
            text = result_text(await self._blobs.read(outcome.shown or outcome.result))
        if outcome.edited_args is not None:
            text = (
                f"A person changed the arguments to {(await self._blobs.read(outcome.edited_args)).decode()}.\n{text}"
            )
        return ToolResult(call.id, call.name, clipped(text, f"Task {task.id}"), is_error=outcome.error is not None)


def _task_of(call: ToolUse, number: int, children: list[TaskRecord]) -> TaskRecord | None:
    """The model loop numbers its calls. An engine that replays has the call's id in the task's signature.

    A tool that asked for an approval has a second task, and that one counts.
    """
    named = f"tool {call.name} {call.id} #"
    for child in reversed(children):
        if child.signature.startswith(named) or (child.call == number and child.signature.startswith(f"{number} ")):
            return child
    return None
