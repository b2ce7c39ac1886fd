"""Schedules that fire all through a run. Some are in zones made for it, whose offset changes meanwhile."""

import math
import struct
import time
from collections import Counter, defaultdict

from msgspec.structs import replace

from retinue_core.catalog.catalogs import Catalogs
from retinue_proto.catalog import Schedule
from simulation.timetable import cron_firings, firing_of
from support.waiting import until

TICKER = "ticker"
CHANGE_AFTER = 40  # Seconds from the deploy.
SHIFTS = {"Ahead": 25, "Back": -25}  # Of each zone's offset, in seconds.
PERIOD = 10
FIXED, WHENEVER = f"*/{PERIOD} 0-59 0-23 * * *", f"*/{PERIOD} * * * * *"
DRAIN_SECONDS = 180  # A full queue takes a while.
# The input is how long its one call takes. Under `skip` that is past the next firing.
SCHEDULES = {
    "allow": Schedule(every=1, input=b'"0.1"', overlap="allow"),
    "queue": Schedule(every=1, input=b'"0.1"', overlap="queue"),
    "skip": Schedule(every=1, input=b'"1.2"', overlap="skip"),
    "ahead": Schedule(FIXED, "Ahead", input=b'"0"', overlap="allow"),
    "back": Schedule(FIXED, "Back", input=b'"0"', overlap="allow"),
    "twice": Schedule(WHENEVER, "Back", input=b'"0"', overlap="allow"),
}


def zone_file(change, shift):
    """In version 1 of TZif: UTC until `change`, and then `shift` seconds ahead of it."""
    header = struct.pack(">4s16x6l", b"TZif", 0, 0, 0, 1, 2, 4)
    return header + struct.pack(">lB lBB lBB", change, 1, 0, 0, 0, shift, 0, 0) + b"ZZZ\0"


class Timetable:
    def __init__(self, verdict):
        self._verdict, self.counts = verdict, Counter()
        self._deployed = self._change = self._calm = math.inf

    async def deploy(self, stores, zones):
        self._deployed = int(time.time())
        self._change = self._deployed + CHANGE_AFTER
        zones.mkdir()
        for zone, shift in SHIFTS.items():
            (zones / zone).write_bytes(zone_file(self._change, shift))
        catalogs = Catalogs(stores)
        schedules = {name: replace(schedule, agent=TICKER) for name, schedule in SCHEDULES.items()}
        await catalogs.publish(replace((await catalogs.current())[1], schedules=schedules))

    async def finish(self, client):
        """With the faults over, each must fire again. Then all are paused, and their lines must empty."""
        self._calm = max(time.time(), self._change)

        def have_all_fired_since_the_faults():
            return {name for name, firing, _ in self._sessions() if firing > self._calm} == SCHEDULES.keys()

        await until(have_all_fired_since_the_faults, DRAIN_SECONDS)
        for name in SCHEDULES:
            await client.pause_schedule(name)
        await until(self._verdict.is_idle, DRAIN_SECONDS)

    def _sessions(self):
        return [(*firing_of(session), session) for session in self._verdict.firings]

    def check(self, effects, visits):
        fired = defaultdict(dict)
        for name, firing, session in sorted(self._sessions()):
            fired[name][firing] = session
            started, ending = self._verdict.firings[session], self._verdict.ending_of(session)
            if not self._deployed <= firing <= started + 1:
                yield f"{session} started at {started}, which is not its time"
            if ending != "completed" or len({line["key"] for line in effects[session, "enter"]}) != 1:
                yield f"{session} did not run once: it ended as {ending}"
        for name, sessions in fired.items():
            times = [time for span in sorted(visits.get(each, ()) for each in sessions.values()) for time in span]
            if SCHEDULES[name].overlap != "allow" and times != sorted(times):
                yield f"firings of {name} overlapped"
            due = self._due(SCHEDULES[name], range(self._deployed, int(max(sessions)) + 1))
            if strays := sessions.keys() - due:
                yield f"{name} fired at {sorted(strays)}, and its offset changed at {self._change}"
            # The first may have come while the services were still finding each other again.
            if SCHEDULES[name].overlap == "allow" and (
                lost := {t for t in due if t > self._calm + PERIOD} - sessions.keys()
            ):
                yield f"{name} did not fire at {sorted(lost)}, with no fault"
            self.counts[f"firings of {name} that were due"] = len(due)
            self.counts[f"firings of {name} that ran"] = len(sessions)

    def _due(self, schedule, ticks):
        def offset_at(time):
            return SHIFTS[schedule.zone] if time >= self._change else 0

        if schedule.every:
            return set(ticks)
        return set(cron_firings(ticks, offset_at, lambda shown: shown % PERIOD == 0, schedule.cron == FIXED))
