"""Requests to people, folded from COMMITS, and the trail of all that happened to them."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args

import msgspec

from retinue_approvals import metrics
from retinue_core.service.database import Database
from retinue_core.values import rfc3339
from retinue_proto import events as ev
from retinue_proto.api import RequestFacts
from retinue_proto.base import RequestKind
from retinue_proto.subjects import request_id
from retinue_proto.tasks import Decision, Escalation, TaskSpec

SCHEMA = """
CREATE TABLE IF NOT EXISTS requests (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS open_requests ON requests (id) WHERE is_open;
CREATE TABLE IF NOT EXISTS trail (
    position INTEGER PRIMARY KEY,  -- Derived from the place in COMMITS, so every replica and rebuild agrees on it.
    session TEXT NOT NULL, request TEXT NOT NULL, at REAL NOT NULL, event TEXT NOT NULL, climbed INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS trail_of_session ON trail (session);
"""
# A position is an append's sequence, then this many bits for the place in the append.
PLACE_BITS = 24

TrailEvent = Literal["opened", "escalated", "closed"]


class Request(msgspec.Struct, omit_defaults=True, gc=False):
    session: str
    opening: ev.RequestOpened
    opened_at: float
    position: int  # Of its opening in the trail.
    ladder: tuple[Escalation, ...] = ()
    climbed: int = 0
    closing: ev.RequestClosed | None = None
    closed_at: float | None = None

    @property
    def id(self) -> str:
        return request_id(self.session, self.opening.task)

    @property
    def to(self) -> tuple[str, ...]:
        return self.to_after(self.climbed)

    def to_after(self, steps: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.opening.to, *(name for step in self.ladder[:steps] for name in step.to))))

    def is_alive(self, now: float) -> bool:
        """The deadline holds even while no scheduler is there to close the request."""
        return self.closing is None and now < self.opening.deadline


class TrailEntry(NamedTuple):
    position: int
    at: float
    event: TrailEvent
    climbed: int  # Steps of the ladder, at that moment.
    request: Request  # As it is now.

    @property
    def facts(self) -> RequestFacts:
        request, opening = self.request, self.request.opening
        to, deadline = request.to_after(self.climbed), rfc3339(opening.deadline)
        return RequestFacts(
            request.id, opening.kind, request.session, opening.task, opening.path, to, deadline, opening.tool
        )

    @property
    def closure(self) -> ev.Closure | None:
        return self.request.closing.closure if self.request.closing and self.event == "closed" else None

    @property
    def decision(self) -> Decision | None:
        return self.request.closing.decision if self.request.closing and self.event == "closed" else None


_decode = msgspec.msgpack.Decoder(Request).decode


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[str, dict[str, Request]] = {}  # By session and task, the two halves of an id.
        self.trail_end = 0  # The position of the latest entry.
        for kind in get_args(RequestKind):
            metrics.OPEN.labels(kind)

    async def load(self) -> None:
        for (record,) in await self._database.read("SELECT record FROM requests WHERE is_open"):
            self._add(_decode(record))
        [(self.trail_end,)] = await self._database.read("SELECT coalesce(max(position), 0) FROM trail")

    def open_requests(self, session: str | None) -> Iterator[Request]:
        for requests in self._open.values() if session is None else [self._open.get(session, {})]:
            yield from requests.values()

    async def find(self, identifier: str) -> Request | None:
        session, _, task = identifier.rpartition("-")
        if request := self._open.get(session, {}).get(task):
            return request
        rows = await self._database.read("SELECT record FROM requests WHERE id = ? AND NOT is_open", (identifier,))
        return _decode(rows[0][0]) if rows else None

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
            "SELECT position, at, event, climbed, record FROM trail JOIN requests ON id = request "
            f"WHERE {condition} ORDER BY position LIMIT ?"
        )
        rows = await self._database.read(query, (*parameters, most))
        return [TrailEntry(position, at, event, climbed, _decode(row)) for position, at, event, climbed, row in rows]

    def fold(self, append: ev.Append, sequence: int) -> None:
        for commit in append.commits:
            specs: dict[int, TaskSpec] = {}  # A request opens in the commit that creates its task.
            for event in commit.events:
                if isinstance(event, ev.TaskCreated):
                    specs[event.task] = event.spec
                elif isinstance(event, ev.RequestOpened | ev.RequestEscalated | ev.RequestClosed):
                    self.trail_end = max(self.trail_end + 1, sequence << PLACE_BITS)
                    self._record(commit, *self._apply(commit, event, specs))

    def _apply(
        self,
        commit: ev.Commit,
        event: ev.RequestOpened | ev.RequestEscalated | ev.RequestClosed,
        specs: dict[int, TaskSpec],
    ) -> tuple[TrailEvent, Request]:
        if isinstance(event, ev.RequestOpened):
            request = Request(commit.session, event, commit.at, self.trail_end, specs[event.task].terms.ladder)
            self._add(request)
            return "opened", request
        if isinstance(event, ev.RequestEscalated):
            request = self._open[commit.session][str(event.task)]
            request.climbed += 1
            metrics.ESCALATIONS.inc()
            return "escalated", request
        request = self._remove(commit.session, event.task)
        request.closing, request.closed_at = event, commit.at
        return "closed", request

    def _record(self, commit: ev.Commit, event: TrailEvent, request: Request) -> None:
        row = request.id, request.closing is None, msgspec.msgpack.encode(request)
        self._database.queue("INSERT OR REPLACE INTO requests VALUES (?, ?, ?)", row)
        entry = self.trail_end, commit.session, request.id, commit.at, event, request.climbed
        self._database.queue("INSERT OR REPLACE INTO trail VALUES (?, ?, ?, ?, ?, ?)", entry)

    def _add(self, request: Request) -> None:
        self._open.setdefault(request.session, {})[str(request.opening.task)] = request
        metrics.OPEN.labels(request.opening.kind).inc()

    def _remove(self, session: str, task: int) -> Request:
        request = self._open[session].pop(str(task))
        if not self._open[session]:
            del self._open[session]
        metrics.OPEN.labels(request.opening.kind).dec()
        return request
