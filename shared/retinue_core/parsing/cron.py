"""Cron expressions and time zones, as people write them."""

import re
from datetime import datetime
from functools import cache
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator

from retinue_core.errors.suggestions import closest, quoted
from retinue_core.parsing.hints import narrowed

_NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
# By cronsim's names, with how many values each has.
_FIELDS = {
    "second": (60, "0 to 59"),
    "minute": (60, "0 to 59"),
    "hour": (24, "0 to 23"),
    "day-of-month": (31, "a day that one of the months has, or L for the last"),
    "month": (12, "1 to 12 or JAN to DEC"),
    "day-of-week": (7, "0 to 7 or SUN to SAT, where 0 and 7 are Sunday"),
}
_HOW_TO_WRITE = (
    'Write five fields in quotes, as in "0 2 * * *": the minute, hour, day of the month, month and day of the week. '
    "Or write one of @hourly, @daily, @weekly, @monthly and @yearly, or set `every: 90s` in its place."
)
_LONGEST = 1000


def _expression(text: str) -> str:
    from cronsim import CronSim, CronSimError

    fields = _NICKNAMES.get(text.strip().lower(), text).split()
    if fields and fields[0].startswith(("TZ=", "CRON_TZ=")):
        raise ValueError("The time zone is a field of its own. Move it to `zone`.")
    if len(fields) not in (5, 6) or len(text) > _LONGEST:
        raise ValueError(f"This is not a cron expression. {_HOW_TO_WRITE}")
    if "?" in text:  # Quartz and EventBridge, which have it, count the days of the week from another start.
        raise ValueError("Cron has no `?`. Write `*`, with no field for the year, and days of the week as MON to SUN.")
    named = dict(zip(list(_FIELDS)[-len(fields) :], fields, strict=True))
    try:
        CronSim(" ".join(fields), datetime.min)
    except CronSimError as error:
        name = str(error).removeprefix("Bad ")
        six = " Of six fields, the first is the second." if len(fields) == 6 else ""
        raise ValueError(
            f"The {name} field cannot be {quoted(named[name])}. Write {_FIELDS[name][1]}; or `*`, a list, "
            f"a rising range or a step, as in 1,3 or 1-5 or */2.{six}"
        ) from None
    for name, field in named.items():
        if any(int(step) > _FIELDS[name][0] for step in re.findall("/([0-9]+)", field)):
            raise ValueError(f"A step cannot reach past the {name} field's range. For such a period, set `every`.")
    return " ".join(fields)


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"} | {"UTC"}  # `localtime` differs from one machine to the next.


def _zone(name: str) -> str:
    if name in _zones():
        return name
    cities = {zone.rpartition("/")[2]: zone for zone in sorted(_zones(), reverse=True) if "/" in zone}
    meant = closest(name, _zones()) or cities.get(closest(name, cities) or "")
    # An offset's likeliest match is wrong: Etc/GMT+1 is an hour behind UTC.
    is_offset = re.search("[0-9]", name)
    fix = f"Did you mean {quoted(meant)}?" if meant and not is_offset else "Write an IANA name, such as Europe/Oslo."
    raise ValueError(f"There is no time zone {quoted(name)}. {fix}")


Cron = Annotated[str, AfterValidator(_expression), narrowed(type="string", examples=["0 2 * * *", *_NICKNAMES])]
Zone = Annotated[str, AfterValidator(_zone), narrowed(type="string")]
