"""What a session's code logged or raised, on whichever worker."""

from typing import Literal

import msgspec

from retinue_proto.api import SessionRequest, TaskId

# A session keeps so many of each, so that a chatty tool cannot push a traceback out.
Channel = Literal["tracebacks", "records"]
KEPT_OF_A_SESSION = 500
KEPT_IN_ALL = 50_000
KEPT_SECONDS = 7 * 86_400
TRACEBACK_CHARACTERS = 8000


class LogRecord(msgspec.Struct, frozen=True):
    at: str
    session: str
    task: int
    attempt: int
    name: str  # Of the task.
    level: str  # As Python's logging has it, in lower case.
    logger: str
    message: str
    traceback: str | None = None

    @property
    def channel(self) -> Channel:
        return "tracebacks" if self.traceback else "records"


class LogsRequest(SessionRequest, frozen=True):
    token: str
    task: TaskId | None = None  # Only this task's records.
    after: str | None = None


class LogsPage(msgspec.Struct, frozen=True):
    records: list[LogRecord]
    cursor: str  # Pass it as `after` for what follows, now or later.
    has_more: bool
    is_live: bool  # The session may yet log more.
