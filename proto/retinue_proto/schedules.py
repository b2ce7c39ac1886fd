"""How far each schedule has come, and the requests and replies of their verbs. Times are RFC 3339, in UTC."""

from typing import Literal

import msgspec

from retinue_proto.api import ApiRequest
from retinue_proto.base import Message
from retinue_proto.reports import SessionSummary


class ScheduleState(Message, frozen=True):
    timing: str  # If the definition comes to say otherwise, nothing from before is made up.
    settled: float  # Every firing up to this time has been sent, or passed over.
    is_paused: bool = False
    problem: str | None = None  # Why its latest firing was refused.


class ScheduleStates(Message, frozen=True):
    by_name: dict[str, ScheduleState] = {}


class ScheduleRequest(ApiRequest, frozen=True):
    schedule: str


class TriggerRequest(ScheduleRequest, frozen=True):
    new_session: str | None = None


class ScheduleSummary(msgspec.Struct, frozen=True):
    schedule: str
    cron: str | None
    zone: str | None
    every: float | None  # In seconds.
    agent: str | None
    mission: str | None
    overlap: Literal["skip", "queue", "allow"]
    paused: bool
    next: str | None
    last: SessionSummary | None
    problem: str | None  # Why its latest firing was refused.


class ScheduleList(msgspec.Struct, frozen=True):
    schedules: list[ScheduleSummary]
