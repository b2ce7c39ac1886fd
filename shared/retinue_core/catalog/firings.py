"""When a schedule fires, in seconds since the epoch.

cronsim only matches times on a clock with no zone. Around a change of offset its own two directions disagree, so
the zone is applied here, by the rules of Debian's cron. A job whose minute or hour starts with `*` fires whenever the
zone's clocks match. Any other fires when they first reach or pass its time.
"""

import math
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from retinue_proto.catalog import Schedule

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400  # No zone changes its offset and back within this.
_HORIZON = 50 * 366 * _DAY  # cronsim gives up after as long.


def next_firing(schedule: Schedule, after: float) -> float | None:
    """The first that is strictly later. None if there is none within 50 years."""
    if schedule.every:
        return min(time for time in _multiples_near(after, schedule.every) if time > after)
    return _Cron(schedule).nearest(math.floor(after), 1)


def latest_firing(schedule: Schedule, now: float) -> float | None:
    """The last at or before `now`."""
    if schedule.every:
        return max(time for time in _multiples_near(now, schedule.every) if time <= now)
    return _Cron(schedule).nearest(math.floor(now) + 1, -1)


def _multiples_near(time: float, period: float) -> list[float]:
    """Several, since rounding may put a product on either side of `time`."""
    return [(time // period + shift) * period for shift in (-1, 0, 1, 2)]


class _Cron:
    """Times are whole seconds. A `reading` is a time plus the zone's offset, and `direction` is 1 or -1."""

    def __init__(self, schedule: Schedule) -> None:
        self._expression = schedule.cron
        self._zone = UTC if schedule.zone == "UTC" else ZoneInfo(schedule.zone)

    def nearest(self, time: int, direction: int) -> float | None:
        """The first firing strictly beyond `time`."""
        minute, hour = self._expression.split()[-5:-3]
        search = self._whenever_matched if "*" in (minute[0], hour[0]) else self._once_reached
        found = search(time + direction, direction)
        return None if found is None else float(found)

    def _whenever_matched(self, start: int, direction: int) -> int | None:
        time = start
        while abs(time - start) < _HORIZON:
            offset = self._offset(time)
            if (reading := self._match(time + offset, direction)) is None:
                break
            if (change := self._change(time, reading - offset)) is None:
                return reading - offset
            time = change
        return None

    def _once_reached(self, start: int, direction: int) -> int | None:
        bound = self._highest_reading(start - 1) + 1 if direction > 0 else self._highest_reading(start)
        if (reading := self._match(bound, direction)) is None:
            return None
        shown = (_EPOCH + timedelta(seconds=reading)).replace(tzinfo=self._zone)
        first, second = int(shown.timestamp()), int(shown.replace(fold=1).timestamp())
        # The two readings of a skipped time come in reverse order, with the change between them.
        return self._change(second, first) if second < first else first

    def _highest_reading(self, time: int) -> int:
        """The highest reading up to `time`. While an hour repeats, it is the last before the clocks went back."""
        shown = datetime.fromtimestamp(time, self._zone)
        if shown.fold:
            time = self._change(time, int(shown.replace(fold=0).timestamp())) or time
        return time + self._offset(time)

    def _match(self, reading: int, direction: int) -> int | None:
        """The first reading at or beyond this one that the expression matches."""
        from cronsim import CronSim

        found = next(CronSim(self._expression, _EPOCH + timedelta(seconds=reading - direction), direction < 0), None)
        return None if found is None else int((found - _EPOCH).total_seconds())

    def _change(self, start: int, end: int) -> int | None:
        """The first time on the way from `start` to `end` that has another offset."""
        offset, direction = self._offset(start), 1 if start <= end else -1
        for probe in (*range(start, end, direction * _DAY), end):
            if self._offset(probe) != offset:
                times = range(start, probe + direction, direction)
                return times[bisect_left(times, True, key=lambda time: self._offset(time) != offset)]
        return None

    def _offset(self, time: int) -> int:
        return int((datetime.fromtimestamp(time, self._zone).utcoffset() or timedelta()).total_seconds())
