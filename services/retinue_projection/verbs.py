"""Results, graphs and watches on the API."""

from retinue_core.bounds.pages import fitting
from retinue_core.formats.fields import read_cursor, rfc3339
from retinue_core.service.api import handles
from retinue_core.service.callers import may_be_first_release
from retinue_core.service.room import make_room
from retinue_projection.records import TASK_BYTES, TaskRecord
from retinue_projection.sessions import Sessions
from retinue_projection.views import SessionView, status_of
from retinue_proto import api, limits, subjects, verbs
from retinue_proto.base import NULL, Blob, RetinueError, Usage, size_of
from retinue_proto.graph import GraphAt

LONGEST_INBOX = 256


class SessionVerbs:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._projector = sessions.projector
        self._history = sessions.history

    @handles(verbs.SESSION_GET)
    async def _get_session(self, request: api.SessionRequest) -> api.Result:
        view, standing = await self._sessions.locate(request.session)
        if standing.state == "unsure":
            message = f"There is no session {view.id[:80]!r}. It may be in a part of the queue not yet searched."
            raise RetinueError("unknown_session", message)
        if standing.state in ("unknown", "pruned"):
            raise subjects.unknown_session(view.id, is_pruned=standing.state == "pruned")
        if view.summary.status != "live" and (ending := await self._history.ending(view.id)):
            await make_room(ending.size)
            return await self._projector.result_of(view.id, ending)
        return api.Result(view.id, "live", usage=view.usage)

    @handles(verbs.RESULTS_LIST)
    async def _list_results(self, request: api.ResultsRequest) -> api.ResultsPage:
        cursor = read_cursor(request.after) or 0
        await self._sessions.reader.catch_up()
        await make_room()
        endings = await self._history.endings_after(cursor, limits.PAGE_ITEMS)
        page = endings[: fitting(ending.size for *_, ending in endings)]
        await make_room(sum(ending.size for *_, ending in page))
        results = [await self._projector.result_of(session, ending) for _, session, ending in page]
        return api.ResultsPage(results, str(page[-1][0] if page else cursor))

    @handles(verbs.TASK_DESCRIBE)
    async def _describe(self, request: api.DescribeRequest) -> api.Described:
        view = await self._sessions.started(request.session)
        await make_room(min(max(view.summary.tasks, len(request.ids)) * TASK_BYTES, limits.LARGE_CALL_BYTES))
        if len(request.ids) > 2:
            await make_room(await self._history.size_of_tasks(view.id, request.ids))
        records = {record.id: record for record in await self._history.tasks(view.id, request.ids)}
        if missing := [task for task in request.ids if task not in records]:
            raise RetinueError("unknown_task", f"Session {view.id} has no task {missing[0]}.")
        if len(request.ids) == 1 and request.results and (outcome := records[request.ids[0]].outcome):
            await make_room(size_of(outcome.result))
        spent = await self._history.spent_below(view.id, request.ids)
        return api.Described([await self._details(view, records[task], spent[task], request) for task in request.ids])

    async def _details(
        self, view: SessionView, record: TaskRecord, usage: Usage, request: api.DescribeRequest
    ) -> api.TaskDetails:
        outcome, node = record.outcome, view.nodes.get(record.id)
        result = outcome.result if outcome else NULL
        # A large result is given only when its task is asked for alone, which bounds the reply.
        omitted = (isinstance(result, Blob) and len(request.ids) > 1) or (not request.results and result != NULL)
        # The view can be a moment ahead of the record, and a task that has just left it was last seen running.
        status = status_of(node) if node else outcome.status if outcome else "running"
        return api.TaskDetails(
            id=record.id,
            parent=record.parent or None,
            kind="timer" if record.kind == "signal" and may_be_first_release() else record.kind,
            name=record.name,
            status="refused" if record.refused else status,
            created=rfc3339(record.created),
            started=rfc3339(record.started) if record.started else None,
            ended=rfc3339(record.ended) if record.ended else None,
            attempts=record.attempts,
            usage=usage,
            result=None if omitted else await self._projector.json_of(result),
            result_omitted=omitted,
            error=outcome.error if outcome else None,
            scores=outcome.scores if outcome else None,
            reused=record.reused,
            blocked=self._sessions.presence.why_blocked(view, record),
            step=record.step,
            warnings=record.warnings + (outcome.warnings if outcome else ()),
        )

    @handles(verbs.GRAPH_GET)
    async def _get_graph(self, request: api.SessionRequest) -> GraphAt:
        view = await self._sessions.started(request.session)
        await make_room(len(view.nodes) * TASK_BYTES)
        return GraphAt(view.frame_seq, view.graph())

    @handles(verbs.GRAPH_WATCH)
    async def _watch(self, request: api.WatchRequest) -> GraphAt:
        _check_watch(request)
        view = await self._sessions.find(request.session)
        await make_room(len(view.nodes) * TASK_BYTES)
        # Nothing waits from here until the reply is sent, so no frame can fall between it and the value.
        self._projector.watches.open(view, request.inbox)
        self._projector.watches.tell_replicas(view.id, request.inbox, is_over=False)
        if view.is_closed:
            self._projector.watches.end(view.id, request.inbox)
        return GraphAt(view.frame_seq, view.graph())

    @handles(verbs.GRAPH_UNWATCH)
    async def _unwatch(self, request: api.WatchRequest) -> GraphAt:
        _check_watch(request)
        view = await self._sessions.find(request.session)
        await make_room(len(view.nodes) * TASK_BYTES)
        self._projector.watches.end(view.id, request.inbox)
        self._projector.watches.tell_replicas(view.id, request.inbox, is_over=True)
        return GraphAt(view.frame_seq, view.graph())


def _check_watch(request: api.WatchRequest) -> None:
    subjects.check_session(request.session)
    if len(request.inbox) > LONGEST_INBOX or not subjects.WATCH_INBOX.fullmatch(request.inbox):
        raise RetinueError("invalid", "`inbox` must be a subject like _INBOX.abc123, with no wildcard.")
