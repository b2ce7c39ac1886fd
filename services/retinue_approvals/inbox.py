"""Requests to people, folded from COMMITS. Closed ones stay in SQLite as the audit trail."""

import time
from collections.abc import Iterator
from typing import Literal, get_args

import msgspec

from retinue_approvals import metrics
from retinue_core.bus.connection import Bus
from retinue_core.service.database import Database
from retinue_core.values import rfc3339
from retinue_proto import events as ev
from retinue_proto.api import Notice
from retinue_proto.base import RequestKind
from retinue_proto.subjects import request_id

SCHEMA = """
CREATE TABLE IF NOT EXISTS requests (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS open_requests ON requests (id) WHERE is_open;
"""
# That a request closed longer ago than this is no news.
NEWS_SECONDS = 3600.0

_NoticeEvent = Literal["opened", "escalated", "closed"]


class Request(msgspec.Struct, omit_defaults=True, gc=False):
    session: str
    opening: ev.RequestOpened
    opened_at: float
    escalations: tuple[tuple[float, tuple[str, ...]], ...] = ()  # When, and to whom.
    closing: ev.RequestClosed | None = None
    closed_at: float | None = None

    @property
    def id(self) -> str:
        return request_id(self.session, self.opening.task)

    @property
    def to(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.opening.to, *(name for _, added in self.escalations for name in added))))

    def is_alive(self, now: float) -> bool:
        """The deadline holds even while no scheduler is there to close the request."""
        return self.closing is None and now < self.opening.deadline


_decode = msgspec.msgpack.Decoder(Request).decode


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[str, dict[str, Request]] = {}  # By session and task, the two halves of an id.
        self._notices: list[tuple[_NoticeEvent, Request, tuple[str, ...]]] = []
        for kind in get_args(RequestKind):
            metrics.OPEN.labels(kind)

    async def load(self) -> None:
        for (record,) in await self._database.read("SELECT record FROM requests WHERE is_open"):
            self._add(_decode(record))

    def open_requests(self, session: str | None) -> Iterator[Request]:
        for requests in self._open.values() if session is None else [self._open.get(session, {})]:
            yield from requests.values()

    async def find(self, identifier: str) -> Request | None:
        session, _, task = identifier.rpartition("-")
        if request := self._open.get(session, {}).get(task):
            return request
        rows = await self._database.read("SELECT record FROM requests WHERE id = ? AND NOT is_open", (identifier,))
        return _decode(rows[0][0]) if rows else None

    def fold(self, append: ev.Append, sequence: int) -> None:
        for commit in append.commits:
            for event in commit.events:
                if isinstance(event, ev.RequestOpened | ev.RequestEscalated | ev.RequestClosed):
                    self._fold(commit, event)

    def _fold(self, commit: ev.Commit, event: ev.RequestOpened | ev.RequestEscalated | ev.RequestClosed) -> None:
        if isinstance(event, ev.RequestOpened):
            request = Request(commit.session, event, commit.at)
            self._add(request)
            self._notices.append(("opened", request, request.to))
        elif isinstance(event, ev.RequestEscalated):
            request = self._open[commit.session][str(event.task)]
            request.escalations += ((commit.at, event.to),)
            metrics.ESCALATIONS.inc()
            self._notices.append(("escalated", request, request.to))
        else:
            request = self._remove(commit.session, event.task)
            request.closing, request.closed_at = event, commit.at
            if commit.at > time.time() - NEWS_SECONDS:
                self._notices.append(("closed", request, request.to))
        row = request.id, request.closing is None, msgspec.msgpack.encode(request)
        self._database.queue("INSERT OR REPLACE INTO requests VALUES (?, ?, ?)", row)

    async def announce(self, bus: Bus) -> None:
        """Call it only once caught up, so that nobody is told of a request that is already dead."""
        notices, self._notices, now = self._notices, [], time.time()
        for event, request, to in notices:
            if event == "closed" or request.is_alive(now):
                opening = request.opening
                notice = Notice(
                    event,
                    request.id,
                    opening.kind,
                    request.session,
                    opening.task,
                    opening.path,
                    to,
                    rfc3339(opening.deadline),
                    opening.tool,
                    request.closing.closure if request.closing else None,
                    None,
                    None,
                    None,
                    None,
                )
                await bus.publish(bus.names.inbox(opening.kind), msgspec.json.encode(notice))

    def _add(self, request: Request) -> None:
        self._open.setdefault(request.session, {})[str(request.opening.task)] = request
        metrics.OPEN.labels(request.opening.kind).inc()

    def _remove(self, session: str, task: int) -> Request:
        request = self._open[session].pop(str(task))
        if not self._open[session]:
            del self._open[session]
        metrics.OPEN.labels(request.opening.kind).dec()
        return request
