"""What passes between a worker and the other services outside COMMANDS."""

from retinue_proto.base import Message, Outcome
from retinue_proto.tasks import Entry


class AttemptId(Message, frozen=True, array_like=True):
    """On WORK it is an offer, and on a worker's cancel subject an order to stop."""

    session: str
    task: int
    attempt: int


class Heartbeat(Message, frozen=True):
    worker: str
    routes: tuple[str, ...]
    attempts: tuple[AttemptId, ...] = ()


class Recall(Message, frozen=True):
    """Ask the projection about a task, once it has folded the session's commit `seq`."""

    session: str
    task: int
    seq: int
    # Only these tasks' outcomes. None: the task's whole transcript, and its children.
    outcomes_of: tuple[int, ...] | None = None


class Child(Message, frozen=True):
    call: int
    signature: str
    id: int


class Recollection(Message, frozen=True):
    entries: list[Entry] = []
    children: list[Child] = []
    outcomes: dict[int, Outcome] = {}
