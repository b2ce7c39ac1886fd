"""Find sessions by any mix of filters.

A session is one row of a full-text index, with its name, status, thread and labels as tokens beside its words. FTS5
intersects tokens by skipping ahead in each one's list, so a common filter costs little beside a rare one.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping

from retinue_core.service.database import Database
from retinue_projection.sql import Queue, as_json
from retinue_projection.views import Change, SessionView
from retinue_projection.words import phrases, tag, words_in
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import NULL, Blob, RetinueError, Value
from retinue_proto.finding import SpendRequest
from retinue_proto.lines import thread_of
from retinue_proto.reports import ListRequest

ReadBlob = Callable[[Blob], Awaitable[bytes]]

LARGE_VALUES = 64  # In one transaction.
LARGE_VALUES_REST = 1.0
MERGED_PAGES = 500  # In one transaction.

SEARCH_SCHEMA = """
CREATE VIRTUAL TABLE search USING fts5(tags, input, result, tokenize = ascii, columnsize = 0);  -- By position.
CREATE TABLE unread (  -- Values in the Object Store whose words are not yet in `search`.
    position INTEGER, part TEXT, digest TEXT NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (position, part)
) WITHOUT ROWID;
ALTER TABLE sessions ADD COLUMN started REAL;
ALTER TABLE sessions ADD COLUMN wants TEXT;
CREATE INDEX sessions_by_start ON sessions (started);
CREATE INDEX sessions_by_wants ON sessions (wants) WHERE wants IS NOT NULL;
"""
# Partitions append independently, so positions are only roughly in the order of time.
_SPAN = "SELECT min(position), max(position) FROM sessions WHERE started >= ? AND started < ?"
_BY_WANTS = "sessions INDEXED BY sessions_by_wants"
_WANTING = "wants IN (SELECT value FROM json_each(:wants)) AND position BETWEEN :first AND :last"
_WAITING = "SELECT position FROM sessions WHERE waits IN (SELECT value FROM json_each(:waits))"
_OPEN = "SELECT position FROM sessions INDEXED BY sessions_by_waits WHERE waits IS NOT NULL"
_SOUGHT = "(instr(lower(id), lower(:sought)) OR position IN (SELECT rowid FROM search(:named_or_said)))"
_READ = (
    "SELECT json_extract(value, '$[0]') AS position, json_extract(value, '$[1]') AS part, "
    "json_extract(value, '$[2]') AS words FROM json_each(:rows)"
)
_ADD_WORDS = (
    f"UPDATE search SET input = words FROM ({_READ}) WHERE part = 'input' AND search.rowid = position",
    f"UPDATE search SET result = words FROM ({_READ}) WHERE part = 'result' AND search.rowid = position",
    f"DELETE FROM unread WHERE (position, part) IN (SELECT position, part FROM ({_READ}))",
)


class SearchWriter:
    """A session's row is written when it starts and when it ends, or once if no flush falls between."""

    def __init__(self, queue: Queue) -> None:
        self.has_unread = asyncio.Event()
        self._queue = queue
        self._changed: dict[int, tuple[SessionView, dict[str, str]]] = {}

    def record(self, view: SessionView, commit: ev.Commit, change: Change) -> None:
        if commit.seq == 1:
            inputs = (event.spec.input for event in commit.events if isinstance(event, ev.TaskCreated))
            self._add(view, "input", next(inputs, NULL))
        if change.ending:
            self._add(view, "result", change.ending.outcome.result if change.ending.outcome else NULL)

    def _add(self, view: SessionView, part: str, value: Value) -> None:
        _, words = self._changed.setdefault(view.position, (view, {}))
        words[part] = words_in(value) if isinstance(value, bytes) else ""
        if isinstance(value, Blob) and value.size <= limits.SEARCHED_VALUE_BYTES:
            self._queue("INSERT INTO unread VALUES (?, ?, ?, ?)", (view.position, part, value.digest, value.size))
            self.has_unread.set()

    def queue_rows(self) -> None:
        """In order, since FTS5 begins a new segment whenever a rowid is lower than the last."""
        for position, (view, words) in sorted(self._changed.items()):
            summary = view.summary
            tags = " ".join(_tags(summary.status, summary.name, thread_of(summary.line) or None, summary.labels))
            tags += f" {tag('started_by', summary.started_by)}" if summary.started_by else ""
            if "input" in words:
                row = position, tags, words["input"], words.get("result", "")
                self._queue("INSERT INTO search (rowid, tags, input, result) VALUES (?, ?, ?, ?)", row)
            else:
                self._queue("UPDATE search SET tags = ?, result = ? WHERE rowid = ?", (tags, words["result"], position))
        self._changed = {}


class Search:
    def __init__(self, database: Database) -> None:
        self.writer = SearchWriter(database.queue)
        self._database = database
        self._reading = asyncio.Lock()

    async def sessions_before(
        self,
        position: int,
        request: ListRequest,
        most: int,
        is_lacking: Callable[[str], bool],
        waits: list[str] | None = None,
    ) -> list[tuple[int, str]]:
        """Positions and ids, newest first. For `blocked` it gives those that may be, by what they want."""
        is_blocked = request.status == "blocked"
        status = None if request.status in ("blocked", "open") else request.status
        terms = [*_tags(status, request.name, request.thread, request.labels or {})]
        terms += [tag("started_by", request.started_by)] if request.started_by is not None else ()
        terms += phrases(request.text) if request.text is not None else ()
        since, until = seconds_of(request)
        first, last = 0, position - 1
        if request.since or request.until:
            [(first, latest)] = await self._database.scan(_SPAN, (since, until))
            if first is None:
                return []
            last = min(last, latest)
        values = {"waits": as_json(waits), "first": first, "last": last, "since": since, "until": until, "most": most}
        table, key, conditions = "sessions", "position", ["+started >= :since AND +started < :until"]
        if terms:
            table, key = "search CROSS JOIN sessions ON position = search.rowid", "search.rowid"
            conditions.append("search MATCH :terms")
        if waits is not None:
            conditions.append(f"{'+' if terms else ''}{key} IN ({_WAITING})")
        elif request.status == "open":
            conditions.append(f"{'+' if terms else ''}{key} IN ({_OPEN})")
        if sought := (request.search or "").strip():
            conditions.append(_SOUGHT)
            values |= {"sought": sought, "named_or_said": _named_or_said(sought)}
        lacking: list[str] = []
        if is_blocked:
            wanted = await self._database.scan("SELECT DISTINCT wants FROM sessions WHERE wants IS NOT NULL")
            if not (lacking := [wants for (wants,) in wanted if is_lacking(wants)]):
                return []
            if terms:  # The `+` keeps the list from driving the query, since FTS5 is slow to look up one row.
                conditions.append(f"+{key} IN (SELECT position FROM {_BY_WANTS} WHERE {_WANTING})")
            else:
                table, conditions = _BY_WANTS, [*conditions, _WANTING]
        query = (
            f"SELECT position, id FROM {table} WHERE {key} BETWEEN :first AND :last AND {' AND '.join(conditions)} "
            f"ORDER BY {key} DESC LIMIT :most"
        )
        return await self._database.scan(query, values | {"terms": " AND ".join(terms), "wants": as_json(lacking)})

    async def run(self, read: ReadBlob) -> None:
        """Index the large values, for which the fold does not wait."""
        while True:
            await asyncio.sleep(LARGE_VALUES_REST)
            self.writer.has_unread.clear()
            await self.catch_up(read)
            await self.writer.has_unread.wait()

    async def catch_up(self, read: ReadBlob) -> None:
        """Index every large value that has been folded."""
        query, is_behind = "SELECT position, part, digest, size FROM unread LIMIT ?", True
        while is_behind:
            async with self._reading:
                unread = await self._database.read(query, (LARGE_VALUES,))
                if rows := [(at, part, await _words_of(Blob(*blob), read)) for at, part, *blob in unread]:
                    # Shielded, since a caller that times out must not leave half of a transaction behind.
                    await asyncio.shield(self._database.execute(_ADD_WORDS, {"rows": as_json(rows)}))
            is_behind = len(unread) == LARGE_VALUES

    async def compact(self) -> None:
        """A deleted row's words stay in the file until their segments are merged. A negative count merges them all."""
        [(pages,)] = await self._database.read("SELECT count(*) FROM search_data")
        for count in (-MERGED_PAGES, *[MERGED_PAGES] * (pages // MERGED_PAGES + 1)):
            await self._database.delete(["INSERT INTO search (search, rank) VALUES ('merge', ?)"], (count,))


def seconds_of(period: ListRequest | SpendRequest) -> tuple[float, float]:
    since = period.since.timestamp() if period.since else -math.inf
    until = period.until.timestamp() if period.until else math.inf
    if since > until:
        raise RetinueError("invalid", "`since` is later than `until`, so no session can match. Swap them.")
    return since, until


async def _words_of(blob: Blob, read: ReadBlob) -> str:
    try:
        return words_in(await read(blob))
    except RetinueError as error:
        if error.code != "lost_value":
            raise
        return ""


def _named_or_said(sought: str) -> str:
    words = " AND ".join(phrases(sought, "search", may_be_none=True))
    return tag("name", sought) + (words and f" OR ({words})")


def _tags(status: str | None, name: str | None, thread: str | None, labels: Mapping[str, str]) -> Iterator[str]:
    facts = ("status", status), ("name", name), ("thread", thread)
    yield from (tag(kind, value) for kind, value in facts if value is not None)
    yield from (tag("label", *label) for label in labels.items())
