"""What services ask of the scheduler through COMMANDS, and what it answers. Any command may come twice."""

from typing import Literal

import msgspec

from retinue_proto.base import Message, Outcome, Priority, Problem, Usage, Value
from retinue_proto.capacity import Refusal, Waiter
from retinue_proto.doubts import Doubt
from retinue_proto.lines import WhenBusy
from retinue_proto.memory import MemoryNote
from retinue_proto.tasks import SESSION, Budget, Decision, Entry, Handoff, Note, Reservation, Signal, TaskSpec, Wait


class _Command(Message, frozen=True, tag=True):
    session: str


class Start(_Command, frozen=True):
    """Begin a session, from a request that the compiler has checked."""

    fingerprint: bytes  # Of the request, to tell a repeat from a conflict.
    catalog: str
    root: TaskSpec
    budget: Budget = Budget()
    traceparent: str | None = None
    context: bytes = b""  # A JSON object, if the request had one.
    labels: dict[str, str] = {}
    doubts: tuple[Doubt, ...] = ()  # In a retry: the doubts that the earlier session left.
    priority: Priority = "normal"
    line: str = ""  # The key of the line in which it waits its turn. It is then sent only after its Post.
    signals: tuple[Signal, ...] = ()  # In a retry: the signals that the earlier session left unread.
    started_by: str = ""  # A person, if the request came with a token.

    @property
    def refusal_fingerprint(self) -> bytes:
        """Differs from `fingerprint`, so that a line never takes a refused session for one that will run."""
        return self.fingerprint[::-1]

    def refusal(self, problem: Problem) -> "Refuse":
        return Refuse(self.session, self.refusal_fingerprint, problem)


class Refuse(_Command, frozen=True):
    """Record a request's refusal as its session's result."""

    fingerprint: bytes
    problem: Problem
    # Another session whose subscribers should hear of this, if it has ended.
    conflicts_with: str | None = None


class Claim(_Command, frozen=True):
    """A worker asks for one attempt at a task. The verdict carries a Grant."""

    task: int
    attempt: int
    claim: str
    worker: str


class Relay(Message, frozen=True, array_like=True):
    """A claim that rides on a step, for the task that the step makes ready. That task is then never offered.

    With a wait, it is for the one child awaited. With an outcome, it is for the parent that waits for nothing else.
    """

    claim: str
    worker: str


class Step(_Command, frozen=True):
    """Everything that a task did since its last step. It is recorded whole or not at all."""

    task: int
    attempt: int
    number: int
    entries: tuple[Entry, ...] = ()
    spawns: tuple[TaskSpec, ...] = ()
    phase: str | None = None
    checkpoint: Value | None = None
    notes: tuple[Note, ...] = ()  # For the session's board.
    memories: tuple[MemoryNote, ...] = ()
    handoff: Handoff | None = None
    spent: Usage | None = None  # Settles the task's reservation.
    reserve: Reservation | None = None
    # With neither of these, the attempt goes on.
    wait: Wait | None = None
    outcome: Outcome | None = None
    # How many refused steps this attempt has given up. It tells a repeat from another step with the same number.
    refused: int = 0
    aborts: tuple[int, ...] = ()  # Its own children that are to be aborted.
    relay: Relay | None = None
    # Set until the attempt hears that its claim holds, since the same attempt number may have gone to another claim.
    claim: str = ""
    refusal: Refusal | None = None  # The 429 that answered the model call which `spent` settles.
    # Only in the first step of a thread's turn, which takes the thread over: the doubts that earlier turns left.
    resumes: tuple[Doubt, ...] | None = None


# yielded: stopped where it is safe to run again. silent: nobody knows how far it got.
# blocked: this code cannot go on with it.
ReleaseCause = Literal["yielded", "silent", "blocked"]
# Whose code caused a silence. unknown: its process died, and the task may be what killed it.
# lapse: its worker was not heard from, which is far more often the network or a busy machine than a death.
Blame = Literal["task", "unknown", "lapse", "other"]


class Release(_Command, frozen=True):
    """End an attempt that has neither finished its task nor begun a wait."""

    task: int
    attempt: int
    cause: ReleaseCause
    reason: str = ""
    claim: str = ""  # As in a Step.
    blame: Blame = "task"


class Abort(_Command, frozen=True):
    task: int = SESSION
    background: bool = True
    by: str = ""


class Pause(_Command, frozen=True):
    paused: bool
    by: str = ""


class Orphan(_Command, frozen=True):
    """No live worker has the code for this task's abort handler."""

    task: int


class Decide(_Command, frozen=True):
    """A person's decision on the inbox request that `task` is."""

    task: int
    decision: Decision


class Tick(_Command, frozen=True):
    """A task's time has come. It queues like any command, so a backlog is drained before it."""

    task: int


class Send(_Command, frozen=True):
    """Give a session a signal. Signals with the same `key` count as one."""

    signal: Signal
    key: str
    is_promised: bool = False  # Its sender has been told that it is stored, so no limit may turn it away.


class Post(_Command, frozen=True):
    """Give a request its place in the line whose key is `session`."""

    start: Start
    when_busy: WhenBusy
    nonce: str  # The same in each copy, so that none is let in after another was refused.
    records_refusal: bool = False  # Nobody waits for the verdict, so a refusal must be the session's result.
    is_tentative: bool = False  # Its sender tries again if it is refused, so that is not remembered.


class DeleteThread(_Command, frozen=True):
    nonce: str
    is_tentative: bool = False


class ExpireThreads(_Command, frozen=True):
    """Part of a prune. It goes through the log so that every projection takes the same threads, at the same place."""

    closed_before: float


# Partitions send the commands below to each other. In Acquire, GiveBack and SlowDown, `session` is a limit's key.
# In Arrive and Depart it is a line's key.


class Acquire(_Command, frozen=True):
    """Ask a limit's home for a permit."""

    waiter: Waiter


class GiveBack(_Command, frozen=True):
    """Return a permit, or give up a place in the queue for one."""

    holder: str
    ticket: int
    was_used: bool = False


class SlowDown(_Command, frozen=True):
    """Tell the home of a provider's pace that the provider has answered 429."""

    until: float | None  # By the provider's Retry-After.
    was_paced: bool  # The request that was refused had a permit of this key.


class Arrive(_Command, frozen=True):
    """A session that was posted has started."""

    turn: str


class Depart(_Command, frozen=True):
    """A session leaves its line: its root task has ended, or its id turned out to be another request's."""

    turn: str
    joined: tuple[str, ...] = ()  # The sessions whose messages it took in, and which end with its `outcome`.
    outcome: Outcome | None = None


class Proceed(_Command, frozen=True):
    """It is this session's turn. A Proceed replaces any with a lower `version`."""

    version: int
    steers: tuple[str, ...] = ()  # The sessions whose messages may join it, in order.
    is_interrupted: bool = False


class Conclude(_Command, frozen=True):
    """End a session whose message joined another's turn, with that turn's outcome."""

    turn: str  # The session whose turn it joined.
    outcome: Outcome


class Permit(_Command, frozen=True):
    """A limit's home grants what an Acquire asked for."""

    task: int
    key: str
    ticket: int


LineRequest = Post | DeleteThread | ExpireThreads
Letter = Acquire | GiveBack | SlowDown | Permit | Start | Refuse | Arrive | Depart | Proceed | Conclude
Command = Claim | Step | Release | Abort | Pause | Orphan | Decide | Tick | Send | LineRequest | Letter


class Ticketed(Message, frozen=True, array_like=True):
    ticket: int  # 0 asks for no verdict.
    command: Command


class BatchHead(Message, frozen=True):
    reply_to: str | None  # None: nobody waits for these commands, or for what follows from them.


class CommandBatch(BatchHead, frozen=True):
    commands: list[Ticketed]
    is_witness: bool = False  # Its sender can see for itself when the commit is stored: see `bus.verdicts`.


class Grant(Message, frozen=True):
    """All that a worker needs to run an attempt, but for the transcript."""

    spec: TaskSpec
    catalog: str
    path: tuple[str, ...]  # The agents from the root down.
    phase: str
    created: float
    steps: int = 0
    checkpoint: Value | None = None
    aborting: bool = False  # Run the abort handler.
    parent_agent: str = ""  # Who speaks for the job above this task's job.
    # Those outcomes of the wait just ended that the scheduler had at hand. The projection has them all.
    outcomes: dict[int, Outcome] = {}
    awaited: tuple[int, ...] = ()
    until_first: bool = False  # If so, `awaited` has those that ended first, in the order of their ends.
    context: bytes = b""  # A JSON object, if the request had one.
    labels: dict[str, str] = {}
    fallback: int = 0  # If it waited for a permit: the `fallback` of the reservation that waited.
    thread: str = ""  # If the session is a turn of a thread.
    agents_above: int = 0  # How many agents at the start of `path` belong to jobs above this task's job.
    mission: str = ""  # The name of the session's root task, if that is a mission.
    lost_request: bool = False  # An earlier attempt ended during a model request, whose text it may have streamed.
    started_by: str = ""


class Verdict(msgspec.Struct, omit_defaults=True):
    """The scheduler's answer to one command, sent once whatever it changed is committed.

    stale: the sender does not hold that attempt, and must start nothing more for it.
    aborting: the step's entries were recorded, but it may start nothing more.
    """

    status: Literal["ok", "stale", "aborting", "refused"] = "ok"
    problem: Problem | None = None
    grant: Grant | None = None
    first_child: int = 0  # A step's spawns get consecutive ids from this one.
    refusals: dict[int, Problem] = {}  # Why background spawns were refused. Their caller waits for no outcome.
    output_tokens: int = 0  # What a reservation was granted, which may be less than it asked for.
    paused: bool = False  # The holder should hand the task back before it starts anything more.
    ticket: int = 0
    seq: int = 0  # The session's latest commit.
    relayed: int = 0  # The task that the step's relay holds. A child comes with its `grant`.
    is_queued: bool = False  # The step is recorded, but its reservation waits for a permit, and the attempt is over.
    refused_for: float = 0.0  # Seconds since the first of the 429s that the task's request has had in a row.
    steers: tuple[str, ...] = ()  # With the refusal `steered`: the sessions whose messages must be read first.
