"""What passes between services outside COMMANDS and COMMITS."""

from typing import Literal

from retinue_proto.base import Message, Outcome, Problem
from retinue_proto.conversation import Overflow, Turn
from retinue_proto.doubts import Doubt
from retinue_proto.memory import MemoryQuery
from retinue_proto.tasks import Cut, Entry, Note, TaskSpec


class AttemptId(Message, frozen=True, array_like=True):
    session: str
    task: int
    attempt: int


class Offer(Message, frozen=True, array_like=True):
    """A message of WORK: this attempt at a task is there to be claimed."""

    session: str
    task: int
    attempt: int
    deaths: int = 0  # Processes that died holding the task since its last step. With any, it runs in quarantine.
    once: bool = False
    is_extra: bool = False  # Beyond its session's share, so it must not pass its slot on by a relay.


class Cancel(Message, frozen=True):
    """The scheduler tells a worker to stop an attempt."""

    attempt: AttemptId
    aborting: bool  # If not, the attempt is stale.


# stuck: one task has long held its event loop, and it names only the attempts that should stay with it.
# stalled: its interpreter stands still, so it can name none, and keeps them all. gone: its process has ended.
WorkerState = Literal["moving", "stuck", "stalled", "gone"]


class Heartbeat(Message, frozen=True):
    """A worker says which code it has, which attempts it holds and how much room it has."""

    worker: str
    routes: tuple[str, ...]
    attempts: tuple[AttemptId, ...] = ()
    slots: int = 0  # 0 while it takes no new work.
    relays: tuple[str, ...] = ()  # Sessions in which it may hold an attempt that it has yet to hear of.
    state: WorkerState = "moving"
    instance: str = ""  # A new process of an instance usually means that the one before it has ended.
    is_quarantine: bool = False


class SchedulerHere(Message, frozen=True):
    name: str
    is_leaving: bool = False
    process: str = ""  # New at each start, unlike the name.


class WatchMoved(Message, frozen=True):
    """A projection tells its replicas that a watch, if they have it, is no longer theirs to serve."""

    server: str
    session: str
    inbox: str
    is_over: bool


class HistoryQuery(Message, frozen=True):
    """Ask the projection about a task, once it has folded the session's commit `seq`."""

    session: str
    task: int
    seq: int
    transcript: bool = False  # Its entries and its children, with the outcomes that they have.
    outcomes_of: tuple[int, ...] = ()
    board: bool = False
    memory: MemoryQuery | None = None
    spec: bool = False  # Asks for the spec of the session's root task.
    past: Literal["whole", "for_model"] | None = None  # The turns of the session's thread before it.
    cut: Cut | None = None  # For a fork: what to leave out of the transcript.


class Child(Message, frozen=True):
    call: int
    signature: str
    id: int
    refusal: Problem | None = None
    name: str = ""  # Set only for a call that the session's stream reports.
    digest: str = ""  # `TaskSpec.digest`, for a fork.


class PastMessage(Message, frozen=True):
    session: str
    turn: Turn
    is_unchecked: bool = False  # Its job ended before any guardrail had seen it.


class Past(Message, frozen=True):
    """What a turn starts from. For a model, `messages` go back only to the latest summary."""

    messages: list[PastMessage] = []
    summary: str = ""
    overflows: tuple[Overflow, ...] = ()
    agents: tuple[str, ...] = ()  # The agents that have had the conversation.
    speaker: str = ""
    turns: int = 0
    doubts: tuple[Doubt, ...] = ()
    problem: Problem | None = None


class TaskHistory(Message, frozen=True):
    """The projection's reply to a HistoryQuery."""

    steps: int = 0  # How many steps `entries` and `children` account for.
    entries: list[Entry] = []
    children: list[Child] = []
    outcomes: dict[int, Outcome] = {}
    board: list[Note] = []
    is_pruned: bool = False
    memories: list[str] = []  # The best match first.
    spec: TaskSpec | None = None
    past: Past = Past()
