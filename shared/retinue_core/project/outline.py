"""retinue.yaml as a whole."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

from pydantic import Field

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.parsing.budgets import LimitsFields
from retinue_core.parsing.fields import NO_CALLER, Boolean, Name, OneOrMany, name_of, requiring
from retinue_core.parsing.sections import Known, Section, validate
from retinue_core.project import entries
from retinue_core.project.models import ModelFields
from retinue_core.project.people import PersonFields, Startable, access_of
from retinue_core.project.schedules import ScheduleFields, ScheduleName
from retinue_proto.catalog import OWNER, Access, Schedule, Slack, Webhook
from retinue_proto.limits import NOTICE_TARGETS, SCHEDULES

S = TypeVar("S", bound=Section)


Members = Annotated[
    OneOrMany[Annotated[str, name_of("person"), NO_CALLER]], requiring(bool, "Name at least one person.")
]


class Outline(Section):
    """The sections, with their entries still unchecked."""

    refused_keys = {
        "agents": "Agents are not listed here. Give each a file under agents/.",
        "missions": "Missions are not listed here. Give each a file under missions/.",
        "delegation_max_bytes": "This is a limit. Move it under `limits`.",
    }

    models: dict[Name, Any] = {}
    """The models, by name. An agent that names none uses `default`."""
    sources: list[Any] = []
    """Texts that a brief can cite as evidence."""
    people: entries.Named[Name, PersonFields] = {}
    """Who can have a token, with their roles. `owner` always exists."""
    groups: dict[Name, Members] = {}
    """Lists of people, by name. A group can stand wherever `to` takes a person."""
    rules: list[Any] = []
    """The tool calls that need approval or are denied, at any depth of a session."""
    limits: LimitsFields = LimitsFields()
    """Limits on each session."""
    mcp_servers: dict[Name, Any] = {}
    """The MCP servers whose tools agents may use, by name."""
    notify: Annotated[list[Any], Field(max_length=NOTICE_TARGETS)] = []
    """Where notices of requests to people are sent."""
    schedules: Annotated[dict[ScheduleName, Any], Field(max_length=SCHEDULES)] = {}
    """The agents and missions that start at set times, by the schedule's name."""
    expose: OneOrMany[Startable] = []
    """The agents and missions that the MCP and A2A servers offer."""
    inline_missions: Boolean = True
    """Whether a request may bring a mission of its own, which can call any tool."""


@dataclass(frozen=True)
class ProjectFile:
    """The entries that have no mistake of their own. Sources and rules are keyed by their position."""

    place: Place
    models: dict[str, ModelFields]
    sources: dict[int, entries.SourceFields]
    people: tuple[str, ...]
    groups: dict[str, tuple[str, ...]]
    rules: dict[int, entries.RuleFields]
    limits: LimitsFields
    mcp_servers: dict[str, entries.McpServerFields]
    notify: tuple[Webhook | Slack, ...]
    schedules: dict[str, Schedule]
    access: dict[str, Access]
    expose: tuple[str, ...]
    inline_missions: bool


def read_project_file(data: object, place: Place, known: Known, findings: Findings) -> ProjectFile:
    """Each entry is checked by itself, so that a mistake in one does not keep the others from later checks."""
    outline = validate(Outline, data, place, known, findings) or Outline()

    def read_entries(section: str, shape: type[S], container: type) -> dict[Any, S]:
        listed: Any = data.get(section) if isinstance(data, dict) else None
        if not isinstance(listed, container):
            return {}
        pairs = listed.items() if isinstance(listed, dict) else enumerate(cast(list[object], listed))
        checked = {key: validate(shape, entry, place.at(section, key), known, findings) for key, entry in pairs}
        return {key: fields for key, fields in checked.items() if fields is not None}

    for name in names_under(data, "groups"):
        if name in known.get("person", ()):
            findings.refuse(place.at("groups", name), "A person has this name. Rename the group.")
    targets: dict[str | None, entries.NotifyFields] = {}
    for index, target in read_entries("notify", entries.NotifyFields, list).items():
        if targets.setdefault(target.webhook or target.slack_env, target) is not target:
            findings.refuse(place.at("notify", index), "This target is already listed. Remove one.")
    schedules = read_entries("schedules", ScheduleFields, dict)
    return ProjectFile(
        place=place,
        models=read_entries("models", ModelFields, dict),
        sources=read_entries("sources", entries.SourceFields, list),
        people=tuple(dict.fromkeys((OWNER, *outline.people))),
        groups={name: tuple(members) for name, members in outline.groups.items()},
        rules=read_entries("rules", entries.RuleFields, list),
        limits=outline.limits,
        mcp_servers=read_entries("mcp_servers", entries.McpServerFields, dict),
        notify=tuple(target.definition() for target in targets.values()),
        schedules={name: fields.definition(place.at("schedules", name)) for name, fields in schedules.items()},
        access=access_of(outline.people, place.at("people"), findings),
        expose=tuple(dict.fromkeys(outline.expose)),
        inline_missions=outline.inline_missions,
    )


def names_under(data: Any, *path: str) -> list[str]:
    """The names that a section of unchecked data defines, so that a mistake in one does not make it unknown."""
    data = value_under(data, *path)
    return [name for name in data if isinstance(name, str)] if isinstance(data, dict | list) else []


def value_under(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data
