"""What the projection stores of a task, a session and a result. Their fields are part of the stored format."""

from typing import Literal

import msgspec

from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE, Outcome, OutcomeStatus, Priority, Problem, TaskKind, Usage, size_of
from retinue_proto.capacity import Limit
from retinue_proto.doubts import Doubt
from retinue_proto.models import ModelUse

TASK_BYTES = 400  # About what a report takes for each task that it covers.


class TaskRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """All that is known of a task beyond its node."""

    id: int
    parent: int
    kind: TaskKind
    name: str
    route: str
    call: int | None
    signature: str
    created: float
    born: tuple[int, int]  # The commit that holds its spec: whose step that was, if anyone's, and its seq.
    started: float | None = None
    ended: float | None = None
    attempts: int = 0
    spent: Usage = NO_USAGE  # Without the tasks below it.
    outcome: Outcome | None = None
    refused: bool = False
    reused: bool = False
    step: str | None = None
    blocked: str | None = None
    rungs_climbed: int = 0
    closing: ev.RequestClosed | None = None
    claimed: float | None = None  # When its latest attempt began, if that is not its first.
    warnings: tuple[str, ...] = ()  # Of its spec.
    limit: Limit | None = None  # The shared limit whose permit it waits for.
    model: ModelUse | None = None  # The model that it called last.
    payer: str = ""  # The nearest agent or mission above it, unless it is one itself.
    handoffs: tuple[tuple[str, int], ...] = ()  # To which agent, and in which commit.


class SessionRecord(msgspec.Struct, omit_defaults=True, gc=False):
    started: float = 0.0
    catalog: str = ""
    kind: TaskKind | None = None  # Of its root task, like `name`. A refused request has none.
    name: str | None = None
    retry_of: str | None = None
    tasks: int = 0
    paused: bool = False
    status: OutcomeStatus | Literal["live", "refused"] = "live"
    ended: float | None = None
    traceparent: str | None = None
    closed: float = 0.0
    labels: dict[str, str] = {}
    doubts: tuple[Doubt, ...] = ()  # The `once` calls that were still in doubt when it closed.
    priority: Priority = "normal"
    unpriced: tuple[str, ...] = ()  # Models that it called, and whose cost is not known.
    line: str = ""
    awaits_turn: bool = False
    turn: tuple[int, float] | None = None  # In a thread: the position and the time at which its turn began.
    joined: str | None = None
    fork_of: str | None = None
    started_by: str | None = None


class Ending(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a request ended: with its root task's outcome, or refused."""

    outcome: Outcome | None = None
    refusal: Problem | None = None
    usage: Usage = NO_USAGE

    @property
    def size(self) -> int:
        return size_of(self.outcome.result) if self.outcome else 0


decode_task = msgspec.msgpack.Decoder(TaskRecord).decode
# A session's row has its `seq`, `frame_seq` and usage before the record.
decode_session = msgspec.msgpack.Decoder(tuple[int, int, Usage, SessionRecord]).decode
decode_ending = msgspec.msgpack.Decoder(Ending).decode
decode_events = msgspec.msgpack.Decoder(list[ev.Event]).decode  # Of one commit.
