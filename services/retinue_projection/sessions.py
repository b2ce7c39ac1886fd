"""Find a session for a caller of the API. Every answer includes whatever was committed before it was asked for."""

import asyncio
import contextlib
from dataclasses import dataclass

from retinue_core.formats.fields import rfc3339
from retinue_core.service.commit_reader import CommitReader
from retinue_projection.history import History
from retinue_projection.presence import Presence
from retinue_projection.projector import Projector
from retinue_projection.views import SessionView
from retinue_proto.base import RetinueError
from retinue_proto.reports import SessionSummary

# An id that is really unknown must still be answered within the half second that some clients wait by default.
ARRIVAL_SECONDS = 0.15


@dataclass(frozen=True)
class Sessions:
    projector: Projector
    history: History
    reader: CommitReader
    presence: Presence

    async def find(self, session: str) -> SessionView:
        """The session as it is when this returns. One that has not started is empty, at `seq` 0."""
        await self.reader.catch_up()
        return await self.projector.views.find(session)

    async def started(self, session: str) -> SessionView:
        """It waits a little, because JetStream acknowledges a published request a moment before its session starts."""
        view = await self.find(session)
        if not view.seq:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ARRIVAL_SECONDS):
                    await self.reader.until(lambda: view.seq > 0)
            view = await self.find(session)
        if not view.seq:
            raise RetinueError(
                "unknown_session", f"There is no session {session[:80]!r}. One that is still queued has none yet."
            )
        return view


def summarise(view: SessionView) -> SessionSummary:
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
    )
