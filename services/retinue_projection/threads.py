"""Which sessions are the turns of which thread. Their messages are stored once, with each session's own commits."""

from typing import NamedTuple

import msgspec

from retinue_core.formats.fields import rfc3339
from retinue_core.service.database import Database
from retinue_projection.records import decode_session
from retinue_projection.views import SessionView
from retinue_proto import events as ev
from retinue_proto.doubts import Doubt
from retinue_proto.lines import thread_of
from retinue_proto.threads import ThreadSummary

THREADS_SCHEMA = """
CREATE TABLE turns (
    thread TEXT, position INTEGER,  -- Of the commit with which the turn began.
    session TEXT NOT NULL, agent TEXT NOT NULL, retry_of TEXT, began REAL NOT NULL, ended REAL,
    speaker TEXT, doubts BLOB,  -- What it left to the next turn, if it took the thread over.
    PRIMARY KEY (thread, position)
) WITHOUT ROWID;
CREATE INDEX turns_by_session ON turns (session);
CREATE TABLE threads (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;  -- Of its latest turn.
CREATE INDEX threads_by_position ON threads (position);
CREATE TABLE joined (session TEXT PRIMARY KEY, turn TEXT NOT NULL) WITHOUT ROWID;  -- Messages that steered a turn.
"""
LAST_POSITION = 2**63 - 1

SESSIONS_OF_THREADS = (
    "SELECT session FROM turns UNION ALL SELECT session FROM joined WHERE turn IN (SELECT session FROM turns)"
)
_EXPIRE = (
    """DELETE FROM threads WHERE NOT EXISTS (
        SELECT 1 FROM turns JOIN sessions ON id = session WHERE thread = name AND (NOT closed OR closed >= :before)
    )""",
    "DELETE FROM turns WHERE thread NOT IN (SELECT name FROM threads)",
)
_SUMMARIES = """
SELECT name, threads.position, turns.session, turns.ended IS NULL, coalesce(turns.ended, turns.began),
    (SELECT json_array(count(*), min(began), json_group_array(DISTINCT speaker)) FROM turns WHERE thread = name),
    (SELECT agent FROM turns WHERE thread = name ORDER BY position LIMIT 1),
    (SELECT speaker FROM turns WHERE thread = name AND speaker IS NOT NULL ORDER BY position DESC LIMIT 1),
    (SELECT record FROM turns JOIN sessions ON id = session WHERE thread = name ORDER BY turns.position LIMIT 1)
FROM threads CROSS JOIN turns ON thread = name AND turns.position = threads.position
WHERE {} ORDER BY threads.position DESC LIMIT ?
"""

_doubts = msgspec.msgpack.Decoder(tuple[Doubt, ...]).decode
_totals = msgspec.json.Decoder(tuple[int, float, list[str | None]]).decode


class TurnRow(NamedTuple):
    position: int
    session: str
    agent: str
    retry_of: str | None
    ended: float | None
    speaker: str | None


class Threads:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._deleted: list[tuple[str, int]] = []

    def record(self, view: SessionView, commit: ev.Commit, position: int) -> None:
        summary, thread = view.summary, thread_of(view.summary.line)
        for event in commit.events if thread else ():
            if isinstance(event, ev.TurnJoined):
                self._database.queue("INSERT INTO joined VALUES (?, ?)", (view.id, event.turn))
            if isinstance(event, ev.TurnBegan):
                summary.turn = position, commit.at
                self._database.queue("INSERT OR REPLACE INTO threads VALUES (?, ?)", (thread, position))
                left: tuple[object, ...] = None, None, None
            elif isinstance(event, ev.TurnEnded):
                left = commit.at, event.speaker or None, msgspec.msgpack.encode(event.doubts) if event.doubts else None
            else:
                continue
            assert summary.turn
            row = thread, summary.turn[0], view.id, summary.name, summary.retry_of, summary.turn[1], *left
            self._database.queue("INSERT OR REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def delete(self, key: str, position: int) -> None:
        self._deleted.append((thread_of(key), position))

    def queue_deletions(self) -> None:
        """Call it just before a flush, so that they follow the rows that they delete."""
        for deleted in self._deleted:
            self._database.queue("DELETE FROM turns WHERE thread = ? AND position < ?", deleted)
            self._database.queue("DELETE FROM threads WHERE name = ? AND position < ?", deleted)
        self._deleted = []

    async def expire(self, closed_before: float) -> None:
        """Call it between two appends. The sessions of an expired thread can then be pruned like any others."""
        await self._database.flush()
        await self._database.execute(_EXPIRE, {"before": closed_before})

    async def turns(self, thread: str, before: int = LAST_POSITION) -> list[TurnRow]:
        """Oldest first."""
        query = "SELECT position, session, agent, retry_of, ended, speaker FROM turns WHERE thread = ? AND position < ?"
        return list(map(TurnRow._make, await self._database.read(f"{query} ORDER BY position", (thread, before))))

    async def place_of(self, session: str) -> tuple[str, int, str | None]:
        """The thread and the position of a turn, and the session that it retries."""
        rows = await self._database.read("SELECT thread, position, retry_of FROM turns WHERE session = ?", (session,))
        return rows[0] if rows else ("", 0, None)

    async def doubts(self, session: str) -> tuple[Doubt, ...]:
        rows = await self._database.read("SELECT doubts FROM turns WHERE session = ?", (session,))
        return _doubts(rows[0][0]) if rows and rows[0][0] else ()

    async def summary(self, thread: str) -> ThreadSummary | None:
        return next((summary for _, summary in await self._summaries("name = ?", thread, 1)), None)

    async def summaries_before(self, position: int, most: int, prefix: str = "") -> list[tuple[int, ThreadSummary]]:
        return await self._summaries("threads.position < ? AND instr(name, ?) = 1", position, prefix, most)

    async def _summaries(self, where: str, *parameters: object) -> list[tuple[int, ThreadSummary]]:
        rows, found = await self._database.scan(_SUMMARIES.format(where), parameters), []
        for name, at, latest, is_live, updated, totals, first, speaker, opener in rows:
            turns, began, speakers = _totals(totals)
            agents, times = tuple(dict.fromkeys(filter(None, (first, *speakers)))), (rfc3339(began), rfc3339(updated))
            by = decode_session(opener)[-1].started_by if opener else None
            found.append((at, ThreadSummary(name, speaker or first, turns, *times, latest, bool(is_live), agents, by)))
        return found
