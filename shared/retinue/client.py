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
from retinue_proto.subjects import TOKEN_HEADER, is_token
from retinue_proto.tasks import SESSION, Choice
from retinue_proto.threads import ThreadList, ThreadName, ThreadPage, ThreadRequest, ThreadsRequest, ThreadSummary
from retinue_proto.traces import TRACE_HEADER, traceparent_of
from retinue_proto.verbs import Reply, Request, Verb

Brief = str | Mapping[str, Any] | DelegationInput


class Client:
    """A connection to a running system, for async code. Use it as `async with retinue.Client() as client`.

    `url` is the broker's address, and `data` is the data directory of a system that `retinue up` runs. With neither,
    the client uses `RETINUE_NATS_URL`, or else the system in `RETINUE_DATA` or `.retinue`. `namespace` picks one of
    several systems on a broker. `credentials` are for the broker, and replace those in the environment.

    The client acts as the person who holds `token`, which defaults to `RETINUE_TOKEN`. With no token, on a system that
    `retinue up` runs, it acts as `owner`.

    Every method raises `RetinueError` if the call is refused. While a service or the broker is away, the client repeats
    a call for up to `patience` seconds, and the call takes effect once. After that it raises `unavailable`.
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
        """Give an agent a brief, and return the new session's id once the request is stored.

        `brief` is the task as text, a `DelegationInput`, or a dict of its fields. `session` is an id of your choice.
        Sending the same request again with that id starts nothing new, and another request with it raises `conflict`.

        Tools and agents' code can read `context` and `labels`, and no model sees either. `sessions` can filter by the
        labels. `priority` sets the session's share of busy workers, and is `normal` by default. The session's spans
        continue the trace in `traceparent`.

        In a `thread`, the agent sees the earlier turns. `when_busy` says what happens to the message while another turn
        is live, and is `queue` by default.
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
        """Start a mission, and return the new session's id once the request is stored.

        `mission` is the name of a deployed mission, or a whole config. The options are those of `delegate`.
        """
        request = api.MissionRequest(mission, input, _own_id(session), context, labels, priority)
        return (await self._ask(verbs.MISSION_START, request, traceparent)).session

    async def compile_mission(self, mission: str | dict[str, Any]) -> dict[str, Any]:
        """Return a mission's graph, as `retinue compile --json` prints it. Nothing runs."""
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
        """Call `delegate` with these arguments, and wait for the result.

        A session that fails raises nothing, so check the result's `status`.
        """
        chosen = _own_id(session)
        async with ResultListener(self._bus, chosen, self.get, self._listeners) as listener:
            request = api.DelegateRequest(agent, brief, chosen, context, labels, priority, thread, when_busy)
            await self._ask(verbs.DELEGATE, request, traceparent)
            # An id of the caller's may belong to a request that has already ended.
            return await listener.result(ask_first=session is not None)

    async def result(self, session: str) -> api.Result:
        """Wait for a session's result, through any restart. Raises `pruned` if the session has been pruned.

        It also waits for a session that does not exist yet, so bound it with `asyncio.timeout`.
        """
        async with ResultListener(self._bus, session, self.get, self._listeners) as listener:
            return await listener.result(ask_first=True)

    def stream(self, session: str) -> AsyncGenerator[StreamEvent, None]:
        """Yield a session's text and calls: those recorded so far, then live ones, and last an event with the result.

        No text is missed or repeated, through any restart. After a `reset` event, drop the text of that task's `reply`.
        """
        return follow(self._bus, session, functools.partial(self._ask, verbs.SESSION_TEXT), self.result)

    async def send(self, session: str, name: str, value: Any = None, *, key: str | None = None) -> api.Sent:
        """Send a session a signal, and return once it is stored. Raises `closed` if the session has closed.

        Signals to one session with the same `key` count as one.
        """
        request = api.SendRequest(session, name, value, secrets.token_hex(16) if key is None else key)
        return await self._ask(verbs.SESSION_SEND, request)

    async def thread(self, thread: str, after: str | None = None) -> ThreadPage:
        """Return a page of a thread's messages, oldest first. It needs a token.

        Pass the page's `cursor` as `after` for later messages.
        """
        return await self._ask(verbs.THREAD_GET, ThreadRequest(thread, self._token, after))

    async def describe_thread(self, thread: str) -> ThreadSummary:
        """Return a thread's agent, its number of turns and its latest session."""
        return await self._ask(verbs.THREAD_DESCRIBE, ThreadName(thread))

    async def threads(self, *, before: str | None = None, limit: int = 50) -> ThreadList:
        """Return a page of threads, with the most recently used first.

        Pass the page's `cursor` as `before` for older ones.
        """
        return await self._ask(verbs.THREADS_LIST, ThreadsRequest(before, limit))

    async def delete_thread(self, thread: str) -> None:
        """Forget a thread, so that its name starts a new one. Raises `busy` while it has a live turn.

        Its sessions stay until they are pruned.
        """
        await self._ask(verbs.THREAD_DELETE, ThreadName(thread))

    async def schedules(self) -> list[ScheduleSummary]:
        """Return the deployed schedules, with their next and last runs."""
        return (await self._ask(verbs.SCHEDULES_LIST, api.ApiRequest())).schedules

    async def pause_schedule(self, schedule: str) -> ScheduleSummary:
        """Stop a schedule from firing until it is resumed, and return its summary."""
        return await self._ask(verbs.SCHEDULE_PAUSE, ScheduleRequest(schedule))

    async def resume_schedule(self, schedule: str) -> ScheduleSummary:
        """Let a paused schedule fire again, and return its summary. Firings missed in the pause are not made up."""
        return await self._ask(verbs.SCHEDULE_RESUME, ScheduleRequest(schedule))

    async def trigger_schedule(self, schedule: str, *, new_session: str | None = None) -> str:
        """Fire a schedule now, even a paused one, and return the new session's id.

        The schedule's `overlap` applies, so `skip` can raise `busy`. `new_session` is an id of your choice.
        """
        request = TriggerRequest(schedule, _own_id(new_session))
        return (await self._ask(verbs.SCHEDULE_TRIGGER, request)).session

    async def get(self, session: str) -> api.Result:
        """Return a session's result without waiting. Its `status` is `live` until the session has one."""
        return await self._ask(verbs.SESSION_GET, api.SessionRequest(session))

    async def abort(self, session: str, task: int | None = None) -> api.Result:
        """Abort a session, or one `task` of it, with all the work below, background work included.

        It returns what `get` would. The status may still be `live`, since the work takes time to stop.
        """
        return await self._ask(verbs.SESSION_ABORT, api.AbortRequest(session, task or SESSION))

    async def results(self, after: str | None = None) -> api.ResultsPage:
        """Return a page of all sessions' results, oldest first.

        Pass the page's `cursor` as `after`, now or later, to miss none.
        """
        return await self._ask(verbs.RESULTS_LIST, api.ResultsRequest(after))

    async def describe(self, session: str, ids: Iterable[int]) -> list[api.TaskDetails]:
        """Return the name, times, usage and result of each of these tasks, live or ended.

        A result over 32 KiB is included only when its task is asked for alone.
        """
        wanted, tasks = list(ids), []
        for start in range(0, len(wanted), limits.PAGE_ITEMS):
            request = api.DescribeRequest(session, wanted[start : start + limits.PAGE_ITEMS])
            tasks += (await self._ask(verbs.TASK_DESCRIBE, request)).tasks
        return tasks

    async def graph(self, session: str) -> Frame:
        """Return a session's graph of live tasks as it is now, in a frame with no `ops`."""
        now = msgspec.json.decode(await self._call(verbs.GRAPH_GET, api.SessionRequest(session)))
        return Frame(now["seq"], now["value"], [])

    def watch(self, session: str) -> Watch:
        """Follow a session's graph of live tasks. Use it as `async with client.watch(session) as watch`."""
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
        """Return a page of the sessions that pass every filter, newest first.

        Pass the page's `cursor` as `before` for older ones.

        `status` may also be `open`, for sessions that have a live task, or `blocked`. A session must have all of the
        `labels`. `name` is that of its root agent or mission, `thread` is its thread, and `started_by` is the person
        who started it. `since` and `until` bound its start, and a time with no zone is local.

        `text` holds words that must all be in the input or the result. `search` matches a part of the id, or anything
        that `name` or `text` would. `waits_for` and `under` keep sessions in which `why` shows a task with that
        `waits_for` or that `limit`.
        """
        request = reports.ListRequest(status, before, limit, labels, name, text, thread, _aware(since), _aware(until))
        request = msgspec.structs.replace(
            request, waits_for=waits_for, under=under, search=search, started_by=started_by
        )
        return await self._ask(verbs.SESSIONS_LIST, request)

    async def spend(
        self, by: str, *, since: datetime | None = None, until: datetime | None = None, every: int | None = None
    ) -> finding.SpendReport:
        """Add up the usage of the sessions that started in a period. `by` is `agent`, `model` or a label's key.

        With `every`, the report also has `buckets` of that many seconds, counted from `since`.
        """
        return await self._ask(verbs.SPEND_LIST, finding.SpendRequest(by, _aware(since), _aware(until), every))

    async def overview(self, *, since: datetime | None = None) -> Overview:
        """Return the workers, and counts of the live sessions and of the ended ones that started after `since`."""
        return await self._ask(verbs.OVERVIEW_GET, OverviewRequest(_aware(since)))

    async def agents(self) -> finding.AgentList:
        """Return the deployed agents and missions, with their descriptions and schemas."""
        return await self._ask(verbs.AGENTS_LIST, api.ApiRequest())

    async def summary(self, session: str) -> reports.SessionSummary:
        """Return a session's status, times, labels and usage."""
        return await self._ask(verbs.SESSION_DESCRIBE, api.SessionRequest(session))

    async def why(self, session: str) -> reports.Why:
        """Return what each live task of a session is waiting for."""
        return await self._ask(verbs.SESSION_WHY, api.SessionRequest(session))

    async def history(self, session: str, after: str | None = None) -> reports.HistoryPage:
        """Return a page of what happened in a session, oldest first. If it has a `cursor`, pass that as `after`."""
        return await self._ask(verbs.SESSION_HISTORY, reports.HistoryRequest(session, after))

    async def receipt(self, session: str) -> reports.Receipt:
        """Return what lies behind a session's result: the input, evidence, definitions, decisions, scores and spend."""
        return await self._ask(verbs.SESSION_RECEIPT, api.SessionRequest(session))

    async def transcript(self, session: str, task: int, after: str | None = None) -> reports.Transcript:
        """Return a task's input and a page of what it recorded. It needs a token.

        If the page has a `cursor`, pass that as `after` for more.
        """
        request = reports.TranscriptRequest(session, self._token, task, after)
        return await self._ask(verbs.TASK_TRANSCRIPT, request)

    async def logs(self, session: str, after: str | None = None, *, task: int | None = None) -> LogsPage:
        """Return a page of a session's tracebacks and its tools' log records, oldest first. It needs a token.

        `task` keeps only that task's records. Pass the page's `cursor` as `after` for later ones.
        """
        return await self._ask(verbs.SESSION_LOGS, LogsRequest(session, self._token, task, after))

    async def pause(self, session: str) -> reports.SessionSummary:
        """Pause a session, and return its summary.

        Running steps finish, and no more start. Deadlines, timers and timeouts keep counting.
        """
        return await self._ask(verbs.SESSION_PAUSE, api.SessionRequest(session))

    async def resume(self, session: str) -> reports.SessionSummary:
        """Let a paused session go on, and return its summary."""
        return await self._ask(verbs.SESSION_RESUME, api.SessionRequest(session))

    async def retry(self, session: str, *, new_session: str | None = None, priority: Priority | None = None) -> str:
        """Start a new session that reuses the finished work of one that did not complete, and return the new id.

        A session has one retry. If that retry has failed too, this continues from it. If it is live or has completed,
        this raises `conflict`. `new_session` is an id of your choice, and `priority` replaces the old session's.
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
        """Start a new session from a closed one, on the definitions that are deployed now, and return the new id.

        The fork reuses all finished work, except what the options leave out. `at` keeps only the work before that task.
        `redo` names an agent, a tool or a mission's step whose work runs again, with whatever depended on it. `input`
        replaces the brief, or the mission's input. `new_session` is an id of your choice.
        """
        request = reports.ForkRequest(session, at, redo, input, _own_id(new_session))
        return (await self._ask(verbs.SESSION_FORK, request)).session

    async def inbox(
        self, session: str | None = None, *, order: Literal["opened", "deadline"] = "opened", search: str = ""
    ) -> list[api.OpenRequest]:
        """Return the open inbox requests that this client's person may decide. It needs a token.

        `session` keeps those of one session, and `search` those that have all of its words. They come oldest first, or
        by the earliest `deadline`.
        """
        requests, after = [], None
        while True:
            page = await self._ask(verbs.INBOX_LIST, api.InboxRequest(self._token, session, after, order, search))
            requests += page.requests
            if not (after := page.cursor):
                return requests

    async def request(self, id: str) -> api.RequestDetails:
        """Return one inbox request, open or settled, with its decision if it has one. It needs a token."""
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
        """Decide an inbox request as this client's person, and return the recorded decision. It needs a token.

        An approval or a budget request takes `approve` or `reject`, and a question takes `answer` or `reject`. An
        unknown outcome takes `done`, with the call's result in `answer`, or `retry` or `fail`. `args` and `pass_on` are
        as in `approve`, and `note` is recorded with the decision.

        Raises `already_decided`, `expired` or `withdrawn` if the request is no longer open, and `forbidden` if this
        person may not decide it.
        """
        request = api.DecideRequest(id, self._token, decision, args, answer, note, secrets.token_hex(16), pass_on)
        return await self._ask(verbs.INBOX_DECIDE, request)

    async def approve(
        self, id: str, *, args: dict[str, Any] | None = None, note: str | None = None, pass_on: bool = False
    ) -> api.RecordedDecision:
        """Approve an inbox request, through `decide`.

        `args` replaces the arguments of the tool call. For a budget request it says how much more to allow, as in
        `{"max_requests": 10}`. With `pass_on`, the edited call does not run yet, and goes to the people whom the
        project's rules name for it.
        """
        return await self.decide(id, "approve", args=args, note=note, pass_on=pass_on)

    async def reject(self, id: str, *, note: str | None = None) -> api.RecordedDecision:
        """Reject an inbox request, through `decide`. The agent is told the `note`."""
        return await self.decide(id, "reject", note=note)

    async def answer(self, id: str, answer: Any) -> api.RecordedDecision:
        """Answer an agent's question, through `decide`."""
        return await self.decide(id, "answer", answer=answer)

    async def audit(
        self, session: str | None = None, *, since: datetime | None = None, after: str | None = None
    ) -> api.AuditPage:
        """Return a page of what happened to the inbox requests that this client's person could decide.

        It needs a token. Pass the page's `cursor` as `after` until it is None, even after an empty page.
        """
        request = api.AuditRequest(self._token, session, after, _aware(since))
        return await self._ask(verbs.AUDIT_LIST, request)

    async def put_source(
        self, source_id: str, revision: str, text: str, *, allowed_agents: Iterable[str] | None = None
    ) -> str:
        """Store a revision of a source, which briefs can cite as evidence, and return its digest.

        With `allowed_agents`, only those agents may see it. A revision never changes, so storing it again with other
        text or access raises `conflict`.
        """
        request = api.SourceRequest(source_id, revision, text, None if allowed_agents is None else list(allowed_agents))
        return (await self._ask(verbs.SOURCES_PUT, request)).digest

    async def put_file(self, file: File | str | os.PathLike[str]) -> api.FileStored:
        """Store a file, given as a `File` or a path, and return a reference to it.

        You need not call this for a `File` in a brief or an input, which the client stores by itself.
        """
        file = file if isinstance(file, File) else File(file)
        return await self._uploads.send(await file.read(), file.name, file.media_type)

    async def describe_file(self, file_id: str) -> api.FileDetails:
        """Return a stored file's size, and who stored it. Raises `missing` if there is no such file."""
        return await self._ask(verbs.FILES_DESCRIBE, api.FileRequest(file_id))

    async def read_file(self, file: File | api.FileStored | Mapping[str, Any] | str) -> bytes:
        """Return the bytes of a stored file, given its id or its reference in a result."""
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


def _aware(moment: datetime | None) -> datetime | None:
    """A time with no zone is local."""
    return moment.astimezone() if moment and moment.tzinfo is None else moment


def _own_id(session: str | None) -> str:
    """The client names each new session itself, so that a repeat of the call starts nothing more."""
    return random_session() if session is None else session
