"""What is said in a session as it happens: on `text.<session>`, from `session.text`, and by `Client.stream`."""

from typing import Any, Literal

import msgspec

from retinue_proto.api import Result, SessionRequest
from retinue_proto.base import OutcomeStatus, TaskKind


class StreamEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only `Client.stream` gives the type `result`."""

    session: str
    task: int
    attempt: int  # 0 for what was read from the record.
    type: Literal["text", "reset", "tool_call", "tool_result", "progress", "result"]
    text: str = ""
    # Of `text` and `reset`: which of the task's replies it is, from 1, and how many characters of it came before.
    reply: int = 0
    offset: int = 0
    # Of a call, its result or its progress.
    call: int = 0  # Its task.
    name: str = ""
    status: OutcomeStatus | None = None
    value: Any = None
    result: Result | None = None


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
