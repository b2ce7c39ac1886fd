"""What the projection keeps in SQLite: every session, task, commit and result."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import get_args

import msgspec
from msgspec.structs import replace

from retinue_core.service.database import Database
from retinue_core.service.migrations import Schema
from retinue_projection.backfill import backfill
from retinue_projection.memory import MEMORY_SCHEMA, Memory
from retinue_projection.previews import Previews
from retinue_projection.search import SEARCH_SCHEMA, Search
from retinue_projection.spend import SPEND_SCHEMA, Spend, queue_spend
from retinue_projection.threads import SESSIONS_OF_THREADS, THREADS_SCHEMA, Threads
from retinue_projection.views import (
    Change,
    Ending,
    SessionView,
    TaskRecord,
    decode_session,
    status_of,
    step_of,
)
from retinue_projection.waits import WAITS_SCHEMA, Waits, wants_and_waits
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import NO_USAGE, NULL, OutcomeStatus, TaskStatus, Usage
from retinue_proto.graph import Node
from retinue_proto.tasks import ROOT_TASK, SESSION, Entry, Note, TaskSpec

SCANNED_ROWS = 1000  # At a time, with a turn for the rest of the service in between.

_FORMAT_1 = f"""{MEMORY_SCHEMA}
CREATE TABLE IF NOT EXISTS sessions (
    position INTEGER PRIMARY KEY,  -- Derived from the place in COMMITS, so a cursor survives a rebuild.
    id TEXT NOT NULL UNIQUE,
    closed REAL NOT NULL,  -- When, or 0 while it is live.
    status TEXT NOT NULL, retry_of TEXT, record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS sessions_by_status ON sessions (status);
CREATE TABLE IF NOT EXISTS tasks (
    session TEXT, id INTEGER, parent INTEGER NOT NULL, record BLOB NOT NULL,
    node BLOB, status TEXT,  -- While the task is live.
    spent BLOB,  -- If it has spent anything itself.
    PRIMARY KEY (session, id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS live_tasks ON tasks (session, status) WHERE status IS NOT NULL;
CREATE INDEX IF NOT EXISTS children ON tasks (session, parent);
CREATE TABLE IF NOT EXISTS commits (
    session TEXT,
    task INTEGER,  -- The task whose step this is, or 0. One task's rows are its transcript.
    seq INTEGER, at REAL NOT NULL, events BLOB NOT NULL,
    PRIMARY KEY (session, task, seq)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS results (
    position INTEGER PRIMARY KEY, session TEXT NOT NULL UNIQUE, ending BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS board (
    session TEXT, seq INTEGER, place INTEGER, agent TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (session, seq, place)
) WITHOUT ROWID;
"""
_LABELS_RETRIES_AND_PRUNED_IDS = """
CREATE TABLE labels (
    key TEXT, value TEXT, position INTEGER, session TEXT NOT NULL, PRIMARY KEY (key, value, position)
) WITHOUT ROWID;
CREATE INDEX labels_by_session ON labels (session);
CREATE INDEX retries ON sessions (retry_of) WHERE retry_of IS NOT NULL;
CREATE TABLE pruned (hash TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_RESULT_TOTALS = """
CREATE TABLE totals (status TEXT PRIMARY KEY, results INTEGER NOT NULL) WITHOUT ROWID;  -- No prune lowers them.
INSERT INTO totals SELECT status, count(*) FROM sessions WHERE status != 'live' GROUP BY status;
"""
SCHEMA: Schema = [
    _FORMAT_1,
    _LABELS_RETRIES_AND_PRUNED_IDS,
    _RESULT_TOTALS,
    THREADS_SCHEMA,
    SEARCH_SCHEMA + SPEND_SCHEMA,
    backfill,
    "ALTER TABLE sessions ADD COLUMN fork_of TEXT;",
    WAITS_SCHEMA,
]

_STORE_SESSION = """
INSERT OR REPLACE INTO sessions (position, id, closed, status, retry_of, record, started, wants, fork_of, waits)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_SESSIONS_WITH_LIVE_TASKS = """
SELECT sessions.id, position, sessions.record, tasks.id, tasks.record, node
FROM sessions LEFT JOIN tasks INDEXED BY live_tasks ON session = sessions.id AND tasks.status IS NOT NULL
WHERE sessions.id IN (SELECT value FROM json_each(?)) ORDER BY tasks.id
"""

_SPENT_BELOW = """
WITH RECURSIVE below (top, id, spent) AS (
    SELECT id, id, spent FROM tasks WHERE session = :session AND id IN (SELECT value FROM json_each(:ids))
    UNION ALL
    SELECT top, tasks.id, tasks.spent
    FROM below JOIN tasks INDEXED BY children ON session = :session AND parent = below.id
)
SELECT top, spent FROM below WHERE spent IS NOT NULL
"""

# The sessions that meet a condition, with every other session of the same requests, and any further kin.
_FAMILIES = """
WITH RECURSIVE family (id, retry_of, fork_of, position) AS (
    SELECT id, retry_of, fork_of, position FROM sessions WHERE {}
    UNION SELECT kin.id, kin.retry_of, kin.fork_of, kin.position
    FROM family CROSS JOIN sessions AS kin ON kin.id = family.retry_of OR kin.retry_of = family.id {}
)
"""
_FAMILY = _FAMILIES.format("id = ?", "") + "SELECT id FROM family ORDER BY position"
# A request's sessions go together: a further retry reads their work, and must know if any of them completed. The first
# goes first, so that what a prune leaves when it is cut off cannot pass for a whole family. A thread keeps its turns,
# and a fork keeps its origin.
_RECENT_KIN = "coalesce(retry_of, fork_of) IS NOT NULL AND (NOT closed OR closed >= :before)"
_EXPIRED = _FAMILIES.format(_RECENT_KIN, "OR kin.id = family.fork_of") + (
    "SELECT id FROM sessions WHERE closed AND closed < :before AND id NOT IN (SELECT id FROM family) "
    f"AND id NOT IN ({SESSIONS_OF_THREADS}) ORDER BY position"
)
# It skips from key to key, and reads none of the rows between.
_LABEL_KEYS = """
WITH RECURSIVE keys (name) AS (
    SELECT min(key) FROM labels
    UNION ALL SELECT (SELECT min(key) FROM labels WHERE key > name) FROM keys WHERE name NOT NULL
)
SELECT name FROM keys WHERE name NOT NULL LIMIT ?
"""
_SESSION_COLUMNS = {
    "sessions": "id",
    "tasks": "session",
    "commits": "session",
    "results": "session",
    "board": "session",
    "labels": "session",
    "joined": "session",
}
_POSITION_COLUMNS = {"search": "rowid", "unread": "position", "spend": "position"}
_POSITIONS = "SELECT position FROM sessions WHERE id IN (SELECT key FROM json_each(?))"

_encode = msgspec.msgpack.Encoder().encode
_record = msgspec.msgpack.Decoder(TaskRecord).decode
_node = msgspec.msgpack.Decoder(Node).decode
_usage = msgspec.msgpack.Decoder(Usage).decode
_ending = msgspec.msgpack.Decoder(Ending).decode
_events = msgspec.msgpack.Decoder(list[ev.Event]).decode


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.memory, self.threads = Memory(database), Threads(database)
        self.search, self.spend, self.waits = Search(database), Spend(database), Waits(database)
        self.previews = Previews(database)
        self._sessions: dict[str, SessionView] = {}  # Changed since the last flush, like the next two.
        self._tasks: defaultdict[str, dict[int, TaskRecord]] = defaultdict(dict)
        self._stepped: set[tuple[str, int]] = set()
        # How many requests have ended, by status. Each starts at 0, or Prometheus's `increase` would miss the first.
        self.totals: dict[str, int] = dict.fromkeys((*get_args(OutcomeStatus), "refused"), 0)
        database.before_flush = self._queue_changed_rows

    async def load(self) -> None:
        self.totals |= await self._database.read("SELECT status, results FROM totals")

    def record(self, view: SessionView, commit: ev.Commit, change: Change, position: int) -> None:
        queue, step = self._database.queue, step_of(commit)
        row = view.id, step.task if step else SESSION, commit.seq, commit.at, _encode(commit.events)
        queue("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", row)
        self._sessions[view.id] = view
        if not view.position:
            view.position = position
            for key, value in view.summary.labels.items():
                queue("INSERT INTO labels VALUES (?, ?, ?, ?)", (key, value, position, view.id))
        if commit.seq == 1 or change.ending:
            self.search.writer.record(view, commit, change)
        if view.summary.line:
            self.threads.record(view, commit, position)
        for record in change.records:
            self._tasks[view.id][record.id] = record
        if change.ending:
            queue("INSERT INTO results VALUES (?, ?, ?)", (position, view.id, _encode(change.ending)))
            self.totals[view.summary.status] += 1
        if step is None:
            return
        self._stepped.add((view.id, step.task))
        for place, note in enumerate(step.notes):
            queue("INSERT INTO board VALUES (?, ?, ?, ?, ?)", (view.id, commit.seq, place, note.agent, note.text))
        for memory in step.memories:
            self.memory.add(memory, commit)

    def _queue_changed_rows(self) -> None:
        queue = self._database.queue
        for view in self._sessions.values():
            for record in self._tasks[view.id].values():
                node = view.nodes.get(record.id)
                spent = None if record.spent == NO_USAGE else _encode(record.spent)
                live = (_encode(node), status_of(node)) if node else (None, None)
                row = view.id, record.id, record.parent, _encode(record), *live, spent
                queue("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            summary, stored = view.summary, _encode((view.seq, view.frame_seq, view.usage, view.summary))
            columns = view.position, view.id, summary.closed, summary.status, summary.retry_of, stored, view.started
            wants, waits = wants_and_waits(view)
            queue(_STORE_SESSION, (*columns, wants, summary.fork_of, waits))
            queue_spend(queue, view)
        self.search.writer.queue_rows()
        for total in self.totals.items():
            queue("INSERT OR REPLACE INTO totals VALUES (?, ?)", total)
        self.threads.queue_deletions()
        self._tasks, self._sessions, self._stepped = defaultdict(dict), {}, set()

    async def forget(self, closed_before: float) -> int:
        """A few at a time, so that folding goes on meanwhile. Notes that other sessions can recall stay."""
        expired = [session for (session,) in await self._database.read(_EXPIRED, {"before": closed_before})]
        statements = [
            "INSERT OR IGNORE INTO pruned SELECT value FROM json_each(?)",
            *(f"DELETE FROM {table} WHERE {column} IN ({_POSITIONS})" for table, column in _POSITION_COLUMNS.items()),
            *(f"DELETE FROM {t} WHERE {c} IN (SELECT key FROM json_each(?))" for t, c in _SESSION_COLUMNS.items()),
        ]
        for start in range(0, len(expired), limits.PAGE_ITEMS):
            hashes = {session: _hash(session) for session in expired[start : start + limits.PAGE_ITEMS]}
            await self._database.delete(statements, (msgspec.json.encode(hashes).decode(),))
        await self._database.delete(
            ["DELETE FROM memory WHERE scope = 'session' AND session NOT IN (SELECT id FROM sessions)"]
        )
        if expired:
            await self.search.compact()
        return len(expired)

    async def was_pruned(self, session: str) -> bool:
        return bool(await self._database.read_stored("SELECT 1 FROM pruned WHERE hash = ?", (_hash(session),)))

    async def live_statuses(self) -> Counter[TaskStatus]:
        query = "SELECT status, count(*) FROM tasks INDEXED BY live_tasks WHERE status IS NOT NULL GROUP BY status"
        return Counter(dict(await self._database.read(query)))

    async def ended_since(self, since: float) -> dict[str, int]:
        """By status, of the sessions that started at or after that."""
        query = "SELECT value, (SELECT count(*) FROM sessions WHERE status = value AND started >= ?) FROM json_each(?)"
        return dict(await self._database.scan(query, (since, _json_list(self.totals))))

    async def label_keys(self, most: int) -> list[str]:
        return [key for (key,) in await self._database.scan(_LABEL_KEYS, (most,))]

    async def live_sessions(self, after: str, most: int) -> list[str]:
        query = "SELECT DISTINCT session FROM tasks INDEXED BY live_tasks WHERE status IS NOT NULL AND session > ?"
        return [session for (session,) in await self._database.scan(f"{query} ORDER BY 1 LIMIT ?", (after, most))]

    async def restore(self, views: dict[str, SessionView]) -> None:
        """Fill in empty views. One that is no longer empty after the read is newer than what was read.

        A session with rows still to be stored has a view already, since this object holds it.
        """
        rows = await self._database.read_stored(_SESSIONS_WITH_LIVE_TASKS, (_json_list(views),))
        empty = {session: view for session, view in views.items() if not view.seq}
        for session, position, stored, task, record, node in rows:
            if view := empty.get(session):
                if not view.seq:
                    view.position, (view.seq, view.frame_seq, view.usage, view.summary) = (
                        position,
                        decode_session(stored),
                    )
                if task:
                    view.records[task], view.nodes[task] = _record(record), _node(node)

    async def family(self, session: str) -> list[str]:
        """Its request's first session and all the retries, oldest first."""
        return [member for (member,) in await self._database.read(_FAMILY, (session,))]

    async def retries_of(self, sessions: Iterable[str]) -> dict[str, str]:
        """Format 1 let a session have several, of which this gives the latest."""
        query = "SELECT retry_of, id FROM sessions WHERE retry_of IN (SELECT value FROM json_each(?)) ORDER BY position"
        return dict(await self._database.read(query, (_json_list(sessions),)))

    async def opening(self, session: str) -> list[ev.Event]:
        """The events of its first commit. Only they hold its context. None are left once it is pruned."""
        query = "SELECT events FROM commits WHERE session = ? AND task = ? AND seq = 1"
        rows = await self._database.read(query, (session, SESSION))
        return _events(rows[0][0]) if rows else []

    async def root(self, session: str) -> TaskSpec | None:
        return next((event.spec for event in await self.opening(session) if isinstance(event, ev.TaskCreated)), None)

    async def running(self) -> list[tuple[str, TaskRecord]]:
        query = "SELECT session, record FROM tasks INDEXED BY live_tasks WHERE status = 'running'"
        return [(session, _record(row)) for session, row in await self._database.read(query)]

    async def unreported_since(self) -> float | None:
        """When the oldest attempt began that may yet report a value. A tool call may, even after it was cut off."""
        query = (
            "SELECT record FROM tasks INDEXED BY live_tasks "
            "WHERE status IS NOT NULL AND (status = 'running' OR instr(node, ?))"
        )
        records = (_record(row) for (row,) in await self._database.scan(query, (_encode("tool"),)))
        return min((record.claimed or record.started for record in records if record.started), default=None)

    async def ending(self, session: str) -> Ending | None:
        rows = await self._database.read("SELECT ending FROM results WHERE session = ?", (session,))
        return _ending(rows[0][0]) if rows else None

    async def endings_after(self, position: int, most: int) -> list[tuple[int, str, Ending]]:
        rows = await self._database.scan_page(
            "results", "position", "session, ending", "position > ?", position, most=most
        )
        return [(at, session, _ending(row)) for at, session, row in rows]

    async def tasks(self, session: str, ids: Sequence[int]) -> list[TaskRecord]:
        query = "SELECT record FROM tasks WHERE session = ? AND id IN (SELECT value FROM json_each(?))"
        wanted = set(ids)
        return await self._records(query, session, _json_list(ids), lambda record: record.id in wanted)

    async def size_of_tasks(self, session: str, ids: Sequence[int]) -> int:
        """Of their records, once for each time that they are named."""
        query = "SELECT total(length(record)) FROM json_each(?) CROSS JOIN tasks ON session = ? AND tasks.id = value"
        return int((await self._database.scan(query, (_json_list(ids), session)))[0][0])

    async def all_tasks(self, session: str) -> list[TaskRecord]:
        """Without their results, which could be gigabytes."""
        records: list[TaskRecord] = []
        where, last = "session = ? AND id > ?", 0
        while rows := await self._database.scan_page("tasks", "id", "record", where, session, last, most=SCANNED_ROWS):
            last = rows[-1][0]
            for record in (_record(row) for _, row in rows):
                record.outcome = record.outcome and replace(record.outcome, result=NULL)
                records.append(record)
        return records

    async def specs(self, session: str, tasks: Iterable[TaskRecord], inputs: bool = True) -> dict[int, TaskSpec]:
        """A spec is stored once, in the commit that made its task. Without `inputs`, only the root keeps its own."""
        wanted = {task.id: task.born for task in tasks}
        commits, specs = sorted(set(wanted.values())), {}
        table = "json_each(?) CROSS JOIN commits"
        where = "session = ? AND task = json_extract(value, '$[0]') AND seq = json_extract(value, '$[1]')"
        while some := commits[:SCANNED_ROWS]:
            rows = await self._database.scan_page(
                table, "key", "events", where, _json_list(some), session, most=len(some)
            )
            del commits[: rows[-1][0] + 1 if rows else None]
            for event in (event for _, row in rows for event in _events(row)):
                if isinstance(event, ev.TaskCreated | ev.TaskRefused) and event.task in wanted:
                    is_whole = inputs or event.task == ROOT_TASK
                    specs[event.task] = event.spec if is_whole else replace(event.spec, input=NULL)
        return specs

    async def commits_after(self, session: str, seq: int, most: int) -> list[ev.Commit]:
        # Commits count without gaps, so this range holds the page.
        where = "session = ? AND seq > ? AND seq <= ?"
        rows = await self._database.scan_page(
            "commits", "seq", "at, events", where, session, seq, seq + most, most=most
        )
        return [ev.Commit(session, number, at, _events(events)) for number, at, events in rows]

    async def entries(self, session: str, task: int) -> AsyncGenerator[Entry, None]:
        """A task's transcript, read a page at a time."""
        where, seq = "session = ? AND task = ? AND seq > ?", 0
        while rows := await self._database.scan_page(
            "commits", "seq", "events", where, session, task, seq, most=SCANNED_ROWS
        ):
            seq = rows[-1][0]
            for step in (_events(row)[0] for _, row in rows):
                for entry in step.entries if isinstance(step, ev.StepRecorded) else ():
                    yield entry

    async def children(self, session: str, task: int) -> list[TaskRecord]:
        query = "SELECT record FROM tasks INDEXED BY children WHERE session = ? AND parent = ?"
        return await self._records(query, session, task, lambda record: record.parent == task)

    async def _records(
        self, query: str, session: str, parameter: object, matches: Callable[[TaskRecord], bool]
    ) -> list[TaskRecord]:
        """A worker waits for these, so what is not yet stored is taken from memory."""
        changed = {record.id: record for record in self._tasks.get(session, {}).values() if matches(record)}
        stored = (_record(row) for (row,) in await self._database.read_stored(query, (session, parameter)))
        return list(({record.id: record for record in stored} | changed).values())

    async def spent_below(self, session: str, ids: Sequence[int]) -> dict[int, Usage]:
        totals = dict.fromkeys(ids, NO_USAGE)
        for top, spent in await self._database.scan(_SPENT_BELOW, {"session": session, "ids": _json_list(ids)}):
            totals[top] += _usage(spent)
        return totals

    async def steps(self, session: str, task: int, last_seq: int | None = None) -> list[ev.StepRecorded]:
        query = "SELECT events FROM commits WHERE session = ? AND task = ? AND seq <= coalesce(?, seq) ORDER BY seq"
        read = self._database.read if (session, task) in self._stepped else self._database.read_stored
        steps = (_events(row)[0] for (row,) in await read(query, (session, task, last_seq)))
        return [step for step in steps if isinstance(step, ev.StepRecorded)]

    async def board(self, session: str) -> list[Note]:
        query = "SELECT agent, text FROM board WHERE session = ? ORDER BY seq, place"
        return [Note(*row) for row in await self._database.read(query, (session,))]


def _hash(session: str) -> str:
    """An id may tell of what was to be forgotten, and may be long."""
    return hashlib.sha256(session.encode()).hexdigest()[:24]


def _json_list(ids: Iterable[object]) -> str:
    return msgspec.json.encode(list(ids)).decode()
