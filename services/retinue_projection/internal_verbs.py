"""What the compiler, `retinue doctor` and `retinue deploy --check` ask of the projection. No client can."""

import heapq

from retinue_core.bus.clock import broker_clock
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_projection import origins
from retinue_projection.records import TASK_BYTES
from retinue_projection.sessions import Sessions
from retinue_projection.views import SessionView
from retinue_proto import codec, limits, reports, verbs
from retinue_proto import events as ev
from retinue_proto.api import SessionRequest
from retinue_proto.subjects import unknown_session

SEARCH_SECONDS = 1.5  # For searching the queues. The compiler waits a little longer.


class InternalVerbs:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._history = sessions.history

    @handles(verbs.SESSION_STANDING)
    async def _standing(self, request: SessionRequest) -> reports.Standing:
        view, standing = await self._sessions.locate(request.session, SEARCH_SECONDS)
        if not view.seq:
            return standing
        match await self._history.opening(view.id):
            case [ev.SessionStarted() | ev.SessionRefused() as first, *_]:
                return reports.Standing("started", first.fingerprint, is_closed=view.is_closed)
        return reports.Standing("pruned")

    @handles(verbs.SESSION_ORIGIN)
    async def _origin(self, request: SessionRequest) -> reports.Origin:
        return await origins.for_retry(self._history, *await self._family(request.session))

    @handles(verbs.FORK_ORIGIN)
    async def _fork_origin(self, request: reports.ForkRequest) -> reports.Origin:
        return await origins.for_fork(self._history, *await self._family(request.session), request)

    async def _family(self, session: str) -> tuple[list[SessionView], list[reports.SessionSummary]]:
        asked = await self._sessions.started(session)
        family = await self._sessions.projector.views.find_all(await self._history.family(asked.id))
        if not family or family[0].summary.retry_of or not all(view.seq for view in family):
            raise unknown_session(asked.id, is_pruned=True)
        await make_room(sum(view.summary.tasks for view in family) * TASK_BYTES)
        return family, await self._sessions.summaries(family)

    @handles(verbs.SESSIONS_LIVE)
    async def _live(self, request: reports.LiveRequest) -> list[str]:
        await self._sessions.reader.catch_up()
        return await self._history.live_sessions(request.after, limits.PAGE_ITEMS)

    @handles(verbs.SESSION_COMMITS)
    async def _commits(self, request: reports.CommitsRequest) -> reports.Commits:
        latest = (await self._sessions.projector.views.find(request.session)).seq
        await make_room()
        commits = await self._history.commits_after(request.session, request.after, limits.PAGE_ITEMS)
        return reports.Commits(codec.pack(commits), latest if commits else 0)

    @handles(verbs.CALLS_LONG)
    async def _long_calls(self, request: reports.LongCallsRequest) -> list[reports.LongCall]:
        await self._sessions.reader.catch_up()
        running, now = await self._history.running(), broker_clock.now()
        calls = (
            reports.LongCall(session, task.id, task.name, now - (task.claimed or task.started or now))
            for session, task in running
            if task.kind == "tool"
        )
        long = (call for call in calls if call.seconds > request.seconds)
        return heapq.nlargest(limits.PAGE_ITEMS, long, key=lambda call: call.seconds)
