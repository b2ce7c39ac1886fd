"""A node between being read and being linked, with the places to blame for its mistakes."""

from dataclasses import dataclass

import msgspec

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import closest
from retinue_core.parsing.sections import Known
from retinue_proto import limits
from retinue_proto.catalog import Catalog
from retinue_proto.missions import PHASES, Anchor, HumanExecutor, Mission, MissionNode, Phase, RouterExecutor


@dataclass(frozen=True)
class Compilation:
    mission: Mission  # All but its nodes.
    known: Known
    catalog: Catalog  # The tools and agents that are sound. `known` also has the names of those that are not.
    findings: Findings

    @property
    def has_given_up(self) -> bool:
        return len(self.findings.mistakes) >= limits.MISSION_MISTAKES


@dataclass
class Draft:
    node: MissionNode
    place: Place  # Of the step or the anchor.
    fields: object  # The executor's fields as they were written, which may hold placeholders.
    fields_place: Place

    @classmethod
    def of_compiled(cls, node: MissionNode) -> "Draft":
        place = Place().at(node.id)
        fields = None if isinstance(node.executor, RouterExecutor) else msgspec.to_builtins(node.executor)
        if isinstance(fields, dict):
            fields.pop("output_schema", None)
        return cls(node, place, fields, place)


def stand_in(data: object, phase: object, anchor: Anchor | None = None) -> MissionNode:
    """Takes the place of a node with mistakes, where it was probably meant to be, so that it causes no further ones."""
    id = data.get("id") if isinstance(data, dict) else None
    return MissionNode("" if id is None else str(id), meant_phase(phase) or PHASES[0], HumanExecutor(""), anchor=anchor)


def meant_phase(phase: object) -> Phase | None:
    meant = closest(str(phase), PHASES)
    return next((known for known in PHASES if known == meant), None)
