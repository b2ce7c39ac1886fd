"""What a task is made from, and what it leaves behind."""

import hashlib
from typing import Literal

import msgspec

from retinue_proto import limits
from retinue_proto.base import NULL, Blob, JoinPolicy, Message, Outcome, Problem, TaskKind, Value
from retinue_proto.capacity import Limit
from retinue_proto.models import ModelUse

ROOT_TASK = 1
# The parent and the conversation of a session's root task. Any other conversation has its owner's id.
SESSION = 0
# The signature of a root task whose mission came with its request, and so is in no deployed catalog.
OWN_MISSION = "own mission"
# A timer before another try is named with this, and then the code of the failure.
RETRY_TIMER = "retry after"

Choice = Literal["approve", "reject", "answer", "done", "retry", "fail"]
CHOICES: dict[str, tuple[Choice, ...]] = {
    "approval": ("approve", "reject"),
    "question": ("answer", "reject"),
    "unknown_outcome": ("done", "retry", "fail"),
    "budget": ("approve", "reject"),
}


class Escalation(Message, frozen=True):
    at: float  # Seconds from the opening.
    to: tuple[str, ...]


class ApprovalPolicy(Message, frozen=True):
    """Who decides a request and by when. None leaves a field to the next in precedence."""

    to: tuple[str, ...] = ()
    deadline: float | None = None
    escalation: tuple[Escalation, ...] | None = None  # Empty: switched off.

    @property
    def seconds(self) -> float:
        return limits.DEFAULT_DEADLINE if self.deadline is None else self.deadline

    @property
    def ladder(self) -> tuple[Escalation, ...]:
        """The steps that come before the deadline."""
        return tuple(step for step in self.escalation or () if step.at < self.seconds)


class Budget(Message, frozen=True):
    max_requests: int | None = None
    max_tool_calls: int | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    max_total_tokens: int | None = None
    max_cost_usd: float | None = None
    timeout: float | None = None
    on_exceed: Literal["stop", "ask"] = "stop"


class Delegation(Message, frozen=True):
    allow: tuple[str, ...] = ()
    max_depth: int = 1
    max_children: int | None = None
    max_parallel: int | None = None


class Citation(Message, frozen=True):
    """One revision of a source, pinned. With no `revision`, it is a text that the runtime made for a judge."""

    source_id: str
    revision: str
    text: Blob


class Cut(Message, frozen=True):
    """What a fork does not keep of a session."""

    at: int = 0  # This task, and whatever the tasks above it began later.
    redo: tuple[str, ...] = ()  # The work of these agents, tools and steps, and what their callers made of it.
    has_new_input: bool = False  # If so, what the root task itself recorded is not kept.


class Prior(Message, frozen=True):
    """The task whose finished work may be taken over: of an earlier session, or a node's earlier attempt."""

    session: str
    task: int
    cut: Cut | None = None  # Set in a fork, even one that keeps everything, and never otherwise.


class TaskSpec(Message, frozen=True):
    """Everything that is fixed when a task is created. Most fields apply only to some kinds."""

    kind: TaskKind
    name: str
    # Which workers can run it. Timers, signals and requests have no route: the kernel runs them.
    route: str = ""
    phase: str = "start"
    input: Value = NULL
    # Owned by the parent task, or by the parent's conversation as ordinary or as background work.
    placement: Literal["task", "conversation", "background"] = "task"
    abort_handler: bool = False
    # Which of its parent's calls this is, and what was asked, so that a replay can be checked.
    call: int | None = None
    signature: str = ""
    # Set when the caller's worker already knows that it cannot run. It is recorded, and never starts.
    refusal: Problem | None = None
    priors: tuple[Prior, ...] = ()  # Newest first.
    reused: Outcome | None = None  # It ends at once with this: a prior's outcome, or one that its caller knows.
    step: str | None = None  # The id of the mission's node that it is for.
    warnings: tuple[str, ...] = ()  # Ways in which it runs differently from what its request asked.
    capacity: tuple[Limit, ...] = ()  # For each attempt of a tool call, or for the whole of a job.

    timeout: float | None = None  # Of a node, a colleague's answer or a signal. A job's limit is in `budget`.
    # A packed record for the task's kind, where the catalog's definition does not say it all.
    definition: Value | None = None

    # An agent
    delegation: Delegation | None = None
    budget: Budget = Budget()
    evidence: tuple[Citation, ...] = ()
    past_of: str = ""  # Of a fork's root: the turn whose earlier messages it sees, though it is in no thread itself.

    # A tool call
    once: bool = False
    declared_once: bool = False  # The tool says so itself, and so an exception is no proof that it did nothing.
    call_key: bytes = b""  # As `doubts.key_of` gives it, but without the arguments that only spell out a default.
    gated: bool = False
    repeats: str = ""  # The session in which the same call may have taken effect.
    edited_args: Value | None = None  # What a person changed the same call to before. They replace `input`.

    # A request, or the requests that the kernel opens on this task's behalf
    terms: ApprovalPolicy = ApprovalPolicy()
    question: str | Blob | None = None

    # A timer
    delay: float = 0.0

    # A question to a colleague. The kernel fills in which job will answer.
    max_questions: int = 0
    colleague: int = 0

    @property
    def digest(self) -> str:
        """A short hash of what the task is asked: its input, question and evidence."""
        return hashlib.sha256(msgspec.msgpack.encode((self.input, self.question, self.evidence))).hexdigest()[:12]


class Entry(Message, frozen=True):
    """One item of a task's transcript. It is stored once, and only the task's own kind can read it."""

    index: int
    signature: str
    value: Value = NULL
    error: Problem | None = None
    joins: str = ""  # The session whose message this is, if that steers the turn.
    is_streamed: bool = False  # It is a model's reply, and anyone may read its text in the session's stream.


class Signal(Message, frozen=True):
    name: str
    value: Value = NULL


class Note(Message, frozen=True):
    """A note on a session's board."""

    agent: str
    text: str


class Wait(Message, frozen=True):
    """The tasks that a task waits for. A wait ends its attempt."""

    on: tuple[int, ...] = ()
    # Positions among the same step's spawns, whose ids the worker cannot know yet.
    on_spawned: tuple[int, ...] = ()
    policy: JoinPolicy = "allSettled"
    # Once any has ended, the kernel narrows the wait to those that have. So the graph still shows an all-of wait.
    until_first: bool = False


class Decision(Message, frozen=True):
    id: str  # Unique to one call of `inbox.decide`, so that the caller can tell whether it won.
    choice: Choice
    by: str
    args: Value | None = None
    answer: Value | None = None
    note: str | None = None
    grant: Budget | None = None  # How much more a `budget` request gets. None: the same again.
    # The approved call does not run yet. It waits for a new request, on these terms.
    passed_on: ApprovalPolicy | None = None

    @property
    def passed_to(self) -> tuple[str, ...] | None:
        return self.passed_on.to if self.passed_on else None


class Reservation(Message, frozen=True):
    """The most that one model request can use. Prices are US dollars for a token."""

    input_tokens: int
    output_tokens: int
    input_price: float = 0.0
    output_price: float = 0.0
    least_output: int = 1  # With room for fewer tokens than this, the limit is reached.
    capacity: tuple[Limit, ...] = ()  # It waits for a permit under each.
    fallback: int = 0  # Which of its model's fallbacks it is for, from 1, so that it goes on there after a wait.
    model: ModelUse | None = None
    # Only for a request that a message may steer: the sessions whose messages its worker has declined.
    declined: tuple[str, ...] | None = None


class Handoff(Message, frozen=True):
    agent: str
    delegation: Delegation
    is_inherited: bool = False  # An earlier turn of the thread made it, and was held to the limits then.
