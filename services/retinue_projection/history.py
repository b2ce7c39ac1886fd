"""Write and read what the projection keeps in SQLite: every session, task, commit and result."""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import get_args

import msgspec
from msgspec.structs import replace

from retinue_core.service.database import Database
from retinue_projection.memory import Memory
from retinue_projection.previews import Previews
from retinue_projection.pruning import Pruning
from retinue_projection.records import Ending, TaskRecord, decode_ending, decode_events, decode_session, decode_task
from retinue_projection.search import Search
from retinue_projection.spend import Spend, queue_spend
from retinue_projection.sql import FAMILIES, as_json
from retinue_projection.threads import Threads
from retinue_projection.views import Change, SessionView, status_of, step_of
from retinue_projection.waits import Waits, wants_and_waits
from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE, NULL, OutcomeStatus, TaskStatus, Usage
from retinue_proto.graph import Node
from retinue_proto.tasks import ROOT_TASK, SESSION, Entry, Note, TaskSpec

SCANNED_ROWS = 1000  # At a time, with a turn for the rest of the service in between.

_STORE_SESSION = """
INSERT OR REPLACE INTO sessions (position, id, closed, status, retry_of, record, started, wants, fork_of, waits)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_SESSIONS_WITH_LIVE_TASKS = """
SELECT sessions.id, position, sessions.record, tasks.id, tasks.record, node
FROM sessions LEFT JOIN tasks INDEXED BY live_tasks ON session = sessions.id AND tasks.status IS NOT NULL
WHERE sessions.id IN (SELECT value FROM json_each(?)) ORDER BY tasks.id
"""

_FAMILY = FAMILIES.format("id = ?", "") + "SELECT id FROM family ORDER BY position"
_SPENT_BELOW = """
WITH RECURSIVE below (top, id, spent) AS (
    SELECT id, id, spent FROM tasks WHERE session = :session AND id IN (SELECT value FROM json_each(:ids))
    UNION ALL
    SELECT top, tasks.id, tasks.spent
    FROM below JOIN tasks INDEXED BY children ON session = :session AND parent = below.id
)
SELECT top, spent FROM below WHERE spent IS NOT NULL
"""

# It skips from key to key, and reads none of the rows between.
_LABEL_KEYS = """
WITH RECURSIVE keys (name) AS (
    SELECT min(key) FROM labels
    UNION ALL SELECT (SELECT min(key) FROM labels WHERE key > name) FROM keys WHERE name NOT NULL
)
SELECT name FROM keys WHERE name NOT NULL LIMIT ?
"""

_encode = msgspec.msgpack.Encoder().encode
_decode_node = msgspec.msgpack.Decoder(Node).decode
_decode_usage = msgspec.msgpack.Decoder(Usage).decode


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.memory, self.threads = Memory(database), Threads(database)
        self.search, self.spend, self.waits = Search(database), Spend(database), Waits(database)
        self.previews, self.pruning = Previews(database), Pruning(database, self.search)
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

    async def live_statuses(self) -> Counter[TaskStatus]:
        query = "SELECT status, count(*) FROM tasks INDEXED BY live_tasks WHERE status IS NOT NULL GROUP BY status"
        return Counter(dict(await self._database.read(query)))

    async def ended_since(self, since: float) -> dict[str, int]:
        """How many of the sessions that started at or after `since` have ended, by status."""
        query = "SELECT value, (SELECT count(*) FROM sessions WHERE status = value AND started >= ?) FROM json_each(?)"
        return dict(await self._database.scan(query, (since, as_json(list(self.totals)))))

    async def label_keys(self, most: int) -> list[str]:
        return [key for (key,) in await self._database.scan(_LABEL_KEYS, (most,))]

    async def live_sessions(self, after: str, most: int) -> list[str]:
        query = "SELECT DISTINCT session FROM tasks INDEXED BY live_tasks WHERE status IS NOT NULL AND session > ?"
        return [session for (session,) in await self._database.scan(f"{query} ORDER BY 1 LIMIT ?", (after, most))]

    async def restore(self, views: dict[str, SessionView]) -> None:
        """Fill in empty views. One that is no longer empty after the read is newer than what was read.

        A session with rows still to be stored has a view already, since this object holds it.
        """
        rows = await self._database.read_stored(_SESSIONS_WITH_LIVE_TASKS, (as_json(list(views)),))
        empty = {session: view for session, view in views.items() if not view.seq}
        for session, position, stored, task, record, node in rows:
            if view := empty.get(session):
                if not view.seq:
                    view.position = position
                    view.seq, view.frame_seq, view.usage, view.summary = decode_session(stored)
                if task:
                    view.records[task], view.nodes[task] = decode_task(record), _decode_node(node)

    async def family(self, session: str) -> list[str]:
        """Its request's first session and all the retries, oldest first."""
        return [member for (member,) in await self._database.read(_FAMILY, (session,))]

    async def retries_of(self, sessions: Iterable[str]) -> dict[str, str]:
        """Format 1 let a session have several, of which this gives the latest."""
        query = "SELECT retry_of, id FROM sessions WHERE retry_of IN (SELECT value FROM json_each(?)) ORDER BY position"
        return dict(await self._database.read(query, (as_json(list(sessions)),)))

    async def opening(self, session: str) -> list[ev.Event]:
        """The events of its first commit. Only they hold its context. None are left once it is pruned."""
        query = "SELECT events FROM commits WHERE session = ? AND task = ? AND seq = 1"
        rows = await self._database.read(query, (session, SESSION))
        return decode_events(rows[0][0]) if rows else []

    async def root(self, session: str) -> TaskSpec | None:
        return next((event.spec for event in await self.opening(session) if isinstance(event, ev.TaskCreated)), None)

    async def running(self) -> list[tuple[str, TaskRecord]]:
        query = "SELECT session, record FROM tasks INDEXED BY live_tasks WHERE status = 'running'"
        return [(session, decode_task(row)) for session, row in await self._database.read(query)]

    async def unreported_since(self) -> float | None:
        """When the oldest attempt began that may yet report a value. A tool call may, even after it was cut off."""
        query = (
            "SELECT record FROM tasks INDEXED BY live_tasks "
            "WHERE status IS NOT NULL AND (status = 'running' OR instr(node, ?))"
        )
        records = (decode_task(row) for (row,) in await self._database.scan(query, (_encode("tool"),)))
        return min((record.claimed or record.started for record in records if record.started), default=None)

    async def ending(self, session: str) -> Ending | None:
        rows = await self._database.read("SELECT ending FROM results WHERE session = ?", (session,))
        return decode_ending(rows[0][0]) if rows else None

    async def endings_after(self, position: int, most: int) -> list[tuple[int, str, Ending]]:
        rows = await self._database.scan_page(
            "results", "position", "session, ending", "position > ?", position, most=most
        )
        return [(at, session, decode_ending(row)) for at, session, row in rows]

    async def tasks(self, session: str, ids: Sequence[int]) -> list[TaskRecord]:
        query = "SELECT record FROM tasks WHERE session = ? AND id IN (SELECT value FROM json_each(?))"
        wanted = set(ids)
        return await self._records(query, session, as_json(ids), lambda record: record.id in wanted)

    async def size_of_tasks(self, session: str, ids: Sequence[int]) -> int:
        """The bytes of their records. A task that `ids` names twice counts twice."""
        query = "SELECT total(length(record)) FROM json_each(?) CROSS JOIN tasks ON session = ? AND tasks.id = value"
        return int((await self._database.scan(query, (as_json(ids), session)))[0][0])

    async def all_tasks(self, session: str) -> list[TaskRecord]:
        """Without their results, which could be gigabytes."""
        records: list[TaskRecord] = []
        where, last = "session = ? AND id > ?", 0
        while rows := await self._database.scan_page("tasks", "id", "record", where, session, last, most=SCANNED_ROWS):
            last = rows[-1][0]
            for record in (decode_task(row) for _, row in rows):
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
            rows = await self._database.scan_page(table, "key", "events", where, as_json(some), session, most=len(some))
            del commits[: rows[-1][0] + 1 if rows else None]
            for event in (event for _, row in rows for event in decode_events(row)):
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
        return [ev.Commit(session, number, at, decode_events(events)) for number, at, events in rows]

    async def entries(self, session: str, task: int) -> AsyncGenerator[Entry, None]:
        """A task's transcript, read a page at a time."""
        where, seq = "session = ? AND task = ? AND seq > ?", 0
        while rows := await self._database.scan_page(
            "commits", "seq", "events", where, session, task, seq, most=SCANNED_ROWS
        ):
            seq = rows[-1][0]
            for step in (decode_events(row)[0] for _, row in rows):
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
        stored = (decode_task(row) for (row,) in await self._database.read_stored(query, (session, parameter)))
        return list(({record.id: record for record in stored} | changed).values())

    async def spent_below(self, session: str, ids: Sequence[int]) -> dict[int, Usage]:
        totals = dict.fromkeys(ids, NO_USAGE)
        for top, spent in await self._database.scan(_SPENT_BELOW, {"session": session, "ids": as_json(ids)}):
            totals[top] += _decode_usage(spent)
        return totals

    async def steps(self, session: str, task: int, last_seq: int | None = None) -> list[ev.StepRecorded]:
        query = "SELECT events FROM commits WHERE session = ? AND task = ? AND seq <= coalesce(?, seq) ORDER BY seq"
        read = self._database.read if (session, task) in self._stepped else self._database.read_stored
        steps = (decode_events(row)[0] for (row,) in await read(query, (session, task, last_seq)))
        return [step for step in steps if isinstance(step, ev.StepRecorded)]

    async def board(self, session: str) -> list[Note]:
        query = "SELECT agent, text FROM board WHERE session = ? ORDER BY seq, place"
        return [Note(*row) for row in await self._database.read(query, (session,))]
