"""Requests to people, folded from COMMITS, and the trail of all that happened to them."""

import sqlite3
import weakref
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import msgspec

from retinue_approvals import metrics
from retinue_core.bounds.pages import fitting
from retinue_core.formats.fields import rfc3339
from retinue_core.service.database import Database
from retinue_core.service.migrations import Schema
from retinue_proto import events as ev
from retinue_proto.api import InboxRequest, RequestFacts
from retinue_proto.base import Blob, RequestKind
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Decision, Escalation, TaskSpec

_FORMAT_1 = """
CREATE TABLE IF NOT EXISTS requests (
    position INTEGER PRIMARY KEY,  -- Of its opening in the trail.
    id TEXT NOT NULL UNIQUE, session TEXT NOT NULL,
    open_kind TEXT,  -- While it is open.
    record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS open_requests ON requests (position, open_kind) WHERE open_kind IS NOT NULL;
CREATE INDEX IF NOT EXISTS open_requests_of_session ON requests (session) WHERE open_kind IS NOT NULL;
CREATE TABLE IF NOT EXISTS trail (
    position INTEGER PRIMARY KEY,  -- Derived from the place in COMMITS, so every replica and rebuild agrees on it.
    session TEXT NOT NULL, request TEXT NOT NULL, at REAL NOT NULL, event TEXT NOT NULL, climbed INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS trail_of_session ON trail (session);
"""
# So that the inbox can be sorted, searched and counted without reading its records.
_QUEUE = """
ALTER TABLE requests ADD deadline REAL;
ALTER TABLE requests ADD deciders TEXT;  -- A JSON list, or NULL for anyone.
ALTER TABLE requests ADD words TEXT;  -- While it is open.
CREATE INDEX soonest_requests ON requests (deadline, position, deciders, open_kind) WHERE open_kind IS NOT NULL;
"""


def _fill_queue(connection: sqlite3.Connection) -> None:
    for (position,) in connection.execute("SELECT position FROM requests WHERE open_kind IS NOT NULL").fetchall():
        [(record,)] = connection.execute("SELECT record FROM requests WHERE position = ?", (position,))
        update = "UPDATE requests SET deadline = ?, deciders = ?, words = ? WHERE position = ?"
        connection.execute(update, (*_queue_columns(_decode(record)), position))


SCHEMA: Schema = [_FORMAT_1, _QUEUE, _fill_queue]
RECENT_REQUESTS = 512

TrailEvent = Literal["opened", "escalated", "closed"]
RequestEvent = ev.RequestOpened | ev.RequestEscalated | ev.RequestClosed
REQUEST_TAG = b"Request"  # How the tag of each of those begins.


class InboxItem(msgspec.Struct, omit_defaults=True, gc=False):
    session: str
    opening: ev.RequestOpened
    opened_at: float
    position: int  # Of its opening in the trail.
    ladder: tuple[Escalation, ...] = ()
    limit: str | None = None  # The kernel's name for the limit that a `budget` request is for.
    climbed: int = 0
    closing: ev.RequestClosed | None = None
    closed_at: float | None = None
    cap: float | None = None  # Of `limit`.
    name: str | None = None  # Of an approval that is for no tool.

    @classmethod
    def opened(cls, commit: ev.Commit, event: ev.RequestOpened, spec: TaskSpec, position: int) -> "InboxItem":
        events = commit.events if event.kind == "budget" else ()
        request = cls(commit.session, event, commit.at, position, spec.terms.ladder)
        if asked := next((e for e in events if isinstance(e, ev.BudgetAsked) and e.task == event.task), None):
            request.limit, request.cap = asked.limit, asked.cap
        elif event.kind == "approval" and not event.tool:
            request.name = spec.name
        return request

    @property
    def id(self) -> str:
        return request_id(self.session, self.opening.task)

    @property
    def to(self) -> tuple[str, ...]:
        return self.to_after(self.climbed)

    @property
    def size(self) -> int:
        """The bytes of all that was asked and decided."""
        decision = self.closing.decision if self.closing else None
        parts = self.opening.args, self.opening.question, *((decision.args, decision.answer) if decision else ())
        return sum(part.size if isinstance(part, Blob) else len(part or "") for part in parts)

    def to_after(self, steps: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.opening.to, *(name for step in self.ladder[:steps] for name in step.to))))

    def facts_after(self, steps: int) -> RequestFacts:
        opening, to, deadline = self.opening, self.to_after(steps), rfc3339(self.opening.deadline)
        return RequestFacts(self.id, opening.kind, self.session, opening.task, opening.path, to, deadline, opening.tool)

    def is_alive(self, now: float) -> bool:
        """The deadline holds even while no scheduler is there to close the request."""
        return self.closing is None and now < self.opening.deadline


class TrailEntry(NamedTuple):
    position: int
    at: float
    event: TrailEvent
    climbed: int  # Steps of the ladder, at that moment.
    request: InboxItem  # As it is now.

    @property
    def facts(self) -> RequestFacts:
        return self.request.facts_after(self.climbed)

    @property
    def passed_to(self) -> tuple[str, ...] | None:
        return self.decision.passed_to if self.decision else None

    @property
    def closure(self) -> ev.Closure | None:
        return self.request.closing.closure if self.request.closing and self.event == "closed" else None

    @property
    def decision(self) -> Decision | None:
        return self.request.closing.decision if self.request.closing and self.event == "closed" else None


_decode = msgspec.msgpack.Decoder(InboxItem).decode


def _queue_columns(request: InboxItem) -> tuple[float, str | None, str | None]:
    opening = request.opening
    if request.closing:
        return opening.deadline, None, None  # A cursor may still name it.
    args = opening.args.decode(errors="replace") if isinstance(opening.args, bytes) else None
    parts = request.id, opening.kind, opening.tool, request.name, *opening.path, *request.to, opening.question, args
    words = "\n".join(part for part in parts if isinstance(part, str)).casefold()
    return opening.deadline, msgspec.json.encode(request.to).decode() if opening.to else None, words


class Audience(NamedTuple):
    """Which requests a person may decide."""

    names: tuple[str, ...] | None = None  # Theirs and their groups'. None: whoever a request is for.
    questions_of: str | None = None  # Only the questions of sessions whose ids begin so.


class Page(NamedTuple):
    requests: list[InboxItem]
    cursor: str | None
    total: int | None


class Awaited:
    """`closed` is set if the request closes while somebody holds this."""

    closed: InboxItem | None = None


class InboxStore:
    """Requests wait in the database, and cost no memory."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._awaited: weakref.WeakValueDictionary[str, Awaited] = weakref.WeakValueDictionary()
        self.recent: dict[str, InboxItem] = {}  # All that are not yet stored, and all that the next fold concerns.
        self.trail_end = 0  # The position of the latest entry.
        self.escalations = 0
        for kind in get_args(RequestKind):
            metrics.OPEN.labels(kind)

    async def load(self) -> None:
        query = "SELECT open_kind, count(*) FROM requests WHERE open_kind IS NOT NULL GROUP BY open_kind"
        for kind, count in await self._database.read(query):
            metrics.OPEN.labels(kind).set(count)
        [(self.trail_end,)] = await self._database.read("SELECT coalesce(max(position), 0) FROM trail")
        [(self.escalations,)] = await self._database.read("SELECT count(*) FROM trail WHERE event = 'escalated'")

    async def first_open(self) -> int | None:
        """The position of the oldest open request."""
        [(position,)] = await self._database.read("SELECT min(position) FROM requests WHERE open_kind IS NOT NULL")
        return position  # type: ignore[no-any-return]

    async def open_to(self, audience: Audience, asked: InboxRequest, after: int | None, now: float) -> Page:
        """A page of the open requests that `audience` may decide. If they are large, it has fewer than the limit."""
        conditions: list[tuple[str, object]] = [("open_kind IS NOT NULL AND deadline > ?", now)]
        conditions += [("instr(words, ?)", word) for word in asked.search.casefold().split()]
        if asked.session is not None:
            conditions.append(("session = ?", asked.session))
        if audience.questions_of:
            conditions.append(("open_kind = 'question' AND instr(session, ?) = 1", audience.questions_of))
        if audience.names is not None:
            is_named = "EXISTS (SELECT 1 FROM json_each(deciders) WHERE value IN (SELECT value FROM json_each(?)))"
            conditions.append((f"(deciders IS NULL OR {is_named})", msgspec.json.encode(audience.names).decode()))
        clauses, parameters = zip(*conditions, strict=True)
        # Left to itself, SQLite would read all sessions' requests for the sake of their order.
        index = "" if asked.session is None else "INDEXED BY open_requests_of_session"
        chosen = f"FROM requests {index} WHERE {' AND '.join(clauses)}"
        order = "deadline, position" if asked.order == "deadline" else "position"
        later = f"AND ({order}) > (SELECT {order} FROM requests WHERE position = {after:d})" if after else ""
        measure = f"SELECT position, length(record) {chosen} {later} ORDER BY {order} LIMIT {asked.limit + 1:d}"
        sizes = await self._database.scan(measure, parameters)
        wanted = [position for position, _ in sizes[: min(asked.limit, fitting(size for _, size in sizes))]]
        query = f"SELECT record FROM requests WHERE position IN (SELECT value FROM json_each(?)) ORDER BY {order}"
        rows = await self._database.scan(query, (msgspec.json.encode(wanted).decode(),)) if wanted else []
        requests = [_decode(record) for (record,) in rows]
        requests = requests[: fitting(request.size for request in requests)]
        cursor, total = str(requests[-1].position) if len(requests) < len(sizes) else None, None
        if cursor or after:
            [(total,)] = await self._database.scan(f"SELECT count(*) {chosen}", parameters)
        return Page(requests, cursor, total)

    async def find(self, identifier: str) -> InboxItem | None:
        return self.recent.get(identifier) or next(iter(await self._requests("id = ?", identifier)), None)

    def await_closing(self, identifier: str) -> Awaited:
        return self._awaited.setdefault(identifier, Awaited())

    async def _requests(self, condition: str, *parameters: object) -> list[InboxItem]:
        rows = await self._database.read_stored(f"SELECT record FROM requests WHERE {condition}", parameters)
        return [_decode(record) for (record,) in rows]

    async def entries_after(
        self, position: int, most: int, session: str | None = None, since: float = 0.0
    ) -> list[TrailEntry]:
        condition, chosen = ("", ()) if session is None else ("session = ? AND ", (session,))
        return await self._entries(f"{condition}position > ? AND at >= ?", *chosen, position, since, most=most)

    async def entries_at(self, positions: Iterable[int]) -> list[TrailEntry]:
        wanted = list(positions)
        condition = "position IN (SELECT value FROM json_each(?))"
        return await self._entries(condition, msgspec.json.encode(wanted).decode(), most=len(wanted)) if wanted else []

    async def count_after(self, position: int) -> int:
        [(count,)] = await self._database.read("SELECT count(*) FROM trail WHERE position > ?", (position,))
        return int(count)

    async def _entries(self, condition: str, *parameters: object, most: int) -> list[TrailEntry]:
        query = (
            "SELECT position, at, event, climbed, record FROM trail "
            "JOIN (SELECT id, record FROM requests) ON id = request "
            f"WHERE {condition} ORDER BY position LIMIT ?"
        )
        rows = await self._database.scan(query, (*parameters, most))
        return [TrailEntry(position, at, event, climbed, _decode(row)) for position, at, event, climbed, row in rows]

    async def prepare_for(self, append: ev.Append) -> None:
        if len(self.recent) > RECENT_REQUESTS:
            await self._database.flush()
            self.recent.clear()
        concerned = {
            request_id(commit.session, event.task)
            for commit in append.commits
            for event in commit.events
            if isinstance(event, RequestEvent) and not isinstance(event, ev.RequestOpened)
        }
        if missing := concerned - self.recent.keys():
            wanted = msgspec.json.encode(missing).decode()
            self.recent |= {r.id: r for r in await self._requests("id IN (SELECT value FROM json_each(?))", wanted)}

    def fold(self, append: ev.Append, position: int) -> None:
        for commit in append.commits:
            specs: dict[int, TaskSpec] = {}  # A request opens in the commit that creates its task.
            for event in commit.events:
                if isinstance(event, ev.TaskCreated):
                    specs[event.task] = event.spec
                elif isinstance(event, RequestEvent):
                    self.trail_end = max(self.trail_end + 1, position)
                    self._record(commit, *self._apply(commit, event, specs))

    def _apply(
        self, commit: ev.Commit, event: RequestEvent, specs: dict[int, TaskSpec]
    ) -> tuple[TrailEvent, InboxItem]:
        identifier = request_id(commit.session, event.task)
        if isinstance(event, ev.RequestOpened):
            request = self.recent[identifier] = InboxItem.opened(commit, event, specs[event.task], self.trail_end)
            metrics.OPEN.labels(event.kind).inc()
            return "opened", request
        request = self.recent[identifier]
        if isinstance(event, ev.RequestEscalated):
            request.climbed += 1
            self.escalations += 1
            return "escalated", request
        request.closing, request.closed_at = event, commit.at
        metrics.OPEN.labels(request.opening.kind).dec()
        if awaited := self._awaited.get(identifier):
            awaited.closed = request
        return "closed", request

    def _record(self, commit: ev.Commit, event: TrailEvent, request: InboxItem) -> None:
        open_kind = None if request.closing else request.opening.kind
        row = request.position, request.id, commit.session, open_kind, msgspec.msgpack.encode(request)
        self._database.queue(
            "INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*row, *_queue_columns(request))
        )
        entry = self.trail_end, commit.session, request.id, commit.at, event, request.climbed
        self._database.queue("INSERT OR REPLACE INTO trail VALUES (?, ?, ?, ?, ?, ?)", entry)
