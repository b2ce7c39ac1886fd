"""Find a session for a caller of the API. Every answer includes whatever was committed before it was asked for."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from msgspec.structs import replace

from retinue_core.formats.fields import rfc3339
from retinue_core.service.commit_reader import CommitReader
from retinue_projection.history import History
from retinue_projection.presence import Presence
from retinue_projection.projector import Projector
from retinue_projection.queues import UNKNOWN, Queues
from retinue_projection.views import SessionView
from retinue_projection.waits import view_is_wanted
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.lines import thread_of
from retinue_proto.reports import ListRequest, SessionSummary, Standing
from retinue_proto.subjects import unknown_session

# An id that is really unknown must still be answered within the half second that some clients wait by default.
ARRIVAL_SECONDS = 0.15
SEARCH_SECONDS = 0.35  # For searching the queues. The wait for an arrival runs meanwhile.


@dataclass(frozen=True)
class Sessions:
    projector: Projector
    history: History
    reader: CommitReader
    presence: Presence
    queues: Queues

    async def find(self, session: str) -> SessionView:
        """The session as it is when this returns. One that has not started is empty, at `seq` 0."""
        if len(session) > limits.NAME_BYTES:
            raise unknown_session(session, is_pruned=False)
        await self.reader.catch_up()
        return await self.projector.views.find(session)

    async def started(self, session: str) -> SessionView:
        view = await self.find(session)
        if not view.seq and not (view := await self._arrival(view, time.monotonic())).seq:
            if await self.history.pruning.was_pruned(session):
                raise unknown_session(session, is_pruned=True)
            raise RetinueError(
                "unknown_session", f"There is no session {session[:80]!r}. One that is still queued has none yet."
            )
        return view

    async def locate(self, session: str, seconds: float = SEARCH_SECONDS) -> tuple[SessionView, Standing]:
        """It also finds a request that is still queued, and that has no session yet."""
        view, began, queued = await self.find(session), time.monotonic(), UNKNOWN
        if not view.seq:
            queued = await self.queues.find(session, seconds)
            view = await self._arrival(view, began)
        if view.seq:
            return view, Standing("started")
        return view, Standing("pruned") if await self.history.pruning.was_pruned(session) else queued

    async def matching(self, request: ListRequest, before: int, most: int) -> list[SessionView]:
        """Newest first. A session that the index gave may have been pruned since, or prove not to be blocked."""
        views: list[SessionView] = []
        lacks = self.presence.lacks
        waits = await self.history.waits.wanted(request, lacks)
        while len(views) < most:
            found = await self.history.search.sessions_before(before, request, most, lacks, waits)
            for view in await self.projector.views.find_all(session for _, session in found):
                if waits is not None and not view_is_wanted(request, view, lacks):
                    continue
                if view.seq and (request.status != "blocked" or self.presence.is_blocked(view)):
                    views.append(view)
            if len(found) < most:
                break
            before = found[-1][0]
        return views[:most]

    async def summaries(self, views: list[SessionView]) -> list[SessionSummary]:
        failed = [view.id for view in views if view.is_closed and view.summary.status not in ("completed", "refused")]
        retries = await self.history.retries_of(failed) if failed else {}
        plain = [summarise(view, retries.get(view.id), self.presence.is_blocked(view)) for view in views]
        briefs, errors = await self.history.previews.of(views, self.projector.read_once)
        return [
            replace(one, brief=briefs.get(one.session), error=errors.get(one.session) if one.ended else None)
            for one in plain
        ]

    async def summary(self, view: SessionView) -> SessionSummary:
        return (await self.summaries([view]))[0]

    async def _arrival(self, view: SessionView, asked_at: float) -> SessionView:
        """It waits a little, because JetStream acknowledges a published request a moment before its session starts."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(asked_at + ARRIVAL_SECONDS - time.monotonic()):
                await self.reader.until(lambda: view.seq > 0)
        return await self.find(view.id)


def summarise(view: SessionView, retried_as: str | None, is_blocked: bool = False) -> SessionSummary:
    record = view.summary
    return SessionSummary(
        session=view.id,
        kind=record.kind,
        name=record.name,
        status=record.status,
        paused=record.paused and not view.is_closed,
        started=rfc3339(record.started),
        ended=rfc3339(record.ended) if record.ended else None,
        tasks=record.tasks,
        live_tasks=len(view.nodes),
        usage=view.usage,
        retry_of=record.retry_of,
        retried_as=retried_as,
        labels=record.labels,
        priority=record.priority,
        unpriced=record.unpriced,
        thread=thread_of(record.line) or None,
        joined=record.joined,
        blocked=is_blocked,
        fork_of=record.fork_of,
        started_by=record.started_by,
        aborting=bool(view.nodes) and all(node.abort_requested for node in view.nodes.values()),
    )
