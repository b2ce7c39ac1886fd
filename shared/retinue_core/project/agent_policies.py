"""An agent's memory, in the words of a mission's where they fit. Its guardrails are written just as a mission's are."""

from typing import Annotated, Literal

from pydantic import Field

from retinue_core.missions.sections import MissionSection
from retinue_core.parsing.fields import Boolean, Count, or_switch, switch
from retinue_proto import limits
from retinue_proto.missions import MemoryPolicy, MemoryScope

_Scope = Literal["session", "agent", "namespace"]
_STORED_AS: dict[_Scope, MemoryScope] = {"session": "session", "agent": "mission", "namespace": "namespace"}


class _ReadFields(MissionSection):
    max_traces: Annotated[Count, Field(le=limits.MOST_RECALLED_NOTES)] = limits.RECALLED_NOTES
    """How many notes a job recalls."""
    scope: _Scope | None = None
    """Whose notes it recalls."""


class _WriteFields(MissionSection):
    auto_encode: Boolean = True
    """Whether a job's task and result become a note."""
    scope: _Scope | None = None
    """Who can recall its notes."""


class AgentMemoryFields(MissionSection):
    refused_keys = {"consistency": "A job recalls once as it starts, and writes once if it completes. Remove this."}

    scope: _Scope | None = None
    """How far notes are shared. Unset means `agent`: among all of this agent's jobs."""
    read: Annotated[_ReadFields, switch(off={"max_traces": 0}), or_switch(True, False)] = _ReadFields()
    """How notes are recalled, or false for not at all."""
    write: Annotated[_WriteFields, switch(off={"auto_encode": False}), or_switch(True, False)] = _WriteFields()
    """How notes are written, or false for not at all."""

    def policy(self) -> MemoryPolicy | None:
        read, write = self.read, self.write
        if not (read.max_traces or write.auto_encode):
            return None
        # A scope that is set on one side only holds for both, or the agent would never find its own notes.
        scope = self.scope or write.scope or read.scope or "agent"
        reads, writes = _STORED_AS[read.scope or scope], _STORED_AS[write.scope or scope]
        return MemoryPolicy("live", read.max_traces, reads, write.auto_encode, writes)


Memory = Annotated[AgentMemoryFields, switch(off={"read": False, "write": False}), or_switch(True, False)]
