"""Requests and replies of the verbs with which an operator looks into sessions. Times are RFC 3339, in UTC."""

from typing import Annotated, Any, Literal

import msgspec

from retinue_proto import limits
from retinue_proto.api import ApiRequest, NextEscalation, SessionRequest, TaskId
from retinue_proto.base import OutcomeStatus, Problem, RequestKind, TaskKind, TaskStatus, Usage
from retinue_proto.tasks import Choice, TaskSpec

SessionStatus = OutcomeStatus | Literal["live", "refused"]
# `tasks` and `running` need nobody. Each of the others is a reason why a session stands still.
Awaited = Literal["person", "timer", "retry", "blocked", "paused", "worker", "running", "tasks"]


class ListRequest(ApiRequest, frozen=True):
    status: SessionStatus | None = None
    before: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_ITEMS)] = 50


class HistoryRequest(SessionRequest, frozen=True):
    after: str | None = None
    task: TaskId | None = None  # Only this task's events. A page may then be empty, and still have a cursor.


class TranscriptRequest(SessionRequest, frozen=True):
    token: str
    task: TaskId
    after: str | None = None


class RetryRequest(SessionRequest, frozen=True):
    new_session: str | None = None


class SessionSummary(msgspec.Struct, frozen=True):
    session: str
    kind: TaskKind | None  # Of its root task, like `name`. A refused request has none.
    name: str | None
    status: SessionStatus
    paused: bool
    started: str
    ended: str | None
    tasks: int  # Their ids run from 1 to this.
    live_tasks: int
    usage: Usage
    retry_of: str | None


class Origin(msgspec.Struct, frozen=True):
    """What the compiler needs of a session to start it again. No client sees this."""

    summary: SessionSummary
    catalog: str  # The digest of the definitions that it pinned.
    root: TaskSpec | None  # A refused request has none.


class SessionPage(msgspec.Struct, frozen=True):
    sessions: list[SessionSummary]
    cursor: str | None


class Explanation(msgspec.Struct, frozen=True):
    task: int
    parent: int | None
    kind: TaskKind
    name: str
    status: TaskStatus
    waits_for: Awaited
    reason: str
    until: str | None = None  # When a timer ends, or a request expires.
    request: str | None = None
    to: tuple[str, ...] = ()
    next_escalation: NextEscalation | None = None


class Why(msgspec.Struct, frozen=True):
    session: str
    status: SessionStatus
    paused: bool
    tasks: list[Explanation]  # Those that need somebody come first.
    omitted: int  # Live tasks beyond the page.


class Happening(msgspec.Struct, frozen=True):
    seq: int
    at: str
    task: int | None
    event: str
    detail: str


class HistoryPage(msgspec.Struct, frozen=True):
    events: list[Happening]
    cursor: str | None


class TranscriptEntry(msgspec.Struct, frozen=True):
    label: str  # `turn` for a model's conversation, or `step` and a function's name.
    value: Any
    error: Problem | None


class Transcript(msgspec.Struct, frozen=True):
    input: Any  # A brief, a mission's input or a call's arguments. Null after the first page.
    question: str | None
    entries: list[TranscriptEntry]
    cursor: str | None


class CitedRevision(msgspec.Struct, frozen=True):
    source_id: str
    revision: str
    digest: str
    tasks: list[int]


class SettledRequest(msgspec.Struct, frozen=True):
    id: str
    kind: RequestKind
    name: str
    closure: Literal["decided", "expired", "withdrawn"]
    at: str
    decision: Choice | None
    by: str | None
    edited: bool
    note: str | None


class BestOfScores(msgspec.Struct, frozen=True):
    task: int
    name: str
    scores: dict[int, float]


class Receipt(msgspec.Struct, frozen=True):
    summary: SessionSummary
    input: Any
    definitions: str | None  # The SHA-256 of the catalog that the session pinned.
    result: Any
    error: Problem | None
    evidence: list[CitedRevision]
    decisions: list[SettledRequest]
    best_of: list[BestOfScores]
    spend: dict[str, Usage]  # By agent or mission: what its own jobs and their tool calls used.
