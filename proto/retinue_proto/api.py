"""Requests, replies and broadcasts on the public subjects, all in JSON."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from retinue_proto import limits
from retinue_proto.base import (
    NO_USAGE,
    OutcomeStatus,
    Priority,
    Problem,
    RequestKind,
    Role,
    TaskKind,
    TaskStatus,
    Usage,
)
from retinue_proto.lines import WhenBusy
from retinue_proto.tasks import SESSION, Choice

TaskId = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class ApiRequest(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class DelegateRequest(ApiRequest, frozen=True):
    agent: str
    input: Any
    session: str | None = None
    context: dict[str, Any] | None = None
    labels: dict[str, str] | None = None
    priority: Priority | None = None
    thread: str | None = None
    when_busy: WhenBusy | None = None


class MissionRequest(ApiRequest, frozen=True):
    mission: str | dict[str, Any]
    input: Any = None
    session: str | None = None
    context: dict[str, Any] | None = None
    labels: dict[str, str] | None = None
    priority: Priority | None = None


class SessionRequest(ApiRequest, frozen=True):
    session: str


class AbortRequest(SessionRequest, frozen=True):
    task: TaskId = SESSION
    background: bool = True


class SendRequest(SessionRequest, frozen=True):
    name: str
    value: Any = None
    # Signals to one session with the same key count as one.
    key: Annotated[str, msgspec.Meta(min_length=1, max_length=limits.SIGNAL_KEY_CHARACTERS)] | None = None


class ResultsRequest(ApiRequest, frozen=True):
    after: str | int | None = None


class DescribeRequest(SessionRequest, frozen=True):
    ids: Annotated[list[TaskId], msgspec.Meta(max_length=limits.PAGE_ITEMS)]
    results: bool = True  # False leaves them all out.


class WatchRequest(SessionRequest, frozen=True):
    inbox: str


class TokenRequest(ApiRequest, frozen=True):
    token: str


class InboxRequest(ApiRequest, frozen=True):
    token: str
    session: str | None = None
    after: str | None = None
    order: Literal["opened", "deadline"] = "opened"  # The earliest comes first.
    search: Annotated[str, msgspec.Meta(max_length=limits.INBOX_SEARCH_CHARACTERS)] = ""  # Each word must be found.
    limit: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_ITEMS)] = limits.PAGE_ITEMS


class InboxItemRequest(ApiRequest, frozen=True):
    token: str
    id: str


class AuditRequest(ApiRequest, frozen=True):
    token: str
    session: str | None = None
    after: str | None = None
    since: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class DecideRequest(ApiRequest, frozen=True):
    id: str
    token: str
    decision: Choice
    args: dict[str, Any] | None = None
    answer: Any = None
    note: str | None = None
    # A repeat with the same key gets the recorded decision, not `already_decided`.
    key: Annotated[str, msgspec.Meta(min_length=1, max_length=128)] | None = None
    pass_on: bool = False  # The edited call does not run yet, and goes to those whom the rules give it to.


class SourceRequest(ApiRequest, frozen=True):
    source_id: str
    revision: str
    text: str
    allowed_agents: list[str] | None = None


class PutFileRequest(ApiRequest, frozen=True):
    data: str | None = None  # In base64.
    name: str = "file"
    media_type: str | None = None
    part: bool = False  # `data` is one part of a file.
    parts: Annotated[list[str], msgspec.Meta(max_length=limits.FILE_PARTS)] | None = None  # Their ids, in order.


class FileRequest(ApiRequest, frozen=True):
    file_id: str


class Acknowledgement(msgspec.Struct, frozen=True):
    seq: int


class ErrorReply(msgspec.Struct, frozen=True):
    error: Problem


class Started(msgspec.Struct, frozen=True):
    session: str


class Sent(msgspec.Struct, frozen=True):
    session: str
    name: str


class CallerRate(msgspec.Struct, frozen=True):
    requests: int
    seconds: float


class Identity(msgspec.Struct, frozen=True, omit_defaults=True):
    person: str
    role: Role = "operator"
    # Of a caller.
    agents: tuple[str, ...] = ()
    context: dict[str, Any] = {}
    rate: CallerRate | None = None


class SourceStored(msgspec.Struct, frozen=True):
    digest: str


class FileStored(msgspec.Struct, frozen=True):
    """It can stand for the file in a brief, an input or a tool's arguments."""

    name: str
    media_type: str
    file_id: str
    size: int


class FileDetails(msgspec.Struct, frozen=True):
    file_id: str
    size: int
    stored_by: list[str]  # The people who uploaded it, or whose sessions made it.


class FileContent(msgspec.Struct, frozen=True):
    file_id: str
    size: int
    data: bytes


class Result(msgspec.Struct, frozen=True):
    """How a session ended, or the status `live` if it has not."""

    session: str  # The session's id.
    status: OutcomeStatus | Literal["refused", "live"]  # `completed` if it succeeded.
    result: Any = None  # What the agent or mission returned, as JSON values.
    error: Problem | None = None  # Why it did not complete.
    usage: Usage = NO_USAGE  # What the session has spent. The default is all zeros.


class ResultsPage(msgspec.Struct, frozen=True):
    results: list[Result]
    cursor: str  # Pass it as `after` for what follows.


class TaskDetails(msgspec.Struct, frozen=True):
    """What a node leaves out. Times are RFC 3339, in UTC."""

    id: int
    parent: int | None
    kind: TaskKind
    name: str
    status: TaskStatus | OutcomeStatus | Literal["refused"]
    created: str
    started: str | None
    ended: str | None
    attempts: int
    usage: Usage
    result: Any
    result_omitted: bool  # Ask for this task alone to get a large result.
    error: Problem | None
    scores: dict[int, float] | None  # Of a best-of's candidates, by task id.
    reused: bool  # Its result was taken over from the session that this one retries.
    blocked: str | None  # Why no worker is running a task that is ready.
    step: str | None = None  # The id of the mission's node that it is for.
    warnings: tuple[str, ...] = ()  # Such as a guardrail's objections.


class Described(msgspec.Struct, frozen=True):
    tasks: list[TaskDetails]


class NextEscalation(msgspec.Struct, frozen=True):
    at: str
    to: tuple[str, ...]


class OpenRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that waits for a person."""

    id: str
    kind: RequestKind
    session: str
    task: int
    path: tuple[str, ...]
    to: tuple[str, ...]
    opened: str
    deadline: str
    tool: str | None = None
    args: Any = None
    question: str | None = None
    next_escalation: NextEscalation | None = None
    name: str | None = None  # Of the mission's step that asks for an approval.
    passed_by: str | None = None  # Who edited the call, and passed it on.


class Inbox(msgspec.Struct, frozen=True, omit_defaults=True):
    requests: list[OpenRequest]
    cursor: str | None = None  # Present if there are more: pass it as `after`.
    total: int | None = None  # On all pages. Present if this is not the only one.


class RecordedDecision(msgspec.Struct, frozen=True):
    id: str
    decision: Choice
    by: str
    at: str
    args: Any = None
    answer: Any = None
    note: str | None = None
    passed_to: tuple[str, ...] | None = None
    next_request: str | None = None  # Which those people now decide.


class ReachedLimit(msgspec.Struct, frozen=True):
    name: str  # As a grant names it.
    cap: float | None


class RequestDetails(msgspec.Struct, frozen=True):
    """A request, open or settled, with what a person needs to decide it."""

    request: OpenRequest
    status: Literal["open", "decided", "expired", "withdrawn"]
    closed: str | None
    decision: RecordedDecision | None
    reader: str  # The person whose token this is.
    may_decide: bool
    description: str | None  # Of the tool, as the session was started with it.
    parameters: dict[str, Any] | None
    asked_args: Any  # What the agent asked for, if a person had changed that before this request opened.
    passed_note: str | None
    limit: ReachedLimit | None


class RequestFacts(msgspec.Struct, frozen=True):
    """A request as it stood at one moment."""

    id: str
    kind: RequestKind
    session: str
    task: int
    path: tuple[str, ...]
    to: tuple[str, ...]
    deadline: str
    tool: str | None


class Notice(RequestFacts, frozen=True):
    """Anyone on the broker can read this, so it carries no arguments and no question."""

    event: Literal["opened", "escalated", "closed"]
    closure: Literal["decided", "expired", "withdrawn"] | None
    decision: Choice | None
    by: str | None
    url: str | None  # Of the request in the console.
    command: str | None  # That decides it, while it is open.
    passed_by: str | None = None
    passed_to: tuple[str, ...] | None = None


class AuditEntry(RequestFacts, frozen=True):
    """One thing that happened to a request. Each entry can be read alone."""

    position: str  # Pass it as `after` for what follows.
    at: str
    event: Literal["opened", "escalated", "decided", "expired", "withdrawn"]
    args: Any
    question: str | None
    decision: Choice | None = None
    by: str | None = None
    edited_args: Any = None
    grant: Any = None
    answer: Any = None
    note: str | None = None
    passed_by: str | None = None  # Who passed the call on to this request.
    passed_to: tuple[str, ...] | None = None  # Whom this decision passed it on to.


class AuditPage(msgspec.Struct, frozen=True):
    entries: list[AuditEntry]
    cursor: str | None  # Present if there may be more: pass it as `after`.
