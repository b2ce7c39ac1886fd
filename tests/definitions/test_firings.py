"""The two directions agree on one set of firings, which is found here by walking a clock minute by minute."""

import random
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from retinue_core.catalog.firings import latest_firing, next_firing
from retinue_proto.catalog import Schedule

DAY = 86_400
# Days on which the clocks change: by an hour, at midnight, by half an hour, by two hours, and by a whole day.
CHANGES = {
    "Europe/Oslo": ["2026-03-29", "2026-10-25"],
    "America/New_York": ["2026-03-08", "2026-11-01"],
    "Europe/Dublin": ["2026-03-29", "2026-10-25"],
    "America/Santiago": ["2024-04-07", "2024-09-08"],
    "America/Havana": ["2024-03-10", "2024-11-03"],
    "Australia/Lord_Howe": ["2024-04-07", "2024-10-06"],
    "Antarctica/Troll": ["2024-03-31", "2024-10-27"],
    "Pacific/Apia": ["2011-12-30"],
    "UTC": ["2028-02-29"],
}


def at(text):
    return datetime.fromisoformat(text).timestamp()


def walked(cron, clock):
    readings = [reading for _, reading in clock]
    matches = set(takewhile(lambda match: match <= readings[-1], CronSim(cron, readings[0])))
    if any(field.startswith("*") for field in cron.split()[:2]):
        return [time for time, reading in clock if reading in matches]
    firings, due = [], sorted(matches)
    for time, reading in clock:
        if due and due[0] <= reading:
            firings.append(time)
            due = due[bisect_right(due, reading) :]
    return firings


@pytest.mark.parametrize(("zone", "day"), [(zone, day) for zone, days in CHANGES.items() for day in days])
def test_both_directions_find_the_firings_of_a_walked_clock(zone, day):
    rng, middle = random.Random(zone + day), int(at(f"{day}T00:00Z"))
    times = range(middle - 3 * DAY, middle + 3 * DAY, 60)
    clock = [(time, datetime.fromtimestamp(time, ZoneInfo(zone)).replace(tzinfo=None)) for time in times]
    changes = [b[0] for a, b in pairwise(clock) if b[1] - a[1] != timedelta(minutes=1)]
    assert changes or zone == "UTC"
    for _ in range(12):
        minute = rng.choice(["0", "30", "59", "15,45", "*/20", "0-59/25"])
        hour = rng.choice(["0", "1", "2", "3", "23", "0-3", "*", "*/2"])
        schedule = Schedule(f"{minute} {hour} * * {rng.choice(['*', '0,2,4,6'])}", zone)
        firings = walked(schedule.cron, clock)
        near = [(changes or [middle])[0] + shift for shift in (-1, -0.5, 0, *rng.sample(range(-9000, 9000), 12))]
        for time in near + [firing + shift for firing in rng.sample(firings, 2) for shift in (-0.001, 0)]:
            if 0 < (index := bisect_right(firings, time)) < len(firings):
                found = latest_firing(schedule, time), next_firing(schedule, time)
                assert found == (firings[index - 1], firings[index]), (schedule, time)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-28T12:00Z", ["03-29 01:00:00", "03-30 00:30:00"]),
        ("30 2 * * *", "2026-10-24T12:00Z", ["10-25 00:30:00", "10-26 01:30:00"]),
        ("15 30 2 * * *", "2026-10-24T12:00Z", ["10-25 00:30:15", "10-26 01:30:15"]),
        ("30 * * * *", "2026-10-25T00:00Z", ["10-25 00:30:00", "10-25 01:30:00"]),
        ("* * * * * *", "2026-10-25T00:59:58Z", ["10-25 00:59:59", "10-25 01:00:00"]),
        ("*/30 12 29 2 *", "2026-01-01T00:00Z", ["02-29 11:00:00", "02-29 11:30:00", "02-29 11:00:00"]),
    ],
)
def test_firings_in_oslo(cron, start, expected):
    schedule, time, previous = Schedule(cron, "Europe/Oslo"), at(start), None
    for text in expected:
        time = next_firing(schedule, time)
        assert f"{datetime.fromtimestamp(time, UTC):%m-%d %H:%M:%S}" == text
        assert latest_firing(schedule, time) == time
        assert previous in (None, latest_firing(schedule, time - 0.001))
        previous = time


@pytest.mark.parametrize("cron", ["0 0 */20 * 1#2", "* 2 * 3 0L"])
def test_an_expression_may_never_fire(cron):
    assert next_firing(Schedule(cron, "Europe/Oslo"), at("2026-01-01T00:00Z")) is None


@pytest.mark.parametrize("period", [1.0, 1.1, 90.0, 7.0 * DAY])
def test_every_fires_at_multiples_of_its_period(period):
    schedule, rng = Schedule(every=period), random.Random(period)
    for now in (rng.uniform(1e9, 4e9) for _ in range(200)):
        last, following = latest_firing(schedule, now), next_firing(schedule, now)
        assert last <= now < following
        assert (last, following) == (round(last / period) * period, (round(last / period) + 1) * period)
        assert (latest_firing(schedule, last), next_firing(schedule, last)) == (last, following)
