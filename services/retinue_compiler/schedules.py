"""The verbs of schedules."""

import asyncio

from msgspec.structs import replace

from retinue_compiler.compiler import Compiler
from retinue_compiler.firings import LABEL, Firings, start_of, when_busy_of
from retinue_compiler.ownership import new_session_id, start_session
from retinue_core.bus.admission import Admission
from retinue_core.bus.calls import ask
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.firings import next_firing
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.fields import rfc3339
from retinue_core.service.api import handles
from retinue_proto import verbs
from retinue_proto.api import ApiRequest, Started
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Schedule
from retinue_proto.reports import ListRequest
from retinue_proto.schedules import ScheduleList, ScheduleRequest, ScheduleState, ScheduleSummary, TriggerRequest


class ScheduleVerbs:
    def __init__(
        self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission, firings: Firings
    ) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission
        self._firings = firings

    @handles(verbs.SCHEDULES_LIST)
    async def _list(self, request: ApiRequest) -> ScheduleList:
        (_, catalog), (states, _) = await self._catalogs.current(), await self._firings.states()
        summaries = (self._summary(name, schedule, states.get(name)) for name, schedule in catalog.schedules.items())
        return ScheduleList(await asyncio.gather(*summaries))

    @handles(verbs.SCHEDULE_PAUSE)
    async def _pause(self, request: ScheduleRequest) -> ScheduleSummary:
        return await self._set_paused(request.schedule, True)

    @handles(verbs.SCHEDULE_RESUME)
    async def _resume(self, request: ScheduleRequest) -> ScheduleSummary:
        return await self._set_paused(request.schedule, False)

    @handles(verbs.SCHEDULE_TRIGGER)
    async def _trigger(self, request: TriggerRequest) -> Started:
        session = new_session_id(request.new_session)
        schedule = await self._find(request.schedule)
        await self._admission.admit()
        start = await start_of(
            await Compiler.current(self._stores, self._catalogs), request.schedule, schedule, session
        )
        await start_session(self._stores, self._commands, start, when_busy_of(schedule))
        return Started(session)

    async def _set_paused(self, name: str, is_paused: bool) -> ScheduleSummary:
        def change(state: ScheduleState) -> ScheduleState:
            """What fell in a pause was not missed."""
            is_same = state.is_paused == is_paused
            return state if is_same else replace(state, is_paused=is_paused, settled=broker_clock.now())

        await self._firings.change(name, schedule := await self._find(name), change)
        return await self._summary(name, schedule, (await self._firings.states())[0].get(name))

    async def _find(self, name: str) -> Schedule:
        _, catalog = await self._catalogs.current()
        if schedule := catalog.schedules.get(name):
            return schedule
        message = f"There is no schedule {name[:80]!r}. {suggestion(name, catalog.schedules)}"
        raise RetinueError("unknown_schedule", message)

    async def _summary(self, name: str, schedule: Schedule, state: ScheduleState | None) -> ScheduleSummary:
        runs = await ask(self._stores.bus, verbs.SESSIONS_LIST, ListRequest(limit=1, labels={LABEL: name}))
        is_paused = state is not None and state.is_paused
        firing = None if is_paused else next_firing(schedule, broker_clock.now())
        return ScheduleSummary(
            schedule=name,
            cron=schedule.cron or None,
            zone=schedule.zone if schedule.cron else None,
            every=schedule.every or None,
            agent=schedule.agent or None,
            mission=schedule.mission or None,
            overlap=schedule.overlap,
            paused=is_paused,
            next=rfc3339(firing) if firing else None,
            last=runs.sessions[0] if runs.sessions else None,
            problem=state.problem if state else None,
        )
