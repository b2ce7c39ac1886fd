"""What the compiler and `retinue doctor` ask of the projection. No client can."""

import heapq

from retinue_core.bus.clock import broker_clock
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_projection.sessions import Sessions
from retinue_projection.views import TASK_BYTES
from retinue_proto import events as ev
from retinue_proto import limits, reports, verbs
from retinue_proto.api import SessionRequest
from retinue_proto.doubts import Doubt, format_1_doubt
from retinue_proto.subjects import unknown_session

SEARCH_SECONDS = 1.5  # Of the queues. The compiler waits a little longer.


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
        asked = await self._sessions.started(request.session)
        family = await self._sessions.projector.views.find_all(await self._history.family(asked.id))
        if not family or family[0].summary.retry_of or not all(view.seq for view in family):
            raise unknown_session(asked.id, is_pruned=True)
        await make_room(sum(view.summary.tasks for view in family) * TASK_BYTES)
        summaries, latest = await self._sessions.summaries(family), family[-1]
        match await self._history.opening(latest.id):
            case [ev.SessionStarted(context=context, doubts=inherited), ev.TaskCreated(spec=root), *_]:
                # A retry starts with its priors' doubts. Any other session ran beside it, as format 1 allowed.
                passed_on = {prior.session for prior in root.priors}
                doubts = [doubt for view in family if view.id not in passed_on for doubt in view.summary.doubts]
                for view in () if inherited else family:
                    doubts += [doubt for doubt in await self._format_1_doubts(view.id) if doubt not in doubts]
                closing = (await self._history.commits_after(latest.id, latest.seq - 1, 1))[0].events[-1]
                unread, record = closing.signals if isinstance(closing, ev.SessionClosed) else (), latest.summary
                return reports.Origin(summaries, record.catalog, root, context, tuple(doubts), record.line, unread)
        return reports.Origin(summaries, "", None, b"", ())

    async def _format_1_doubts(self, session: str) -> list[Doubt]:
        tasks = await self._history.all_tasks(session)
        ran = [task for task in tasks if task.kind == "tool" and not (task.refused or task.reused)]
        failed = [task for task in ran if task.outcome and task.outcome.error and not task.outcome.call_end]
        specs = await self._history.specs(session, failed)
        doubts = (format_1_doubt(session, specs[task.id], task.outcome) for task in failed if task.outcome)
        return list(filter(None, doubts))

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
