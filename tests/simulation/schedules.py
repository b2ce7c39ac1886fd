"""Two replicas of the product's firing loop, and books of what they owe.

They have a clock of their own, which passes through the night of each of a year's changes of offset.
"""

import bisect
import functools
import types
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from kernel.harness import agent
from retinue_compiler import firings
from retinue_core.bus.stores import Fenced
from retinue_proto.catalog import Catalog, Schedule
from retinue_proto.commands import Post, Start
from retinue_proto.lines import schedule_key
from simulation.timetable import cron_firings, firing_of

MINUTE, HOUR, DAY = 60, 3600, 86_400
CHANGES = {
    "Europe/Oslo": ("2026-03-29 01:00", "2026-10-25 01:00"),
    "America/New_York": ("2026-03-08 07:00", "2026-11-01 06:00"),
    "Australia/Lord_Howe": ("2026-04-04 15:00", "2026-10-03 15:30"),  # By half an hour.
}
# The minutes of the day that each matches. One of the fixed times is skipped in each zone, and one comes twice.
CRONS = {
    "15,45 1,2 * * *": (75, 105, 135, 165),
    "30 2 * * *": (150,),
    "15 * * * *": range(15, 24 * 60, 60),
}
EVERY = 50 * MINUTE
NIGHT = 2 * HOUR  # On each side of a change.
ON_TIME = 5
WHEN_BUSY = {"allow": None, "skip": "reject", "queue": "queue"}


@functools.cache
def changes_of(zone):
    return [int(datetime.fromisoformat(change).replace(tzinfo=UTC).timestamp()) for change in CHANGES[zone]]


@functools.cache
def timetable(cron, zone):
    def offset_at(time):
        return int(datetime.fromtimestamp(time, ZoneInfo(zone)).utcoffset().total_seconds())

    def on(ticks):
        if not cron:
            return [time for time in ticks if time % EVERY == 0]
        return cron_firings(ticks, offset_at, lambda shown: shown % DAY // MINUTE in CRONS[cron], "*" not in cron[:5])

    return [time for change in changes_of(zone) for time in on(range(change - 2 * DAY, change + 2 * DAY, 5 * MINUTE))]


@types.coroutine
def _turn(what=None):
    """Where a replica may lag or crash."""
    yield what


class Replica:
    """It stands in for all that `Firings` is given."""

    def __init__(self, schedules):
        self.all, self.world = schedules, schedules.world
        self.bus = self.schedules = self
        self.loop = firings.Firings(self, self, self, self).run()
        self.woke_at = self.read_at = None
        self.has_unsaved_firing = False

    async def persist(self, operation):
        await _turn()
        return await operation()

    async def read(self, key):
        self.read_at = self.all.time
        return self.all.stored

    async def swap(self, key, states, revision):
        self.has_unsaved_firing = False
        if revision != self.all.stored[1]:
            self.world.count("compare-and-swap lost")
            raise Fenced
        self.all.stored = states, revision + 1
        self.all.known_since = self.all.known_since or self.all.time

    async def is_deployed(self):
        self.woke_at = self.all.time
        return True

    async def current(self):
        return "catalog", self.all.catalog

    async def wait_for_room(self, size):
        await _turn()

    async def tell(self, command):
        await _turn()
        self.all.see_sent(command, self.read_at)
        self.world.command(command, is_retried=True)
        self.has_unsaved_firing = True


class Schedules:
    def __init__(self, world):
        self.world, pick = world, world.chaos.pick
        self.zone = pick(*CHANGES)
        timings = world.random.sample([*({"cron": cron, "zone": self.zone} for cron in CRONS), {"every": EVERY}], 3)
        self.catalog = Catalog(
            schedules={
                overlap: Schedule(**timing, agent="ann", input=b'"Go"', overlap=overlap, catch_up=pick(0, 600, DAY))
                for overlap, timing in zip(WHEN_BUSY, timings, strict=True)
            }
        )
        self.timetables = {name: timetable(each.cron, self.zone) for name, each in self.catalog.schedules.items()}
        self.nights = list(changes_of(self.zone))
        self.time = self.deployed_at = self.nights[0] - NIGHT
        self.stored, self.known_since = (None, 0), None
        self.sent = {}  # Sessions, by schedule and firing.
        self.replicas = [Replica(self), Replica(self)]

    def stand_ins(self):
        """For the names of the module `firings`."""

        async def gather(*settling):
            try:
                return [await each for each in settling]
            finally:
                for each in settling:
                    each.close()

        async def delegation(session, name, brief, attached):
            return Start(session, b"firing", "catalog", agent("firing"), labels=attached.labels, line=attached.line)

        async def current(stores, catalogs):
            return types.SimpleNamespace(delegation=delegation)

        return {
            "asyncio": types.SimpleNamespace(gather=gather, sleep=lambda seconds: _turn("sleeps")),
            "broker_clock": types.SimpleNamespace(now=lambda: self.time),
            "Compiler": types.SimpleNamespace(current=current),
        }

    def advance(self):
        world = self.world
        if world.chance(0.3):
            self.pass_time()
        for place, replica in enumerate(self.replicas):
            for _ in range(0 if world.fault("compiler lags") else world.chaos.pick(0, 1, 3, 8)):
                if world.fault("compiler crashes"):
                    if replica.has_unsaved_firing:
                        world.count("crash between sending and saving")
                    replica.loop.close()
                    replica = self.replicas[place] = Replica(self)
                if replica.loop.send(None) == "sleeps":
                    self.see_round(replica.woke_at)

    def pass_time(self):
        """Often to the very second of a firing, or to just before it."""
        pick = self.world.chaos.pick
        following = min(times[bisect.bisect(times, self.time)] for times in self.timetables.values())
        self.time = max(self.time, pick(following, following, following - 1, self.time + pick(3, 240, 700, HOUR)))
        if self.time > self.nights[0] + NIGHT:
            del self.nights[0]
            self.world.count("change of offset crossed")
            self.time = self.nights[0] - NIGHT if self.nights else self.time

    def latest(self, name, time):
        return self.timetables[name][bisect.bisect(self.timetables[name], time) - 1]

    def is_in_time(self, name, firing, time):
        return time - firing <= max(self.catalog.schedules[name].catch_up, ON_TIME)

    def see_sent(self, command, read_at):
        session = command.start.session if isinstance(command, Post) else command.session
        name, firing = firing_of(session)
        assert firing == self.latest(name, read_at), "a session was started for what is not the latest firing"
        assert firing > self.deployed_at and self.is_in_time(name, firing, read_at), "a firing came that was not owed"
        assert getattr(command, "when_busy", None) == WHEN_BUSY[name], "a firing went round its overlap"
        if (name, firing) in self.sent:
            self.world.count("firing sent again")
        else:
            self.world.count("firing made up" if read_at - firing > ON_TIME else "firing on time")
        self.sent[name, firing] = session

    def see_round(self, began):
        """A replica has gone once round its loop, so whatever was due all that while has been sent."""
        for name in self.timetables if self.known_since else ():
            firing = self.latest(name, self.time)
            if self.known_since < firing <= began and self.is_in_time(name, firing, self.time):
                assert (name, firing) in self.sent, "a firing was lost"

    def see_end(self, auditor):
        for (name, _), session in self.sent.items():
            is_skipped = name == "skip" and auditor.lines.was_answered(schedule_key(name), session, session)
            assert auditor.books[session].is_closed or is_skipped, "a firing has no session"

    def close(self):
        for replica in self.replicas:
            replica.loop.close()
