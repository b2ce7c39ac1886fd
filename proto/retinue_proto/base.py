"""The small types that every other message is made of."""

import operator
from typing import Literal

import msgspec

TaskStatus = Literal["pending", "running", "waiting", "completing"]
OutcomeStatus = Literal["completed", "failed", "aborted", "faulted", "orphaned"]
Role = Literal["operator", "approver", "caller"]
Priority = Literal["low", "normal", "high"]
JoinPolicy = Literal["allSettled", "failFast"]
RequestKind = Literal["approval", "question", "unknown_outcome", "budget"]
# How far a tool call got that did not complete. not_done: its function was never entered, or raised NotDone.
# unknown: it was cut off, or it returned something that could not be recorded.
CallEnd = Literal["not_done", "raised", "unknown"]
TaskKind = Literal["mission", "agent", "tool", "best_of", "guardrail", "colleague", "timer", "signal"] | RequestKind


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message between services. A default is not stored, so changing one changes the format."""


class Problem(Message, frozen=True):
    """Why something was refused or failed. Callers match on `code`, which leaves the wording free to improve."""

    code: str
    message: str


class RetinueError(Exception):
    """A refusal or failure, with a stable `code` and a `message` that says what to do about it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code  # What went wrong, as a name to match on. The page of errors lists them.
        self.message = message  # For people to read. Its wording may change.

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def problem(self) -> Problem:
        """The code and the message as one value, like a result's `error`."""
        return Problem(self.code, self.message)


class Blob(Message, frozen=True):
    """Bytes in the Object Store, named by their SHA-256."""

    digest: str
    size: int


# A user's value as JSON, inline or stored. The scheduler passes values on and never reads them.
Value = bytes | Blob
NULL = b"null"


def size_of(value: Value) -> int:
    return len(value) if isinstance(value, bytes) else value.size


class Outcome(Message, frozen=True):
    status: OutcomeStatus
    result: Value = NULL
    error: Problem | None = None
    edited_args: Value | None = None  # What a tool call ran with, if a person changed it.
    scores: dict[int, float] | None = None  # Of a best-of's candidates, by task id.
    warnings: tuple[str, ...] = ()
    call_end: CallEnd | None = None
    shown: Value | None = None  # What a model gets in place of `result`.


def failure(code: str, message: str, status: OutcomeStatus = "failed") -> Outcome:
    return Outcome(status, error=Problem(code, message))


ABORTED = failure("aborted", "The task was aborted.", "aborted")


class Usage(msgspec.Struct, frozen=True):
    """What a task and everything below it has spent."""

    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cost_usd: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, _fields(self), _fields(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, _fields(self), _fields(other)))


_fields = msgspec.structs.astuple
NO_USAGE = Usage()
