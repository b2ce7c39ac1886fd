"""The verbs with which an operator looks into sessions."""

import contextlib
import heapq
import math
from typing import get_args

from msgspec.structs import replace

from retinue_core.auth.tokens import identify
from retinue_core.bus import session_logs
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import read_cursor
from retinue_core.service.api import handles
from retinue_core.service.callers import may_be_first_release
from retinue_core.service.room import make_room
from retinue_projection import explanations, receipts
from retinue_projection.happenings import happenings
from retinue_projection.lineage import Lineage
from retinue_projection.records import TASK_BYTES, TaskRecord
from retinue_projection.sessions import Sessions, summarise
from retinue_projection.threads import LAST_POSITION
from retinue_proto import finding, limits, logs, reports, verbs
from retinue_proto.api import Result, SessionRequest
from retinue_proto.base import RetinueError, size_of
from retinue_proto.tasks import ROOT_TASK, Entry

LOG_PAGE = 200
_URGENCY = {awaited: rank for rank, awaited in enumerate(get_args(reports.Awaited))}


class ReportVerbs:
    def __init__(self, sessions: Sessions, stores: Stores) -> None:
        self._sessions = sessions
        self._history = sessions.history
        self._projector = sessions.projector
        self._stores = stores
        self._catalogs = Catalogs(stores)

    @handles(verbs.SESSIONS_LIST)
    async def _list(self, request: reports.ListRequest) -> reports.SessionPage:
        before = read_cursor(request.before) or LAST_POSITION
        await self._sessions.reader.catch_up()
        if request.text is not None or request.search:
            await self._history.search.catch_up(self._projector.read_once)
        await make_room()
        views = await self._sessions.matching(request, before, request.limit + 1)
        page = views[: request.limit]
        await make_room(sum(TASK_BYTES + sum(map(len, view.summary.labels.values())) for view in page))
        return reports.SessionPage(
            await self._sessions.summaries(page), str(page[-1].position) if len(views) > len(page) else None
        )

    @handles(verbs.SPEND_LIST)
    async def _spend(self, request: finding.SpendRequest) -> finding.SpendReport:
        await self._sessions.reader.catch_up()
        await make_room()
        return await self._history.spend.report(request)

    @handles(verbs.SESSION_DESCRIBE)
    async def _describe(self, request: SessionRequest) -> reports.SessionSummary:
        return await self._sessions.summary(await self._sessions.started(request.session))

    @handles(verbs.SESSION_WHY)
    async def _why(self, request: SessionRequest) -> reports.Why:
        view = await self._sessions.started(request.session)
        await make_room(len(view.nodes) * TASK_BYTES)
        summary, live = summarise(view, None), []
        children, out_of_time = explanations.live_children(view), explanations.asking_for_time(view)
        for task, node in view.nodes.items():
            blocked = self._sessions.presence.why_blocked(view, view.records[task])
            awaited = explanations.awaited_by(view, node, blocked, children, out_of_time)
            live.append((node, view.records[task], awaited, blocked, explanations.live_among_awaited(view, node)))
        # Taken before the read below, during which the session may move on.
        page = heapq.nsmallest(limits.PAGE_ITEMS, live, key=lambda item: (_URGENCY[item[2]], item[0].id))
        specs = await self._history.specs(view.id, (record for _, record, *_ in page if not record.route), inputs=False)
        tasks = [explanations.explain(view, *item, specs.get(item[0].id)) for item in page]
        if may_be_first_release():
            tasks = list(map(_for_first_release, tasks))
        return reports.Why(view.id, summary.status, summary.paused, tasks, len(live) - len(page))

    @handles(verbs.SESSION_HISTORY)
    async def _tell_history(self, request: reports.HistoryRequest) -> reports.HistoryPage:
        view, seq = await self._sessions.started(request.session), read_cursor(request.after) or 0
        ended = math.inf
        if request.task is not None:  # Only the commits of its lifetime are read.
            record = await self._task(view.id, request.task)
            seq, ended = max(seq, record.born[1] - 1), record.ended or ended
        events: list[reports.Happening] = []
        await make_room()
        for commit in await self._history.commits_after(view.id, seq, limits.PAGE_ITEMS):
            if len(events) >= limits.PAGE_ITEMS:
                break
            if commit.at > ended:
                return reports.HistoryPage(events, None)
            events += (event for event in happenings(commit) if request.task in (None, event.task))
            seq = commit.seq
        return reports.HistoryPage(events, str(seq) if seq < view.seq else None)

    async def _task(self, session: str, task: int) -> TaskRecord:
        if not (records := await self._history.tasks(session, [task])):
            raise RetinueError("unknown_task", f"Session {session} has no task {task}.")
        return records[0]

    @handles(verbs.SESSION_RECEIPT)
    async def _receipt(self, request: SessionRequest) -> reports.Receipt:
        view = await self._sessions.started(request.session)
        await make_room()
        # First, because the session may end during any read. A summary that says so must come with its result.
        summary = await self._sessions.summary(view)
        ending = await self._history.ending(view.id) if summary.ended else None
        family = len(await self._history.family(view.id)) if view.summary.retry_of else 1
        family += bool(view.summary.fork_of)
        await make_room(family * view.summary.tasks * TASK_BYTES + (ending.size if ending else 0))
        lineage = await Lineage.read(self._history, view.id)
        root = lineage.own.specs.get(ROOT_TASK)
        evidence, decisions, best_of, reused = receipts.gather(lineage)
        result = await self._projector.result_of(view.id, ending) if ending else Result(view.id, "live")
        return reports.Receipt(
            summary=summary,
            input=await self._projector.json_of(root.input) if root else None,
            definitions=view.summary.catalog or None,
            result=result.result,
            error=result.error,
            evidence=evidence,
            decisions=decisions,
            best_of=best_of,
            spend=receipts.spend_by_name(lineage.own.records.values()),
            reused=reused,
        )

    @handles(verbs.SESSION_LOGS)
    async def _logs(self, request: logs.LogsRequest) -> logs.LogsPage:
        """It takes a token, because a traceback or a record may show any value."""
        await identify(self._stores, self._catalogs, request.token)
        view, after = await self._sessions.started(request.session), read_cursor(request.after) or 0
        if request.task is not None:
            await self._task(view.id, request.task)
        await make_room(LOG_PAGE * logs.TRACEBACK_CHARACTERS)
        is_live = not view.is_closed  # Before the read, so that whoever follows misses no last record.
        found = await session_logs.read(self._stores, view.id, after, LOG_PAGE)
        records = [record for _, record in found if request.task in (None, record.task)]
        return logs.LogsPage(records, str(found[-1][0] if found else after), len(found) == LOG_PAGE, is_live)

    @handles(verbs.TASK_TRANSCRIPT)
    async def _transcript(self, request: reports.TranscriptRequest) -> reports.Transcript:
        """It takes a token, because it shows arguments and evidence."""
        await identify(self._stores, self._catalogs, request.token)
        view, start = await self._sessions.started(request.session), read_cursor(request.after) or 0
        records = [await self._task(view.id, request.task)]
        await make_room()
        spec, json_of = (await self._history.specs(view.id, records))[request.task], self._projector.json_of
        page: list[Entry] = []
        place, size, cursor = 0, 0, None
        async with contextlib.aclosing(self._history.entries(view.id, request.task)) as entries:
            async for entry in entries:
                if place >= start:
                    if page and (len(page) == limits.PAGE_ITEMS or size + size_of(entry.value) > limits.PAGE_BYTES):
                        cursor = str(place)
                        break
                    page.append(entry)
                    size += size_of(entry.value)
                place += 1
        await make_room(size + (0 if start else size_of(spec.input)))
        shown = [reports.TranscriptEntry(entry.signature, await json_of(entry.value), entry.error) for entry in page]
        question = await self._stores.blobs.text(spec.question)
        return reports.Transcript(None if start else await json_of(spec.input), question, shown, cursor)


def _for_first_release(task: reports.Explanation) -> reports.Explanation:
    """That release's client refuses a value that it does not know, so it is given the nearest that it does."""
    if task.waits_for == "signal":
        return replace(task, kind="timer", waits_for="timer")
    return replace(task, waits_for="worker") if task.waits_for in ("limit", "turn") else task
