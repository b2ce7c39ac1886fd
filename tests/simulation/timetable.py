"""When a schedule is due, found by watching a zone's clock tick. It shares nothing with the product's search."""

from datetime import UTC, datetime


def cron_firings(ticks, offset_at, matches, is_fixed):
    """`matches` takes what the clock shows, in seconds. A fixed time fires when that first reaches or passes it."""
    firings, highest = [], ticks[0] + offset_at(ticks[0]) - ticks.step
    for time in ticks:
        shown = time + offset_at(time)
        if any(map(matches, range(shown, highest, -ticks.step) if is_fixed else [shown])):
            firings.append(time)
        highest = max(highest, shown)
    return firings


def firing_of(session):
    """The schedule and the time that a session's id names."""
    name, _, time = session.rpartition("-")
    return name, datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
