"""What happened, as COMMITS records it. Every other state is a fold of these."""

from typing import Literal

from retinue_proto.base import Blob, JoinPolicy, Message, Outcome, Priority, Problem, RequestKind, Usage, Value
from retinue_proto.capacity import Limit, Waiter
from retinue_proto.commands import Letter, ReleaseCause
from retinue_proto.doubts import Doubt
from retinue_proto.lines import WhenBusy
from retinue_proto.memory import MemoryNote
from retinue_proto.models import ModelUse
from retinue_proto.tasks import Budget, Decision, Entry, Handoff, Note, Signal, TaskSpec

Closure = Literal["decided", "expired", "withdrawn"]


class _Event(Message, frozen=True, tag=True):
    pass


class SessionStarted(_Event, frozen=True):
    fingerprint: bytes
    catalog: str
    budget: Budget = Budget()
    traceparent: str | None = None
    context: bytes = b""  # A JSON object, if the request had one.
    labels: dict[str, str] = {}
    doubts: tuple[Doubt, ...] = ()
    priority: Priority = "normal"
    line: str = ""
    signals: tuple[Signal, ...] = ()
    started_by: str = ""


class SessionRefused(_Event, frozen=True):
    fingerprint: bytes
    problem: Problem
    conflicts_with: str | None = None


class SessionPaused(_Event, frozen=True):
    paused: bool
    by: str = ""


class SessionClosed(_Event, frozen=True):
    # For a retry to start with.
    doubts: tuple[Doubt, ...] = ()
    signals: tuple[Signal, ...] = ()


class SignalSent(_Event, frozen=True):
    signal: Signal
    key: str


class TurnBegan(_Event, frozen=True):
    pass


class TurnUpdated(_Event, frozen=True):
    version: int
    steers: tuple[str, ...] = ()


class TurnResumed(_Event, frozen=True):
    doubts: tuple[Doubt, ...]  # Left by the thread's earlier turns.


class TurnJoined(_Event, frozen=True):
    """The session has no turn of its own, since its message went into the session `turn`."""

    turn: str


class TurnEnded(_Event, frozen=True):
    """What the thread's next turn starts from. With no `speaker` it never took the thread over, and changes nothing."""

    speaker: str = ""
    doubts: tuple[Doubt, ...] = ()


class _TaskEvent(_Event, frozen=True):
    task: int


class TaskCreated(_TaskEvent, frozen=True):
    parent: int
    conversation: int
    spec: TaskSpec


class TaskRefused(_TaskEvent, frozen=True):
    """A spawn that ran nothing. It has an id and an outcome, but is never in the graph."""

    parent: int
    spec: TaskSpec
    problem: Problem


class TaskClaimed(_TaskEvent, frozen=True):
    claim: str
    worker: str


class StepRecorded(_TaskEvent, frozen=True):
    entries: tuple[Entry, ...] = ()
    phase: str | None = None
    checkpoint: Value | None = None
    notes: tuple[Note, ...] = ()
    memories: tuple[MemoryNote, ...] = ()
    refused: int = 0


class HandedOff(_TaskEvent, frozen=True):
    handoff: Handoff


class TaskWaiting(_TaskEvent, frozen=True):
    on: tuple[int, ...] = ()
    policy: JoinPolicy = "allSettled"
    until_first: bool = False


class TaskReleased(_TaskEvent, frozen=True):
    cause: ReleaseCause
    reason: str = ""
    is_suspect: bool = False  # Its process died, and the task may be what killed it.


class CallCleared(_TaskEvent, frozen=True):
    """A person let this tool call run, once."""

    edited_args: Value | None = None


class Spent(_TaskEvent, frozen=True):
    """What a task used. This settles the task's reservation, if it has one."""

    usage: Usage


class Reserved(_TaskEvent, frozen=True):
    usage: Usage
    model: ModelUse | None = None


class RequestPlanned(_TaskEvent, frozen=True):
    """The task's next model request needs a permit under each of these."""

    capacity: tuple[Limit, ...]
    fallback: int = 0


class RateLimited(_TaskEvent, frozen=True):
    key: str
    since: float  # When the first 429 came of those that this request has had in a row.


class PermitAsked(_TaskEvent, frozen=True):
    limit: Limit
    ticket: int


class PermitGranted(_TaskEvent, frozen=True):
    key: str


class PermitReturned(_TaskEvent, frozen=True):
    key: str


class BudgetAsked(_TaskEvent, frozen=True):
    """This request is for the budget of `job`, and whatever else runs into that budget waits for it too."""

    job: int
    limit: str
    cap: float | None = None  # The limit as it stands. Format 1 did not record it.


class BudgetDecided(_TaskEvent, frozen=True):
    job: int
    more: dict[str, float]  # By the name of the limit. Empty: no more, ever.


class AbortMarked(_TaskEvent, frozen=True):
    ends_with: Outcome | None = None  # If the task timed out: its outcome, once its abort handler has run.
    by: str = ""  # Who asked for this very task to be aborted.


class OutcomeReached(_TaskEvent, frozen=True):
    """Final. The task is `completing` until the ordinary work below it has ended."""

    outcome: Outcome


class TaskEnded(_TaskEvent, frozen=True):
    pass


class SignalTaken(_TaskEvent, frozen=True):
    """The task took the oldest unread signal that has its name."""


class RequestOpened(_TaskEvent, frozen=True):
    kind: RequestKind
    catalog: str
    path: tuple[str, ...]
    to: tuple[str, ...]
    deadline: float
    tool: str | None = None
    args: Value | None = None
    question: str | Blob | None = None
    asked_args: Value | None = None  # What the caller asked for, if a person has since changed it to `args`.
    passed_by: str | None = None
    passed_note: str | None = None


class RequestEscalated(_TaskEvent, frozen=True):
    to: tuple[str, ...]


class RequestClosed(_TaskEvent, frozen=True):
    closure: Closure
    decision: Decision | None = None
    successor: int | None = None  # The request that takes its place, if the call was passed on.


Event = (
    SessionStarted
    | SessionRefused
    | SessionPaused
    | SessionClosed
    | SignalSent
    | TurnBegan
    | TurnUpdated
    | TurnResumed
    | TurnJoined
    | TurnEnded
    | TaskCreated
    | TaskRefused
    | TaskClaimed
    | StepRecorded
    | TaskWaiting
    | TaskReleased
    | CallCleared
    | HandedOff
    | Spent
    | Reserved
    | RequestPlanned
    | RateLimited
    | PermitAsked
    | PermitGranted
    | PermitReturned
    | BudgetAsked
    | BudgetDecided
    | AbortMarked
    | OutcomeReached
    | TaskEnded
    | SignalTaken
    | RequestOpened
    | RequestEscalated
    | RequestClosed
)


class Commit(Message, frozen=True):
    """What one command changed in one session."""

    session: str
    seq: int  # Counts from 1 within the session.
    at: float  # When COMMANDS stored the command, in seconds since the epoch.
    events: list[Event]


class Queued(_Event, frozen=True):
    waiter: Waiter


class Admitted(_Event, frozen=True):
    session: str
    ticket: int


class Left(_Event, frozen=True):
    session: str
    ticket: int
    out_until: float | None = None  # A used permit of a rate goes on counting until this time.


class Lapsed(_Event, frozen=True):
    permits: int  # How many used permits of a rate have stopped counting, earliest first.


class Paced(_Event, frozen=True):
    """What has been learnt of a provider that answers 429."""

    most: float  # Requests a second.
    is_near_limit: bool = False
    refused_at: float = 0.0
    paused_until: float = 0.0
    pauses: int = 0  # In a row, with no second free of refusals between them.


class Forgotten(_Event, frozen=True):
    pass


LimitEvent = Queued | Admitted | Left | Lapsed | Paced | Forgotten


class LimitCommit(Message, frozen=True):
    """What one command changed at the home of one limit. Only the scheduler reads it."""

    key: str
    events: list[LimitEvent]


class Posted(_Event, frozen=True):
    session: str
    fingerprint: bytes
    when_busy: WhenBusy = "queue"


class TurnedAway(_Event, frozen=True):
    nonce: str


class Arrived(_Event, frozen=True):
    session: str


class Departed(_Event, frozen=True):
    sessions: tuple[str, ...]


class ThreadDeleted(_Event, frozen=True):
    nonce: str


class ThreadsExpired(_Event, frozen=True):
    closed_before: float


LineEvent = Posted | TurnedAway | Arrived | Departed | ThreadDeleted | ThreadsExpired


class LineCommit(Message, frozen=True):
    """What one command changed at the home of one line."""

    key: str
    event: LineEvent


AnyCommit = Commit | LimitCommit | LineCommit


class Append(Message, frozen=True):
    """One message of COMMITS. A partition's new owner begins with one that has no commits."""

    epoch: int
    consumed: int  # Every command of the partition up to this COMMANDS sequence is accounted for.
    commits: list[Commit] = []
    limits: list[LimitCommit] = []
    # Every letter that COMMANDS may not have yet, which a new owner sends again. None: as the append before said.
    outbox: list[Letter] | None = None
    lines: list[LineCommit] = []
