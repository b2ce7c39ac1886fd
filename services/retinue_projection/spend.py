"""What each session has spent, by agent and model, and the sums of that."""

import itertools
from typing import Any

import msgspec
from msgspec.structs import astuple

from retinue_core.bus.clock import broker_clock
from retinue_core.formats.fields import rfc3339
from retinue_core.service.database import Database
from retinue_projection.search import seconds_of
from retinue_projection.sql import Queue
from retinue_projection.views import SessionView
from retinue_proto import limits
from retinue_proto.base import NO_USAGE, RetinueError, Usage
from retinue_proto.finding import LABEL_PREFIX, SpendBucket, SpendReport, SpendRequest, SpendRow, Unpriced

SPEND_SCHEMA = """
CREATE TABLE spend (
    position INTEGER, agent TEXT,
    model TEXT,  -- Empty for tool calls, and for the requests of format 1, which did not record it.
    unpriced INTEGER, started REAL NOT NULL,
    requests INTEGER, tool_calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, total_tokens INTEGER,
    cost_usd REAL,
    PRIMARY KEY (position, agent, model, unpriced)
) WITHOUT ROWID;
CREATE INDEX spend_by_agent ON spend (  -- It has every column, so a sum needs neither the table nor a sort.
    agent, model, unpriced, started, requests, tool_calls, input_tokens, output_tokens, total_tokens, cost_usd
);
"""
COST_DIGITS = 9  # Below that, a sum depends on where the flushes fell.

_USAGE = Usage.__struct_fields__
_ADD = (
    f"INSERT INTO spend VALUES (?, ?, ?, ?, ?{', ?' * len(_USAGE)}) ON CONFLICT (position, agent, model, unpriced) "
    f"DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in _USAGE)}"
)
_IN_PERIOD = "started >= :since AND started < :until"
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in _USAGE)
_SHARES = (
    f"SELECT agent, model, unpriced, {_SUMS} FROM spend INDEXED BY spend_by_agent WHERE {_IN_PERIOD} {{}} "
    "GROUP BY agent, model, unpriced"
)
_SPENT = "(requests OR tool_calls OR total_tokens OR cost_usd)"  # A request that was refunded leaves a row of zeros.
_ROW = (
    f"{_SUMS}, sum(requests) FILTER (WHERE unpriced), sum(total_tokens) FILTER (WHERE unpriced), "
    f"json_group_array(DISTINCT model) FILTER (WHERE unpriced AND {_SPENT})"
)
# One statement, so that the rows and the total are of the same moment.
_REPORT = f"""
WITH shares AS ({_SHARES.format("")})
SELECT NULL, {_ROW} FROM shares
UNION ALL SELECT NULL, {_ROW} FROM {{rest}}
UNION ALL SELECT * FROM (
    SELECT {{key}}, {_ROW} FROM {{keyed}} AND {_SPENT} GROUP BY 1
    ORDER BY round(sum(cost_usd), {COST_DIGITS}) DESC, sum(total_tokens) DESC, 1 LIMIT :most
)
"""
_BY = {
    key: _REPORT.format(key=key, keyed=f"shares WHERE {key} != ''", rest=f"shares WHERE {key} = ''")
    for key in ("agent", "model")
}
# The bound on positions spares a look-up for each session from before the period.
_LABELLED = "key = :label AND position >= (SELECT min(+position) FROM sessions WHERE started >= :since)"
_BY_LABEL = _REPORT.format(
    key="value",
    keyed=f"labels CROSS JOIN spend USING (position) WHERE {_LABELLED} AND {_IN_PERIOD}",
    rest="(" + _SHARES.format(f"AND position NOT IN (SELECT position FROM labels WHERE {_LABELLED})") + ")",
)
# A key's place among those that are told apart, or their number for any other.
_PLACE = "CASE {} " + " ".join(f"WHEN :key{n} THEN {n}" for n in range(limits.SPEND_SERIES)) + " ELSE :others END"
_BUCKETS = (
    f"SELECT CAST((started - :since) / :every AS INTEGER), {{place}}, {_ROW} FROM spend INDEXED BY spend_by_agent "
    f"WHERE {_IN_PERIOD} AND {_SPENT} GROUP BY 1, 2 ORDER BY 1, 2"
)
_BUCKETS_BY = {key: _BUCKETS.format(place=_PLACE.format(key)) for key in _BY}
_HAS_VALUE = "WHEN position IN (SELECT position FROM labels WHERE key = :label AND value = :key{0}) THEN {0}"
_BUCKETS_BY_LABEL = _BUCKETS.format(
    place=f"CASE {' '.join(map(_HAS_VALUE.format, range(limits.SPEND_SERIES)))} ELSE :others END"
)

_names = msgspec.json.Decoder(list[str]).decode


def queue_spend(queue: Queue, view: SessionView) -> None:
    """Add what the session has spent since the last call."""
    for (agent, model), usage in view.spend.items():
        if usage != NO_USAGE:
            name, is_priced = (model.model, model.is_priced) if model else ("", True)
            queue(_ADD, (view.position, agent, name, not is_priced, view.started, *astuple(usage)))
    view.spend.clear()


class Spend:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def report(self, request: SpendRequest) -> SpendReport:
        label, (since, until) = request.by.removeprefix(LABEL_PREFIX), seconds_of(request)
        if not label.strip() or len(label.encode()) > limits.LABEL_KEY_BYTES:
            raise RetinueError("invalid", f"`by` must be agent, model or a label's key; got {request.by[:80]!r}.")
        _check_buckets(request, since, until)
        values = {"label": label, "since": since, "until": until, "most": limits.PAGE_ITEMS + 1}
        found = await self._database.scan(_BY.get(request.by, _BY_LABEL), values)
        total, rest, *rows = (_row(*columns) for columns in found)
        shown = rows[: limits.PAGE_ITEMS] + [rest] * (rest.usage != NO_USAGE)
        buckets = await self._buckets(request, values, rows) if request.every else []
        return SpendReport(request.by, shown, total, len(rows) > limits.PAGE_ITEMS, buckets)

    async def _buckets(self, request: SpendRequest, values: dict[str, Any], rows: list[SpendRow]) -> list[SpendBucket]:
        keys = [*(row.key for row in rows), *[None] * limits.SPEND_SERIES][: limits.SPEND_SERIES]
        named = {f"key{place}": key for place, key in enumerate(keys)} | {"others": len(keys), "every": request.every}
        found = await self._database.scan(_BUCKETS_BY.get(request.by, _BUCKETS_BY_LABEL), values | named)
        return [
            SpendBucket(
                rfc3339(values["since"] + bucket * request.every),
                [_row([*keys, None][place], *columns) for _, place, *columns in shares],
            )
            for bucket, shares in itertools.groupby(found, lambda row: row[0])
        ]


def _check_buckets(request: SpendRequest, since: float, until: float) -> None:
    if request.every is None:
        return
    if request.since is None:
        raise RetinueError("invalid", "`every` needs `since`, at which the first bucket starts.")
    if min(until, broker_clock.now()) - since > request.every * limits.SPEND_BUCKETS:
        message = f"That period has over {limits.SPEND_BUCKETS} buckets. Give a larger `every`, or a shorter period."
        raise RetinueError("invalid", message)


def _row(key: str | None, *columns: Any) -> SpendRow:
    *counts, cost, requests, tokens = (column or 0 for column in columns[:-1])
    usage = Usage(*counts, cost_usd=round(float(cost), COST_DIGITS))  # type: ignore[misc]
    return SpendRow(key, usage, Unpriced(requests, tokens, tuple(sorted(filter(None, _names(columns[-1]))))))
