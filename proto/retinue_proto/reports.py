"""Requests and replies of the verbs with which an operator looks into sessions. Times are RFC 3339, in UTC."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from retinue_proto import limits
from retinue_proto.api import ApiRequest, NextEscalation, SessionRequest, TaskId
from retinue_proto.base import OutcomeStatus, Priority, Problem, RequestKind, TaskKind, TaskStatus, Usage
from retinue_proto.doubts import Doubt
from retinue_proto.tasks import Choice, Signal, TaskSpec

SessionStatus = OutcomeStatus | Literal["live", "refused"]
StatusFilter = SessionStatus | Literal["blocked", "open"]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
# `tasks` and `running` need nobody. Each of the others is a reason why a session stands still.
Awaited = Literal[
    "person", "signal", "timer", "retry", "blocked", "paused", "turn", "limit", "worker", "running", "tasks"
]


class ListRequest(ApiRequest, frozen=True):
    status: StatusFilter | None = None
    before: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_ITEMS)] = 50
    labels: Annotated[dict[str, str], msgspec.Meta(max_length=limits.LABELS)] | None = None  # It has all of these.
    name: str | None = None  # Of its root agent or mission.
    text: str | None = None  # Its input and its result have all of these words between them.
    thread: str | None = None
    since: Time | None = None  # It started at or after this, and before `until`.
    until: Time | None = None
    started_by: str | None = None
    waits_for: Awaited | None = None  # It has a live task of which `why` says so.
    under: str | None = None  # Likewise, with this `limit`.
    search: str | None = None  # It is a part of its id, or would do as `name` or as `text`.


class HistoryRequest(SessionRequest, frozen=True):
    after: str | None = None
    task: TaskId | None = None  # Only this task's events. A page may then be empty, and still have a cursor.


class TranscriptRequest(SessionRequest, frozen=True):
    token: str
    task: TaskId
    after: str | None = None


class RetryRequest(SessionRequest, frozen=True):
    new_session: str | None = None
    priority: Priority | None = None  # Without it, that of the session which is retried.


class ForkRequest(SessionRequest, frozen=True):
    at: Annotated[int, msgspec.Meta(ge=1, le=2**53)] | None = None  # Keep only the work before this task.
    redo: Annotated[str, msgspec.Meta(min_length=1, max_length=limits.NAME_BYTES)] | None = None
    input: Any = None  # Another brief, or another input for a mission.
    new_session: str | None = None


class LiveRequest(ApiRequest, frozen=True):
    after: str = ""  # The last id of the page before.


class CommitsRequest(SessionRequest, frozen=True):
    after: int = 0


class Commits(msgspec.Struct, frozen=True):
    commits: bytes  # A packed list.
    latest: int  # The seq of the session's last one so far.


class LongCallsRequest(ApiRequest, frozen=True):
    seconds: float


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
    retried_as: str | None = None
    labels: dict[str, str] = {}
    priority: Priority = "normal"
    unpriced: tuple[str, ...] = ()  # The models that it asked and that have no price. `usage.cost_usd` leaves them out.
    thread: str | None = None
    joined: str | None = None  # The session whose turn its message steered, and with whose result it ended.
    blocked: bool = False  # It has a live task that no worker's code can go on with.
    fork_of: str | None = None
    started_by: str | None = None  # A person, if the request came with a token.
    aborting: bool = False  # It has live tasks, and all of them are being aborted.
    brief: str | None = None  # The beginning of its brief's task, or of a mission's input as JSON.
    error: Problem | None = None  # With the beginning of the message.


class Origin(msgspec.Struct, frozen=True):
    """What the compiler needs of a session to start it again. No client sees this."""

    family: list[SessionSummary]  # The request's first session and all its retries, oldest first.
    # The rest is of the one that is forked, or else of the latest, from which a retry continues.
    catalog: str  # The digest of the definitions that it pinned.
    root: TaskSpec | None  # A refused request has none.
    context: bytes
    doubts: tuple[Doubt, ...]
    line: str = ""
    signals: tuple[Signal, ...] = ()  # That it left unread.


class Standing(msgspec.Struct, frozen=True):
    """How far the request that owns a session id has come. No client sees this.

    unsure: the queues are too long to have been searched in time.
    for_line: it is queued, and goes to a line before its session starts, so no command can be sent to follow it.
    """

    state: Literal["unknown", "unsure", "in_intake", "in_commands", "for_line", "started", "pruned"]
    fingerprint: bytes = b""  # Once it is in COMMANDS, and until it is pruned.
    sequence: int = 0  # In the queue that has it.
    is_closed: bool = False

    @property
    def is_queued(self) -> bool:
        return self.state in ("in_intake", "in_commands", "for_line")


class LongCall(msgspec.Struct, frozen=True):
    session: str
    task: int
    tool: str
    seconds: float  # For which its current attempt has run.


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
    limit: str | None = None  # Which one it waits under, such as "rate of the tool search".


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
    session: str | None = None  # Whose tasks those are.
    reused: bool = False  # That is an earlier session, and this one took the work over.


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
    session: str | None = None
    reused: bool = False
    passed_to: tuple[str, ...] | None = None


class BestOfScores(msgspec.Struct, frozen=True):
    task: int
    name: str
    scores: dict[int, float]
    session: str | None = None
    reused: bool = False


class ReusedWork(msgspec.Struct, frozen=True):
    """A task of the session in which the work was really done."""

    session: str
    task: int
    kind: TaskKind
    name: str
    definitions: str  # That that session pinned.
    is_whole: bool  # If not, it is a job that this session went on from, with the steps or turns that it had recorded.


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
    reused: list[ReusedWork] = []
