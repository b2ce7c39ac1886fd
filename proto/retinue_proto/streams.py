"""What is said in a session as it happens: on `text.<session>`, from `session.text`, and by `Client.stream`."""

from typing import Any, Literal

import msgspec

from retinue_proto.api import Result, SessionRequest
from retinue_proto.base import OutcomeStatus, TaskKind


class StreamEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """One event of a session's stream. Only `Client.stream` gives the type `result`."""

    session: str  # The session's id.
    task: int  # The task that the event comes from. The root agent is task 1.
    attempt: int  # The task's attempt, or 0 if the event was read from the record.
    type: Literal["text", "reset", "tool_call", "tool_result", "progress", "result"]  # Which other fields are set.
    text: str = ""  # For `text`: more of the reply.
    reply: int = 0  # For `text` and `reset`: which of the task's replies this is, from 1.
    offset: int = 0  # For `text`: how many characters of the reply came before.
    call: int = 0  # For `tool_call` and `tool_result`: the id of the task that was called.
    name: str = ""  # For `tool_call`, `tool_result` and `progress`: the name of the tool or agent.
    status: OutcomeStatus | None = None  # For `tool_result`: how the call ended.
    value: Any = None  # For `progress`: what the tool reported.
    result: Result | None = None  # For `result`: the session's result.


class TextRequest(SessionRequest, frozen=True):
    after: str | None = None


class TextPage(msgspec.Struct, frozen=True):
    events: list[StreamEvent]  # Each `text` is one whole reply.
    cursor: str  # Pass it as `after` for what follows.
    has_more: bool


_CALLS: frozenset[TaskKind] = frozenset({"tool", "agent", "best_of", "colleague", "question", "signal"})


def is_call(kind: TaskKind, number: int | None) -> bool:
    """Whether a stream tells of such a task. `number` is its spec's `call`."""
    return number is not None and kind in _CALLS
