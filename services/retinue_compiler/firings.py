"""Fire the schedules. Every replica does, since a firing's time is in its session's id and so it counts once.

A firing is durable in COMMANDS before its schedule's state moves past it. A crash between the two only repeats it.
"""

import asyncio
import contextlib
import logging
import math
import re
from collections.abc import Callable

from msgspec.structs import replace

from retinue_compiler.attachments import Attachments
from retinue_compiler.compiler import Compiler
from retinue_core.bus.admission import Admission
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Fenced, Stores
from retinue_core.catalog.briefs import make_brief
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.firings import latest_firing, next_firing
from retinue_core.formats.fields import rfc3339
from retinue_core.formats.values import from_json
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog, Schedule
from retinue_proto.commands import Post, Refuse, Start
from retinue_proto.lines import WhenBusy, schedule_key
from retinue_proto.schedules import ScheduleState, ScheduleStates

STATES = "schedules"
LABEL = "schedule"
DEPLOY_POLL = 0.5
ON_TIME = 5.0  # A firing that is no later than this was not missed, whatever its `catch_up`.

log = logging.getLogger(__name__)


def session_of(name: str, firing: float) -> str:
    return f"{name}-{re.sub('[-:.]', '', rfc3339(firing).replace('.000', ''))}"


def when_busy_of(schedule: Schedule) -> WhenBusy:
    return "reject" if schedule.overlap == "skip" else "queue"


def state_of(schedule: Schedule, stored: ScheduleState | None, now: float) -> ScheduleState:
    """A schedule that is new, or whose times have changed, has missed nothing."""
    timing = f"{schedule.cron} {schedule.zone} {schedule.every}"
    return (
        stored if stored and stored.timing == timing else ScheduleState(timing, now, bool(stored and stored.is_paused))
    )


def due_firing(schedule: Schedule, state: ScheduleState, now: float) -> float | None:
    firing = None if state.is_paused else latest_firing(schedule, now)
    return firing if firing and firing > state.settled and now - firing <= max(schedule.catch_up, ON_TIME) else None


def command_for(start: Start, schedule: Schedule) -> Start | Post:
    """A skipped firing leaves no session. One that a full queue turns away leaves a refused one."""
    if not start.line:
        return start
    return Post(start.line, start, when_busy_of(schedule), start.session, records_refusal=schedule.overlap == "queue")


async def start_of(compiler: Compiler, name: str, schedule: Schedule, session: str) -> Start:
    line = "" if schedule.overlap == "allow" else schedule_key(name)
    attached = Attachments(schedule.context, schedule.labels | {LABEL: name}, schedule.priority, line)
    if schedule.mission:
        return await compiler.mission(session, schedule.mission, from_json(schedule.input), attached)
    return await compiler.delegation(session, schedule.agent, make_brief(from_json(schedule.input)), attached)


class Firings:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission

    async def run(self) -> None:
        seen, due = "", math.inf
        while True:
            if await self._catalogs.is_deployed():
                digest, catalog = await self._catalogs.current()
                if digest != seen or broker_clock.now() >= due:
                    if catalog.schedules:
                        await self._admission.wait_for_room(0)
                        digest, catalog = await self._catalogs.current()  # The wait may have outlasted a deploy.
                    with contextlib.suppress(Fenced):  # Another replica or a pause was first, so it looks again.
                        seen, due = digest, await self._fire_what_is_due(catalog)
            await asyncio.sleep(min(max(due - broker_clock.now(), 0.001), DEPLOY_POLL))

    async def states(self) -> tuple[dict[str, ScheduleState], int]:
        stored, revision = await self._stores.bus.persist(lambda: self._stores.schedules.read(STATES))
        return stored.by_name if stored else {}, revision

    async def change(self, name: str, schedule: Schedule, change: Callable[[ScheduleState], ScheduleState]) -> None:
        async def swap() -> None:
            states, revision = await self.states()
            changed = change(state_of(schedule, states.get(name), broker_clock.now()))
            await self._stores.schedules.swap(STATES, ScheduleStates(states | {name: changed}), revision)

        await self._stores.until_swapped(swap)

    async def _fire_what_is_due(self, catalog: Catalog) -> float:
        """Gives the time of the next firing."""
        (stored, revision), now, schedules = await self.states(), broker_clock.now(), catalog.schedules
        settled = (
            self._settle(name, each, state_of(each, stored.get(name), now), now) for name, each in schedules.items()
        )
        states = dict(zip(schedules, await asyncio.gather(*settled), strict=True))
        if states != stored:
            await self._stores.bus.persist(
                lambda: self._stores.schedules.swap(STATES, ScheduleStates(states), revision)
            )
        return min((next_firing(schedule, now) or math.inf for schedule in schedules.values()), default=math.inf)

    async def _settle(self, name: str, schedule: Schedule, state: ScheduleState, now: float) -> ScheduleState:
        if (firing := due_firing(schedule, state, now)) is None:
            return state
        session = session_of(name, firing)
        try:
            start = await start_of(await Compiler.current(self._stores, self._catalogs), name, schedule, session)
        except RetinueError as error:
            log.warning("a schedule's firing was refused", extra={"session": session, "code": error.code})
            await self._commands.tell(Refuse(session, b"", error.problem))
            return replace(state, settled=firing, problem=str(error))
        await self._commands.tell(command_for(start, schedule))
        return replace(state, settled=firing, problem=None)
