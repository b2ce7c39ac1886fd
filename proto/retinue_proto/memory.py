"""Notes that outlive a mission's node or a job. They travel in commits, so any index of them can be rebuilt."""

from typing import Literal

from retinue_proto.base import Message

# This session, every session of this mission or agent, or all of the namespace.
MemoryScope = Literal["session", "mission", "namespace"]


class MemoryNote(Message, frozen=True):
    mission: str  # Or `agent.NAME`.
    scope: MemoryScope  # Who may read it.
    text: str


class MemoryQuery(Message, frozen=True):
    mission: str
    scope: MemoryScope  # Whose notes are wanted.
    topic: str
    most: int
    as_of: float | None = None
