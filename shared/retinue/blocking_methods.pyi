# Written by `make schemas` from client.py.
# ruff: noqa
# fmt: off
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

class BlockingMethods:

    def delegate(self, agent: str, brief: Brief, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None, thread: str | None=None, when_busy: WhenBusy | None=None) -> str:
        """Give an agent a brief, and return the new session's id once the request is stored.

        `brief` is the task as text, a `DelegationInput`, or a dict of its fields. `session` is an id of your choice.
        Sending the same request again with that id starts nothing new, and another request with it raises `conflict`.

        Tools and agents' code can read `context` and `labels`, and no model sees either. `sessions` can filter by the
        labels. `priority` sets the session's share of busy workers, and is `normal` by default. The session's spans
        continue the trace in `traceparent`.

        In a `thread`, the agent sees the earlier turns. `when_busy` says what happens to the message while another turn
        is live, and is `queue` by default.
        """

    def start_mission(self, mission: str | dict[str, Any], input: Any=None, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None) -> str:
        """Start a mission, and return the new session's id once the request is stored.

        `mission` is the name of a deployed mission, or a whole config. The options are those of `delegate`.
        """

    def compile_mission(self, mission: str | dict[str, Any]) -> dict[str, Any]:
        """Return a mission's graph, as `retinue compile --json` prints it. Nothing runs."""

    def run(self, agent: str, brief: Brief, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None, thread: str | None=None, when_busy: WhenBusy | None=None) -> api.Result:
        """Call `delegate` with these arguments, and wait for the result.

        A session that fails raises nothing, so check the result's `status`.
        """

    def result(self, session: str) -> api.Result:
        """Wait for a session's result, through any restart. Raises `pruned` if the session has been pruned.

        It also waits for a session that does not exist yet, so bound it with `asyncio.timeout`.
        """

    def send(self, session: str, name: str, value: Any=None, *, key: str | None=None) -> api.Sent:
        """Send a session a signal, and return once it is stored. Raises `closed` if the session has closed.

        Signals to one session with the same `key` count as one.
        """

    def thread(self, thread: str, after: str | None=None) -> ThreadPage:
        """Return a page of a thread's messages, oldest first. It needs a token.

        Pass the page's `cursor` as `after` for later messages.
        """

    def describe_thread(self, thread: str) -> ThreadSummary:
        """Return a thread's agent, its number of turns and its latest session."""

    def threads(self, *, before: str | None=None, limit: int=50) -> ThreadList:
        """Return a page of threads, with the most recently used first.

        Pass the page's `cursor` as `before` for older ones.
        """

    def delete_thread(self, thread: str) -> None:
        """Forget a thread, so that its name starts a new one. Raises `busy` while it has a live turn.

        Its sessions stay until they are pruned.
        """

    def schedules(self) -> list[ScheduleSummary]:
        """Return the deployed schedules, with their next and last runs."""

    def pause_schedule(self, schedule: str) -> ScheduleSummary:
        """Stop a schedule from firing until it is resumed, and return its summary."""

    def resume_schedule(self, schedule: str) -> ScheduleSummary:
        """Let a paused schedule fire again, and return its summary. Firings missed in the pause are not made up."""

    def trigger_schedule(self, schedule: str, *, new_session: str | None=None) -> str:
        """Fire a schedule now, even a paused one, and return the new session's id.

        The schedule's `overlap` applies, so `skip` can raise `busy`. `new_session` is an id of your choice.
        """

    def get(self, session: str) -> api.Result:
        """Return a session's result without waiting. Its `status` is `live` until the session has one."""

    def abort(self, session: str, task: int | None=None) -> api.Result:
        """Abort a session, or one `task` of it, with all the work below, background work included.

        It returns what `get` would. The status may still be `live`, since the work takes time to stop.
        """

    def results(self, after: str | None=None) -> api.ResultsPage:
        """Return a page of all sessions' results, oldest first.

        Pass the page's `cursor` as `after`, now or later, to miss none.
        """

    def describe(self, session: str, ids: Iterable[int]) -> list[api.TaskDetails]:
        """Return the name, times, usage and result of each of these tasks, live or ended.

        A result over 32 KiB is included only when its task is asked for alone.
        """

    def graph(self, session: str) -> Frame:
        """Return a session's graph of live tasks as it is now, in a frame with no `ops`."""

    def sessions(self, status: reports.StatusFilter | None=None, *, before: str | None=None, limit: int=50, labels: dict[str, str] | None=None, name: str | None=None, text: str | None=None, thread: str | None=None, since: datetime | None=None, until: datetime | None=None, waits_for: reports.Awaited | None=None, under: str | None=None, search: str | None=None, started_by: str | None=None) -> reports.SessionPage:
        """Return a page of the sessions that pass every filter, newest first.

        Pass the page's `cursor` as `before` for older ones.

        `status` may also be `open`, for sessions that have a live task, or `blocked`. A session must have all of the
        `labels`. `name` is that of its root agent or mission, `thread` is its thread, and `started_by` is the person
        who started it. `since` and `until` bound its start, and a time with no zone is local.

        `text` holds words that must all be in the input or the result. `search` matches a part of the id, or anything
        that `name` or `text` would. `waits_for` and `under` keep sessions in which `why` shows a task with that
        `waits_for` or that `limit`.
        """

    def spend(self, by: str, *, since: datetime | None=None, until: datetime | None=None, every: int | None=None) -> finding.SpendReport:
        """Add up the usage of the sessions that started in a period. `by` is `agent`, `model` or a label's key.

        With `every`, the report also has `buckets` of that many seconds, counted from `since`.
        """

    def overview(self, *, since: datetime | None=None) -> Overview:
        """Return the workers, and counts of the live sessions and of the ended ones that started after `since`."""

    def agents(self) -> finding.AgentList:
        """Return the deployed agents and missions, with their descriptions and schemas."""

    def summary(self, session: str) -> reports.SessionSummary:
        """Return a session's status, times, labels and usage."""

    def why(self, session: str) -> reports.Why:
        """Return what each live task of a session is waiting for."""

    def history(self, session: str, after: str | None=None) -> reports.HistoryPage:
        """Return a page of what happened in a session, oldest first. If it has a `cursor`, pass that as `after`."""

    def receipt(self, session: str) -> reports.Receipt:
        """Return what lies behind a session's result: the input, evidence, definitions, decisions, scores and spend."""

    def transcript(self, session: str, task: int, after: str | None=None) -> reports.Transcript:
        """Return a task's input and a page of what it recorded. It needs a token.

        If the page has a `cursor`, pass that as `after` for more.
        """

    def logs(self, session: str, after: str | None=None, *, task: int | None=None) -> LogsPage:
        """Return a page of a session's tracebacks and its tools' log records, oldest first. It needs a token.

        `task` keeps only that task's records. Pass the page's `cursor` as `after` for later ones.
        """

    def pause(self, session: str) -> reports.SessionSummary:
        """Pause a session, and return its summary.

        Running steps finish, and no more start. Deadlines, timers and timeouts keep counting.
        """

    def resume(self, session: str) -> reports.SessionSummary:
        """Let a paused session go on, and return its summary."""

    def retry(self, session: str, *, new_session: str | None=None, priority: Priority | None=None) -> str:
        """Start a new session that reuses the finished work of one that did not complete, and return the new id.

        A session has one retry. If that retry has failed too, this continues from it. If it is live or has completed,
        this raises `conflict`. `new_session` is an id of your choice, and `priority` replaces the old session's.
        """

    def fork(self, session: str, *, at: int | None=None, redo: str | None=None, input: Any=None, new_session: str | None=None) -> str:
        """Start a new session from a closed one, on the definitions that are deployed now, and return the new id.

        The fork reuses all finished work, except what the options leave out. `at` keeps only the work before that task.
        `redo` names an agent, a tool or a mission's step whose work runs again, with whatever depended on it. `input`
        replaces the brief, or the mission's input. `new_session` is an id of your choice.
        """

    def inbox(self, session: str | None=None, *, order: Literal['opened', 'deadline']='opened', search: str='') -> list[api.OpenRequest]:
        """Return the open inbox requests that this client's person may decide. It needs a token.

        `session` keeps those of one session, and `search` those that have all of its words. They come oldest first, or
        by the earliest `deadline`.
        """

    def request(self, id: str) -> api.RequestDetails:
        """Return one inbox request, open or settled, with its decision if it has one. It needs a token."""

    def decide(self, id: str, decision: Choice, *, args: dict[str, Any] | None=None, answer: Any=None, note: str | None=None, pass_on: bool=False) -> api.RecordedDecision:
        """Decide an inbox request as this client's person, and return the recorded decision. It needs a token.

        An approval or a budget request takes `approve` or `reject`, and a question takes `answer` or `reject`. An
        unknown outcome takes `done`, with the call's result in `answer`, or `retry` or `fail`. `args` and `pass_on` are
        as in `approve`, and `note` is recorded with the decision.

        Raises `already_decided`, `expired` or `withdrawn` if the request is no longer open, and `forbidden` if this
        person may not decide it.
        """

    def approve(self, id: str, *, args: dict[str, Any] | None=None, note: str | None=None, pass_on: bool=False) -> api.RecordedDecision:
        """Approve an inbox request, through `decide`.

        `args` replaces the arguments of the tool call. For a budget request it says how much more to allow, as in
        `{"max_requests": 10}`. With `pass_on`, the edited call does not run yet, and goes to the people whom the
        project's rules name for it.
        """

    def reject(self, id: str, *, note: str | None=None) -> api.RecordedDecision:
        """Reject an inbox request, through `decide`. The agent is told the `note`."""

    def answer(self, id: str, answer: Any) -> api.RecordedDecision:
        """Answer an agent's question, through `decide`."""

    def audit(self, session: str | None=None, *, since: datetime | None=None, after: str | None=None) -> api.AuditPage:
        """Return a page of what happened to the inbox requests that this client's person could decide.

        It needs a token. Pass the page's `cursor` as `after` until it is None, even after an empty page.
        """

    def put_source(self, source_id: str, revision: str, text: str, *, allowed_agents: Iterable[str] | None=None) -> str:
        """Store a revision of a source, which briefs can cite as evidence, and return its digest.

        With `allowed_agents`, only those agents may see it. A revision never changes, so storing it again with other
        text or access raises `conflict`.
        """

    def put_file(self, file: File | str | os.PathLike[str]) -> api.FileStored:
        """Store a file, given as a `File` or a path, and return a reference to it.

        You need not call this for a `File` in a brief or an input, which the client stores by itself.
        """

    def describe_file(self, file_id: str) -> api.FileDetails:
        """Return a stored file's size, and who stored it. Raises `missing` if there is no such file."""

    def read_file(self, file: File | api.FileStored | Mapping[str, Any] | str) -> bytes:
        """Return the bytes of a stored file, given its id or its reference in a result."""
