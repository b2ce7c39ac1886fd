"""The task graph and its frames, as users see them in JSON."""

from typing import Any, Literal

import msgspec

from retinue_proto.base import JoinPolicy, OutcomeStatus


class _State(msgspec.Struct, frozen=True, tag_field="status", tag=str.lower, gc=False):
    pass


class Pending(_State, frozen=True):
    phase: str


class Running(_State, frozen=True):
    phase: str


class Waiting(_State, frozen=True):
    phase: str
    on: tuple[int, ...]
    policy: JoinPolicy


class Completing(_State, frozen=True):
    outcome: OutcomeStatus


NodeState = Pending | Running | Waiting | Completing


class Node(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    id: int
    kind: str
    conversation_id: int
    owner: int | None = None  # Absent when a conversation owns the task.
    background: bool
    abort_requested: bool
    state: NodeState
    conversations: tuple[int, ...]


class TaskGraph(msgspec.Struct):
    tasks: dict[int, Node]  # JSON writes each key in decimal.


class PatchOp(msgspec.Struct, frozen=True, omit_defaults=True):
    """One RFC 6902 operation, on a whole node or on the root."""

    op: Literal["add", "replace", "remove"]
    path: str
    value: Any = None


class WireFrame(msgspec.Struct, frozen=True):
    session: str
    seq: int
    prev: int
    ops: list[PatchOp]
    value: TaskGraph | None


class GraphAt(msgspec.Struct, frozen=True):
    seq: int
    value: TaskGraph


class WatchHeartbeat(msgspec.Struct, frozen=True):
    session: str
    seq: int  # The latest frame.
    sent: int  # The latest frame sent to this watcher, which is lower while its frames are collapsed.
    heartbeat: bool = True


class WatchEnd(msgspec.Struct, frozen=True):
    end: bool = True
