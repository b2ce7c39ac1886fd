"""The API of a running system, from Python."""

import functools
import os
import secrets
from collections.abc import AsyncGenerator, Iterable, Mapping
from datetime import datetime
from typing import Any, ClassVar, Literal, Self

import msgspec

from retinue.results import ResultListener
from retinue.stream import follow
from retinue.uploads import Uploads
from retinue.watch import Frame, Watch
from retinue_core.bus.calls import call
from retinue_core.bus.connection import Bus
from retinue_core.bus.credentials import Credentials, as_settings
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.formats.fields import random_session
from retinue_proto import api, finding, limits, reports, verbs
from retinue_proto.base import Priority, RetinueError
from retinue_proto.briefs import DelegationInput
from retinue_proto.file_values import File
from retinue_proto.lines import WhenBusy
from retinue_proto.logs import LogsPage, LogsRequest
from retinue_proto.overview import Overview, OverviewRequest
from retinue_proto.schedules import ScheduleRequest, ScheduleSummary, TriggerRequest
from retinue_proto.streams import StreamEvent
from retinue_proto.subjects import TOKEN_HEADER, is_token, was_pruned
from retinue_proto.tasks import SESSION, Choice
from retinue_proto.threads import ThreadList, ThreadName, ThreadPage, ThreadRequest, ThreadsRequest, ThreadSummary
from retinue_proto.traces import TRACE_HEADER, traceparent_of
from retinue_proto.verbs import Reply, Request, Verb

# A broadcast can be missed, so whoever waits for a result also asks, at these intervals.
FIRST_POLL, LAST_POLL = 2.0, 30.0
POLLS_PER_SECOND = 200  # Of one client, however many results it waits for.

Brief = str | Mapping[str, Any] | DelegationInput


class Client:
    """Use it as `async with Client() as client`. Every refusal raises RetinueError, with its `code`.

    With no `url` it takes RETINUE_NATS_URL, or else the system that `retinue up` runs in `data`, as its owner.
    `credentials` are for the broker, and replace those of the environment.
    A call that is safe to repeat is repeated for up to `patience` seconds while a service or the broker is away.
    """

    _MAY_HOLD_FILES: ClassVar[tuple[Verb[Any, Any], ...]] = (
        verbs.DELEGATE,
        verbs.MISSION_START,
        verbs.INBOX_DECIDE,
        verbs.SESSION_SEND,
        verbs.SESSION_FORK,
    )

    def __init__(
        self,
        url: str | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        token: str | None = None,
        namespace: str | None = None,
        credentials: Credentials | None = None,
        patience: float = 15.0,
    ) -> None:
        settings = Settings.load(nats_url=url, data=data and os.fspath(data), token=token, namespace=namespace)
        if data is not None and url is None and settings.nats_url:
            settings = settings.without_broker()
        if credentials:
            settings = msgspec.structs.replace(settings, **as_settings(credentials))
        self._settings = settings
        self._patience = patience
        self._connection: Bus | None = None
        self._listeners: set[ResultListener] = set()
        self._uploads = Uploads(lambda request: self._ask(verbs.FILES_PUT, request), lambda: self._bus.max_body)

    async def __aenter__(self) -> Self:
        self._settings = locate(self._settings)
        self._connection = await Bus.connect(self._settings, "client", inbox_prefix="_INBOX")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._bus.close()

    async def delegate(
        self,
        agent: str,
        brief: Brief,
        *,
        session: str | None = None,
        traceparent: str | None = None,
        context: dict[str, Any] | None = None,
        labels: dict[str, str] | None = None,
        priority: Priority | None = None,
        thread: str | None = None,
        when_busy: WhenBusy | None = None,
    ) -> str:
        """Start an agent, and return the session once the request is durable. Its spans continue `traceparent`.

        Its tools get `context` and `labels`, which no model sees. `sessions` can filter by the labels.
        `priority` sets its share of the workers, and is `normal` by default.
        In a `thread` the agent sees the earlier turns, and `when_busy` says what to do while one is live.
        """
        request = api.DelegateRequest(agent, brief, _own_id(session), context, labels, priority, thread, when_busy)
        return (await self._ask(verbs.DELEGATE, request, traceparent)).session

    async def start_mission(
        self,
        mission: str | dict[str, Any],
        input: Any = None,
        *,
        session: str | None = None,
        traceparent: str | None = None,
        context: dict[str, Any] | None = None,
        labels: dict[str, str] | None = None,
        priority: Priority | None = None,
    ) -> str:
        """Start a mission, given by its name or as a whole config."""
        request = api.MissionRequest(mission, input, _own_id(session), context, labels, priority)
        return (await self._ask(verbs.MISSION_START, request, traceparent)).session

    async def compile_mission(self, mission: str | dict[str, Any]) -> dict[str, Any]:
        return await self._ask(verbs.MISSION_COMPILE, api.MissionRequest(mission))

    async def run(
        self,
        agent: str,
        brief: Brief,
        *,
        session: str | None = None,
        traceparent: str | None = None,
        context: dict[str, Any] | None = None,
        labels: dict[str, str] | None = None,
        priority: Priority | None = None,
        thread: str | None = None,
        when_busy: WhenBusy | None = None,
    ) -> api.Result:
        """Delegate, and wait for the result."""
        chosen = _own_id(session)
        async with ResultListener(self._bus, chosen, self._listeners) as listener:
            request = api.DelegateRequest(agent, brief, chosen, context, labels, priority, thread, when_busy)
            await self._ask(verbs.DELEGATE, request, traceparent)
            # An id of the caller's may belong to a request that has already ended.
            return await self._await_result(listener, ask_first=session is not None)

    async def result(self, session: str) -> api.Result:
        """Wait until a session's request has ended, through any restart. Bound it with `asyncio.timeout`."""
        async with ResultListener(self._bus, session, self._listeners) as listener:
            return await self._await_result(listener, ask_first=True)

    def stream(self, session: str) -> AsyncGenerator[StreamEvent, None]:
        """What the session has said so far, then what it says, and last its `result`. No text is missed or repeated.

        After a `reset`, drop the text of that task's `reply`.
        """
        return follow(self._bus, session, functools.partial(self._ask, verbs.SESSION_TEXT), self.result)

    async def send(self, session: str, name: str, value: Any = None, *, key: str | None = None) -> api.Sent:
        """Send a signal, and return once it is durable. Those to one session with the same `key` count as one."""
        request = api.SendRequest(session, name, value, secrets.token_hex(16) if key is None else key)
        return await self._ask(verbs.SESSION_SEND, request)

    async def thread(self, thread: str, after: str | None = None) -> ThreadPage:
        """A thread's messages, oldest first. A page that has any has a `cursor`, which gives later ones."""
        return await self._ask(verbs.THREAD_GET, ThreadRequest(thread, self._token, after))

    async def describe_thread(self, thread: str) -> ThreadSummary:
        return await self._ask(verbs.THREAD_DESCRIBE, ThreadName(thread))

    async def threads(self, *, before: str | None = None, limit: int = 50) -> ThreadList:
        """By their latest turn, newest first. Pass a page's `cursor` as `before` for older ones."""
        return await self._ask(verbs.THREADS_LIST, ThreadsRequest(before, limit))

    async def delete_thread(self, thread: str) -> None:
        """Forget an idle thread, so that its name starts a new one. Its sessions stay until they are pruned."""
        await self._ask(verbs.THREAD_DELETE, ThreadName(thread))

    async def schedules(self) -> list[ScheduleSummary]:
        return (await self._ask(verbs.SCHEDULES_LIST, api.ApiRequest())).schedules

    async def pause_schedule(self, schedule: str) -> ScheduleSummary:
        return await self._ask(verbs.SCHEDULE_PAUSE, ScheduleRequest(schedule))

    async def resume_schedule(self, schedule: str) -> ScheduleSummary:
        """What would have fired during the pause is not made up."""
        return await self._ask(verbs.SCHEDULE_RESUME, ScheduleRequest(schedule))

    async def trigger_schedule(self, schedule: str, *, new_session: str | None = None) -> str:
        """Fire a schedule now, even a paused one, and return the session. Its `overlap` holds."""
        request = TriggerRequest(schedule, _own_id(new_session))
        return (await self._ask(verbs.SCHEDULE_TRIGGER, request)).session

    async def get(self, session: str) -> api.Result:
        """The result, or `status == "live"`."""
        return await self._ask(verbs.SESSION_GET, api.SessionRequest(session))

    async def abort(self, session: str, task: int | None = None) -> api.Result:
        """Abort a session, or one task of it, with all background work below."""
        return await self._ask(verbs.SESSION_ABORT, api.AbortRequest(session, task or SESSION))

    async def results(self, after: str | None = None) -> api.ResultsPage:
        return await self._ask(verbs.RESULTS_LIST, api.ResultsRequest(after))

    async def describe(self, session: str, ids: Iterable[int]) -> list[api.TaskDetails]:
        wanted, tasks = list(ids), []
        for start in range(0, len(wanted), limits.PAGE_ITEMS):
            request = api.DescribeRequest(session, wanted[start : start + limits.PAGE_ITEMS])
            tasks += (await self._ask(verbs.TASK_DESCRIBE, request)).tasks
        return tasks

    async def graph(self, session: str) -> Frame:
        now = msgspec.json.decode(await self._call(verbs.GRAPH_GET, api.SessionRequest(session)))
        return Frame(now["seq"], now["value"], [])

    def watch(self, session: str) -> Watch:
        return Watch(self._bus, session, functools.partial(self._call, verbs.GRAPH_WATCH))

    async def sessions(
        self,
        status: reports.StatusFilter | None = None,
        *,
        before: str | None = None,
        limit: int = 50,
        labels: dict[str, str] | None = None,
        name: str | None = None,
        text: str | None = None,
        thread: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        waits_for: reports.Awaited | None = None,
        under: str | None = None,
        search: str | None = None,
        started_by: str | None = None,
    ) -> reports.SessionPage:
        """Those that pass every filter, newest first. Pass a page's `cursor` as `before` for older ones.

        `name` is the root agent's or mission's, and `text` has words of the input or the result.
        `since` and `until` bound the start.
        `waits_for` and `under` match a live task's `waits_for` and `limit` in `why`.
        `search` is a part of the id, or a `name`, or a `text`.
        """
        request = reports.ListRequest(status, before, limit, labels, name, text, thread, _aware(since), _aware(until))
        request = msgspec.structs.replace(
            request, waits_for=waits_for, under=under, search=search, started_by=started_by
        )
        return await self._ask(verbs.SESSIONS_LIST, request)

    async def spend(
        self, by: str, *, since: datetime | None = None, until: datetime | None = None, every: int | None = None
    ) -> finding.SpendReport:
        """Usage by `agent`, `model` or a label's key, of the sessions that started in a period.

        With `every`, it also comes in `buckets` of so many seconds, from `since` on.
        """
        return await self._ask(verbs.SPEND_LIST, finding.SpendRequest(by, _aware(since), _aware(until), every))

    async def overview(self, *, since: datetime | None = None) -> Overview:
        """The live sessions by what they wait for, the ended ones that started after `since`, and the workers."""
        return await self._ask(verbs.OVERVIEW_GET, OverviewRequest(_aware(since)))

    async def agents(self) -> finding.AgentList:
        """The deployed agents and missions, with their descriptions and schemas."""
        return await self._ask(verbs.AGENTS_LIST, api.ApiRequest())

    async def summary(self, session: str) -> reports.SessionSummary:
        return await self._ask(verbs.SESSION_DESCRIBE, api.SessionRequest(session))

    async def why(self, session: str) -> reports.Why:
        """What each live task is waiting for."""
        return await self._ask(verbs.SESSION_WHY, api.SessionRequest(session))

    async def history(self, session: str, after: str | None = None) -> reports.HistoryPage:
        """What happened, oldest first. A page has a `cursor` if there is more."""
        return await self._ask(verbs.SESSION_HISTORY, reports.HistoryRequest(session, after))

    async def receipt(self, session: str) -> reports.Receipt:
        """The brief, evidence, definitions, decisions, scores and spend behind a result."""
        return await self._ask(verbs.SESSION_RECEIPT, api.SessionRequest(session))

    async def transcript(self, session: str, task: int, after: str | None = None) -> reports.Transcript:
        """What a task was given and what it recorded. A page has a `cursor` if there is more."""
        request = reports.TranscriptRequest(session, self._token, task, after)
        return await self._ask(verbs.TASK_TRANSCRIPT, request)

    async def logs(self, session: str, after: str | None = None, *, task: int | None = None) -> LogsPage:
        """A session's tracebacks and its tools' log records, oldest first. A page's `cursor` gives later ones."""
        return await self._ask(verbs.SESSION_LOGS, LogsRequest(session, self._token, task, after))

    async def pause(self, session: str) -> reports.SessionSummary:
        """Let running steps finish, and start no more. Deadlines, timers and timeouts keep counting."""
        return await self._ask(verbs.SESSION_PAUSE, api.SessionRequest(session))

    async def resume(self, session: str) -> reports.SessionSummary:
        return await self._ask(verbs.SESSION_RESUME, api.SessionRequest(session))

    async def retry(self, session: str, *, new_session: str | None = None, priority: Priority | None = None) -> str:
        """Start a new session that takes over the finished work of one that did not complete.

        A session has one retry. If that has failed too, this continues from it. If not, this is a `conflict`.
        It keeps the priority, unless `priority` gives another.
        """
        request = reports.RetryRequest(session, _own_id(new_session), priority)
        return (await self._ask(verbs.SESSION_RETRY, request)).session

    async def fork(
        self,
        session: str,
        *,
        at: int | None = None,
        redo: str | None = None,
        input: Any = None,
        new_session: str | None = None,
    ) -> str:
        """Start a new session from a closed one, on today's definitions.

        It keeps the work before the task `at`, or all but the work of the agent, tool or step `redo` and what came of
        it. `input` replaces the brief, or the mission's input.
        """
        request = reports.ForkRequest(session, at, redo, input, _own_id(new_session))
        return (await self._ask(verbs.SESSION_FORK, request)).session

    async def inbox(
        self, session: str | None = None, *, order: Literal["opened", "deadline"] = "opened", search: str = ""
    ) -> list[api.OpenRequest]:
        """The open requests that this client's person may decide, oldest first unless `order` says otherwise."""
        page = await self._ask(verbs.INBOX_LIST, api.InboxRequest(self._token, session, None, order, search))
        requests = page.requests
        while page.cursor:
            page = await self._ask(verbs.INBOX_LIST, api.InboxRequest(self._token, session, page.cursor, order, search))
            requests += page.requests
        return requests

    async def request(self, id: str) -> api.RequestDetails:
        """One request to a person, open or settled."""
        return await self._ask(verbs.INBOX_GET, api.InboxItemRequest(self._token, id))

    async def decide(
        self,
        id: str,
        decision: Choice,
        *,
        args: dict[str, Any] | None = None,
        answer: Any = None,
        note: str | None = None,
        pass_on: bool = False,
    ) -> api.RecordedDecision:
        request = api.DecideRequest(id, self._token, decision, args, answer, note, secrets.token_hex(16), pass_on)
        return await self._ask(verbs.INBOX_DECIDE, request)

    async def approve(
        self, id: str, *, args: dict[str, Any] | None = None, note: str | None = None, pass_on: bool = False
    ) -> api.RecordedDecision:
        """With `pass_on`, the edited call does not run yet, and goes to those whom the rules give it to."""
        return await self.decide(id, "approve", args=args, note=note, pass_on=pass_on)

    async def reject(self, id: str, *, note: str | None = None) -> api.RecordedDecision:
        return await self.decide(id, "reject", note=note)

    async def answer(self, id: str, answer: Any) -> api.RecordedDecision:
        return await self.decide(id, "answer", answer=answer)

    async def audit(
        self, session: str | None = None, *, since: datetime | None = None, after: str | None = None
    ) -> api.AuditPage:
        """What happened to the requests that this client's person could decide. A page has a `cursor` if it goes on."""
        request = api.AuditRequest(self._token, session, after, since and since.astimezone())
        return await self._ask(verbs.AUDIT_LIST, request)

    async def put_source(
        self, source_id: str, revision: str, text: str, *, allowed_agents: Iterable[str] | None = None
    ) -> str:
        """Store a revision of a source, and return its digest."""
        request = api.SourceRequest(source_id, revision, text, None if allowed_agents is None else list(allowed_agents))
        return (await self._ask(verbs.SOURCES_PUT, request)).digest

    async def put_file(self, file: File | str | os.PathLike[str]) -> api.FileStored:
        """Store a file, or the one at a path. A File in a brief or an input is stored without this."""
        file = file if isinstance(file, File) else File(file)
        return await self._uploads.send(await file.read(), file.name, file.media_type)

    async def describe_file(self, file_id: str) -> api.FileDetails:
        return await self._ask(verbs.FILES_DESCRIBE, api.FileRequest(file_id))

    async def read_file(self, file: File | api.FileStored | Mapping[str, Any] | str) -> bytes:
        """The bytes of a stored file, given by its id or as it stands in a result."""
        file_id = file if isinstance(file, str) else File.from_json(file).file_id
        return (await self._ask(verbs.FILES_GET, api.FileRequest(file_id))).data

    @property
    def _bus(self) -> Bus:
        if self._connection is None:
            raise RetinueError("invalid", "The client is not connected. Use `async with retinue.Client() as client`.")
        return self._connection

    @property
    def _token(self) -> str:
        if not self._settings.token:
            raise RetinueError(
                "forbidden", "This needs a person's token. Set RETINUE_TOKEN, from `retinue token PERSON`."
            )
        return self._settings.token

    async def _ask(self, verb: Verb[Request, Reply], request: Request, traceparent: str | None = None) -> Reply:
        if verb in self._MAY_HOLD_FILES:
            await self._uploads.send_those_in(request)
        valid = traceparent and traceparent_of({TRACE_HEADER: traceparent})
        reply = await self._call(verb, request, {TRACE_HEADER: valid} if valid else None)
        return msgspec.json.decode(reply, type=verb.reply)

    async def _call(self, verb: Verb[Request, Reply], request: Request, headers: dict[str, str] | None = None) -> bytes:
        if verb.service == "compiler" and is_token(token := self._settings.token or ""):
            headers = {TOKEN_HEADER: token, **(headers or {})}
        return await call(self._bus, verb, request, headers, self._patience)

    async def _await_result(self, listener: ResultListener, ask_first: bool) -> api.Result:
        result, interval = await self._stored_result(listener.session) if ask_first else None, FIRST_POLL
        while result is None:
            pause = max(interval, len(self._listeners) / POLLS_PER_SECOND)
            result = await listener.wait(pause) or await self._stored_result(listener.session)
            interval = min(1.5 * interval, LAST_POLL)
        return result

    async def _stored_result(self, session: str) -> api.Result | None:
        try:
            result = await self.get(session)
        except RetinueError as error:
            if error.message == was_pruned(session):
                raise RetinueError("pruned", error.message) from None
            # Its request may be yet to be sent.
            if error.code not in ("unknown_session", "unavailable") or self._bus.closed.is_set():
                raise
            return None
        return None if result.status == "live" else result


def _aware(moment: datetime | None) -> datetime | None:
    """One with no zone is local."""
    return moment.astimezone() if moment and moment.tzinfo is None else moment


def _own_id(session: str | None) -> str:
    return random_session() if session is None else session
