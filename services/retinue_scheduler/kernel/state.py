"""What the scheduler keeps in memory for one partition. Only `apply` changes what it says.

Snapshots leave out the fields that have their default, so changing a default changes the format.
"""

from collections.abc import Iterator

import msgspec

from retinue_proto.base import NO_USAGE, JoinPolicy, Outcome, OutcomeStatus, Priority, Problem, TaskStatus, Usage, Value
from retinue_proto.capacity import Limit
from retinue_proto.doubts import BEFORE_CALL, Doubt
from retinue_proto.tasks import SESSION, Delegation, TaskSpec
from retinue_scheduler.kernel.limiters import Limiter
from retinue_scheduler.kernel.lines import Line
from retinue_scheduler.kernel.used_ids import UsedIds

TIMEOUT = "timeout"  # Among a job's caps, in seconds.
PACKED_TASKS = 128  # A larger session is never packed, so that a change to it does not cost its whole size.


def earlier(first: float | None, second: float | None) -> float | None:
    return second if first is None else first if second is None else min(first, second)


class Holder(msgspec.Struct, frozen=True, gc=False):
    claim: str
    worker: str
    handling_abort: bool


class Ticket(msgspec.Struct, frozen=True, gc=False):
    """A permit that a task has, or has asked for."""

    ticket: int
    is_granted: bool = False


class RateLimit(msgspec.Struct, frozen=True, gc=False):
    """The 429s that one request has had in a row."""

    key: str
    since: float
    seconds: float


class Task(msgspec.Struct, omit_defaults=True):
    id: int
    parent: int
    conversation: int
    spec: TaskSpec
    job: int  # The nearest agent at or above it, or SESSION.
    created: float
    phase: str
    status: TaskStatus = "pending"
    outcome: Outcome | None = None  # Set while completing.
    abort_requested: bool = False
    below: set[int] = set()  # Live children, but for background ones.

    on: tuple[int, ...] = ()
    policy: JoinPolicy = "allSettled"
    until_first: bool = False
    awaited: int = 0  # How many of `on` are live.
    failures: int = 0  # How many of `on` ended without completing.
    waiters: dict[int, None] = {}  # An ordered set.

    attempt: int = 0
    holder: Holder | None = None
    silences: int = 0
    deaths: int = 0  # Those of the silences in which its process died.
    blocked: bool = False
    steps: int = 0
    first_child: int = 0  # Of the latest step, so that a repeat gets the same verdict.
    refusals: dict[int, Problem] | None = None  # Likewise.
    refused_steps: int = 0  # How many refusals the worker knew of when it sent the latest step.
    checkpoint: Value | None = None
    reserved: Usage | None = None
    lost_request: bool = False  # It was taken from its worker during its latest model request.

    # A tool call that is gated, or was cut off, cannot be claimed until a person clears it.
    needs_clearance: bool = False
    edited_args: Value | None = None
    asked_args: Value | None = None  # What `edited_args` replaced.

    wakes_at: float | None = None  # A timer's end, or a request's next rung or deadline.
    times_out_at: float | None = None  # By a task's own `timeout`. A job's limit is in JobState.
    ends_with: Outcome | None = None  # It timed out, and has this outcome once its abort handler has run.
    rungs_climbed: int = 0
    budget_of: tuple[int, str] | None = None  # The job and the limit that a `budget` request is for.

    capacity: tuple[Limit, ...] = ()
    request_capacity: tuple[Limit, ...] = ()  # Of the model request that it has reserved, or is about to.
    fallback: int = 0  # Of that request.
    permits: dict[str, Ticket] = {}  # By key.
    rate_limited: RateLimit | None = None

    @property
    def is_background(self) -> bool:
        return self.spec.placement == "background"

    @property
    def has_abort_handler(self) -> bool:
        """A task that never started has nothing to undo."""
        return self.spec.abort_handler and self.attempt > 0

    def is_held_by(self, claim: str) -> bool:
        return self.holder is not None and self.holder.claim == claim

    def would_delegate(self, spec: TaskSpec) -> bool:
        """Whether that child counts against the job's delegation limits. A best-of was admitted as one child."""
        return spec.kind in ("agent", "best_of") and self.spec.kind != "best_of" and self.job != SESSION

    @property
    def may_be_in_call(self) -> bool:
        """Whether a worker, alive or not, may have entered its function with no result recorded."""
        return self.phase not in BEFORE_CALL and (self.holder is not None or self.silences > 0)

    @property
    def was_cut_off(self) -> bool:
        return self.spec.once and self.silences > 0 and self.may_be_in_call

    @property
    def has_started_job(self) -> bool:
        """A job keeps its own permits from its first attempt to its end. A tool call needs them for each attempt."""
        return self.attempt > 0 and self.spec.kind != "tool"

    def has_permit(self, limit: Limit) -> bool:
        return (permit := self.permits.get(limit.key)) is not None and permit.is_granted

    @property
    def is_ready(self) -> bool:
        """Whether a worker may claim it."""
        if not (self.capacity or self.request_capacity) or self.abort_requested:
            return self.is_runnable
        needed = self.request_capacity if self.has_started_job else self.capacity + self.request_capacity
        return self.is_runnable and all(map(self.has_permit, needed))

    @property
    def is_runnable(self) -> bool:
        """Whether it is ready, apart from any permits that it lacks."""
        if self.holder or self.outcome or not self.spec.route:
            return False
        if self.abort_requested:
            return self.has_abort_handler and not self.below
        return not self.awaited and not self.needs_clearance


class JobState(msgspec.Struct, omit_defaults=True):
    """The limits of an agent, or of the session. It outlives its task, since background work still counts."""

    id: int
    parent: int | None
    path: tuple[str, ...]  # The agents from the root down, hand-offs included.
    delegation: Delegation | None  # None for the session, which a mission delegates from.
    depth_left: int
    caps: dict[str, float]  # By the name of the limit, with what people have granted.
    asks_for_more: bool
    deadline: float | None = None  # The earliest `times_out_at` above, which background work takes with it.
    time_up_at: float | None = None  # By the limit `timeout`.
    handoffs_left: int = 0
    children: int = 0
    live_children: dict[str, dict[int, None]] = {}  # Jobs only, in order, by each name that they have had.
    questions: int = 0
    own_requests: int = 0
    # With the reservations of requests that were cut off, since nobody knows what those used.
    spent: Usage = NO_USAGE
    reserved: Usage = NO_USAGE
    budget_request: int | None = None  # For any limit but `timeout`.

    @property
    def name(self) -> str:
        return " > ".join(self.path) or "The session"


class Ended(msgspec.Struct, frozen=True, gc=False):
    parent: int
    status: OutcomeStatus
    outcome: Outcome | None  # Kept only if it is small.
    order: int = 0  # How many tasks of the session had ended before it.


class Turn(msgspec.Struct, omit_defaults=True):
    """A session's standing in its line."""

    line: str
    version: int = 0  # Of the latest word from the line's home. 0 until its turn has come.
    steers: tuple[str, ...] = ()  # The sessions whose messages may join it.
    joined: tuple[str, ...] = ()
    has_resumed: bool = False


class Session(msgspec.Struct, omit_defaults=True):
    id: str
    catalog: str = ""
    seq: int = 0
    next_id: int = 1
    tasks: dict[int, Task] = {}
    background_below: dict[int, set[int]] = {}  # Live background tasks, under each of their ancestors.
    ended: dict[int, Ended] = {}
    jobs: dict[int, JobState] = {}
    notes: int = 0
    is_paused: bool = False
    overdue: dict[int, int | None] = {}  # Jobs that asked for more time and have none, with the request if it is open.
    context: bytes = b""  # A JSON object, if the request had one.
    labels: dict[str, str] = {}
    priority: Priority = "normal"
    doubts: dict[bytes, list[Doubt]] = {}  # Under each of their keys, oldest first.
    cut_off: dict[int, Doubt] = {}  # By the live task.
    tickets: int = 0  # How many permits it has asked for.
    mission: str = ""  # The name of its root task, if that is a mission.
    turn: Turn | None = None
    # By name, oldest first. No name has both.
    signals: dict[str, list[Value]] = {}
    listeners: dict[str, dict[int, None]] = {}
    started_by: str = ""

    @property
    def awaits_turn(self) -> bool:
        return self.turn is not None and not self.turn.version

    @property
    def is_idle(self) -> bool:
        """Whether its only effects are timers."""
        return self.awaits_turn or not any(task.holder or task.is_ready for task in self.tasks.values())

    def own_limits(self, capacity: tuple[Limit, ...]) -> tuple[Limit, ...]:
        """Those for this session's value of each label. Sessions that lack the label share one."""
        return tuple(
            msgspec.structs.replace(limit, of=f"{limit.of} for {limit.per} {self.labels.get(limit.per, '')!r}", per="")
            if limit.per
            else limit
            for limit in capacity
        )

    def holds_back(self, task: Task) -> bool:
        """Neither a pause nor a lack of time holds up an abort."""
        if task.abort_requested:
            return False
        if self.is_paused or (self.turn and self.awaits_turn):
            return True
        return bool(self.overdue) and any(job.id in self.overdue for job in self.lineage(task.job))

    def clocks_of(self, task: Task) -> list[tuple[JobState, float]]:
        """The jobs whose `timeout` this task must watch, because nothing above it in that job would stop it."""
        is_top = task.parent == SESSION or task.is_background
        if not is_top and task.job != task.id:
            return []
        if task.abort_requested or self.awaits_turn or (task.outcome and task.outcome.status != "completed"):
            return []
        jobs = self.lineage(task.job) if is_top else (self.jobs[task.id],)
        return [(job, job.time_up_at) for job in jobs if job.time_up_at is not None and not self.overdue.get(job.id)]

    def waits_only_for_time(self, task: Task) -> bool:
        """Whether it has its outcome, and nothing is live below it but requests for more time."""
        return task.outcome is not None and task.below <= set(self.overdue.values())

    def due(self, task: Task) -> float | None:
        due = earlier(task.wakes_at, task.times_out_at)
        for _, time_up_at in self.clocks_of(task):
            due = earlier(due, time_up_at)
        return due

    def lineage(self, job: int) -> Iterator[JobState]:
        """A job and every job that covers it, the session last."""
        at: int | None = job
        while at is not None:
            yield self.jobs[at]
            at = self.jobs[at].parent

    def job_above(self, job: JobState) -> JobState:
        return self.jobs[job.parent or SESSION]

    def parent_of(self, task: int) -> int:
        return (self.tasks.get(task) or self.ended[task]).parent

    def ancestors(self, task: int) -> Iterator[int]:
        """From its parent up to SESSION, those that have ended included."""
        while task != SESSION:
            task = self.parent_of(task)
            yield task


_encode = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[msgspec.Raw, Session]).decode
_unpack_timers = msgspec.msgpack.Decoder(tuple[dict[int, float], msgspec.Raw]).decode


class State(msgspec.Struct):
    """A live session is in `sessions` or in `packed`, and which of the two makes no difference to any decision."""

    sessions: dict[str, Session] = {}
    packed: dict[str, bytes] = {}  # Idle ones, in a fifth of the memory: when each task is due, then the session.
    used_ids: UsedIds = msgspec.field(default_factory=UsedIds)
    limiters: dict[str, Limiter] = {}  # By key: the shared limits whose home this partition is, while they are in use.
    lines: dict[str, Line] = {}  # Likewise.

    def find(self, id: str) -> Session | None:
        session = self.sessions.get(id)
        if session is None and (packed := self.packed.pop(id, None)):
            session = self.sessions[id] = _unpack(packed)[1]
        return session

    def pack_idle_sessions(self) -> None:
        for session in [each for each in self.sessions.values() if each.next_id <= PACKED_TASKS and each.is_idle]:
            timers = {task.id: due for task in session.tasks.values() if (due := session.due(task)) is not None}
            self.packed[session.id] = bytes(memoryview(_encode((timers, session))))  # Without the spare room.
            del self.sessions[session.id]

    def packed_timers(self) -> Iterator[tuple[str, int, float]]:
        for session, packed in self.packed.items():
            yield from ((session, task, due) for task, due in _unpack_timers(packed)[0].items())
