"""The entries of `people` in retinue.yaml."""

from collections.abc import Mapping
from typing import Annotated

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.formats.values import to_json
from retinue_core.parsing.capacity import Rate
from retinue_core.parsing.fields import OneOrMany, name_of
from retinue_core.parsing.sections import Section
from retinue_core.project.schedules import Context
from retinue_proto import limits
from retinue_proto.base import Role
from retinue_proto.catalog import OWNER, Access

Startable = Annotated[str, name_of("agent or mission")]


class PersonFields(Section):
    role: Role = "operator"
    """What they may do on the console's port."""
    agents: OneOrMany[Startable] = []
    """The agents and missions that a caller may start."""
    context: Context = {}
    """Fields of a caller's requests' context, which win over those that it sends."""
    rate: Rate | None = None
    """The most requests that a caller may make, as in 50/s."""


def access_of(people: Mapping[str, PersonFields], place: Place, findings: Findings) -> dict[str, Access]:
    access = {}
    for name, fields in people.items():
        context = to_json(fields.context, "The context") if fields.context else b""
        if name == OWNER and fields.role != "operator":
            findings.refuse(place.at(name, "role"), "`owner` is always an operator. Give this role to another person.")
        elif fields.role != "caller":
            for key in (key for key in ("agents", "context", "rate") if getattr(fields, key)):
                findings.refuse(place.at(name, key), "Only a caller has this. Remove it, or write `role: caller`.")
        elif not fields.agents:
            findings.warn(place.at(name), "This caller can start nothing. List its agents and missions in `agents`.")
        if fields.role != "operator":
            access[name] = Access(fields.role, tuple(fields.agents), context, fields.rate or limits.CALLER_RATE)
    return access
