"""The entries under `schedules` in retinue.yaml."""

import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from retinue_core.catalog.briefs import read_brief
from retinue_core.catalog.firings import next_firing
from retinue_core.errors.mistakes import Findings, Place
from retinue_core.formats.values import encode, from_json
from retinue_core.parsing.cron import Cron, Zone
from retinue_core.parsing.fields import AgentName, Duration, Token, between, name_of, requiring
from retinue_core.parsing.hints import or_written_as, written_as
from retinue_core.parsing.sections import Section, wrong
from retinue_core.schemas.validation import data_defect, schema_problems
from retinue_proto import limits
from retinue_proto.base import Priority, RetinueError
from retinue_proto.catalog import Catalog, Schedule

ScheduleName = Annotated[
    Token,
    requiring(
        lambda name: len(name.encode()) <= limits.SCHEDULE_NAME_BYTES,
        f"This name starts the ids of sessions. Keep it to {limits.SCHEDULE_NAME_BYTES} bytes.",
    ),
    # With a `pattern`, pydantic would give the entries a schema of their own, which admits anything.
    written_as(type="string", maxLength=limits.SCHEDULE_NAME_BYTES),
]
_LabelKey = Annotated[
    str,
    requiring(lambda key: key != "schedule", "This label is set to the schedule's name. Remove it, or rename it."),
    requiring(
        lambda key: key.strip() and len(key.encode()) <= limits.LABEL_KEY_BYTES,
        f"A label's key is 1 to {limits.LABEL_KEY_BYTES} bytes, and not blank. Rename it.",
    ),
]
_LabelValue = Annotated[
    str,
    requiring(
        lambda text: len(text.encode()) <= limits.LABEL_VALUE_BYTES, f"Keep this to {limits.LABEL_VALUE_BYTES} bytes."
    ),
]
_Labels = Annotated[
    dict[_LabelKey, _LabelValue],
    requiring(
        lambda labels: len(labels) < limits.LABELS,
        f"A session has up to {limits.LABELS} labels, and `schedule` is one. Keep these to {limits.LABELS - 1}.",
    ),
]
_CatchUp = Annotated[
    Duration,
    BeforeValidator(lambda value: "0s" if str(value) == "0" else value),
    between(0, limits.SLEEP),
    or_written_as(enum=[0, "0"]),
]


def _context(context: dict[str, Any]) -> dict[str, Any]:
    if defect := data_defect(context):
        raise ValueError(defect)
    if (size := len(encode(context))) > limits.CONTEXT_BYTES:
        raise ValueError(f"This is {size} bytes as JSON, and the limit is {limits.CONTEXT_BYTES}. Shorten it.")
    return context


Context = Annotated[dict[str, Any], AfterValidator(_context)]


class ScheduleFields(Section):
    refused_keys = {
        **dict.fromkeys(("timezone", "time_zone", "timeZone", "tz"), "This field is called `zone`. Rename it."),
        **dict.fromkeys(("interval", "period"), "This field is called `every`. Rename it."),
        **dict.fromkeys(("task", "brief", "prompt"), "What to do goes under `input`. Rename this."),
    }

    cron: Cron | None = None
    """When it fires, in quotes: the minute, hour, day of the month, month and day of the week. Or @daily and such."""
    zone: Zone = "UTC"
    """With `cron`: the IANA time zone that it is read in, such as Europe/Oslo."""
    every: Annotated[Duration, between(limits.SHORTEST_SCHEDULE, limits.SLEEP)] | None = None
    """In place of `cron`: it fires at each whole multiple of this period since 1970, in UTC."""
    agent: AgentName | None = None
    """The agent that each firing starts."""
    mission: Annotated[str, name_of("mission")] | None = None
    """In place of `agent`: the mission that each firing starts."""
    input: Any = None
    """The agent's brief, as text or an object. Or the mission's input, by default {}."""
    overlap: Literal["skip", "queue", "allow"] = "skip"
    """While an earlier firing still runs, the next is skipped, waits for it, or runs beside it."""
    catch_up: _CatchUp = limits.DEFAULT_CATCH_UP
    """How late a firing that was missed may still start. It may be 0."""
    context: Context = {}
    """For the tools and the agents' code of each session."""
    labels: _Labels = {}
    """Texts to find its sessions by, beside the label `schedule`."""
    priority: Priority = "normal"
    """The priority of its sessions."""

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError('A schedule has one timing. Set either `cron: "0 2 * * *"` or `every: 90s`.')
        if (self.agent is None) == (self.mission is None):
            raise ValueError("A schedule starts one thing. Set either `agent` or `mission`.")
        if self.every and "zone" in self.model_fields_set:
            raise wrong("zone", "`every` is the same in all zones. Remove this, or use `cron` for a time of day.")
        if self.agent and self.input is None:
            raise wrong("input", "An agent needs a brief. Add `input: <what it is to do>`.")
        return self

    def definition(self, place: Place) -> Schedule:
        given = {} if self.input is None else self.input
        if self.agent:  # A task that YAML took for a number is text.
            given = place.spellings.get(place.at("input").path, given)
        return Schedule(
            cron=self.cron or "",
            every=self.every or 0.0,
            agent=self.agent or "",
            mission=self.mission or "",
            input=encode(given),
            **self.model_dump(include={"zone", "overlap", "catch_up", "context", "labels", "priority"}),
        )


def check_schedule(schedule: Schedule, catalog: Catalog, place: Place, findings: Findings) -> None:
    """Nobody is there to read the refusal of a firing, so what can be known of one is checked now."""
    fields = schedule.cron.split()
    if next_firing(schedule, time.time()) is None:
        findings.refuse(place.at("cron"), "No time matches this, so it would never fire. Check its days and months.")
    elif len(fields) == 6 and fields[0].isdecimal():
        message = f"Of six fields the first is the second, so the minute is {fields[1]} and the hour {fields[2]}."
        findings.warn(place.at("cron"), f"{message} Write five fields, unless the second matters.")
    try:
        _check_input(schedule, catalog)
    except RetinueError as error:
        findings.refuse(place.at("input"), error.message)


def _check_input(schedule: Schedule, catalog: Catalog) -> None:
    if agent := catalog.agents.get(schedule.agent):
        limit = agent.delegation_max_bytes or catalog.delegation_max_bytes or limits.DEFAULT_DELEGATION_BYTES
        if (size := read_brief(schedule.input).size) > limit:
            problem = f"The brief is {size} bytes, and delegation_max_bytes is {limit}."
            raise RetinueError("oversized", f"{problem} Shorten it, or raise that limit.")
    elif mission := catalog.missions.get(schedule.mission):
        if len(schedule.input) >= limits.MISSION_INPUT_BYTES:
            raise RetinueError("oversized", f"An input must be under {limits.MISSION_INPUT_BYTES} bytes. Shorten it.")
        if problems := schema_problems(mission.input_schema, from_json(schedule.input)):
            raise RetinueError("invalid", f"Make this fit the mission's inputSchema: {'; '.join(problems)}.")
