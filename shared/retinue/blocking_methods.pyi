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
from retinue_proto.subjects import TOKEN_HEADER, is_token, was_pruned
from retinue_proto.tasks import SESSION, Choice
from retinue_proto.threads import ThreadList, ThreadName, ThreadPage, ThreadRequest, ThreadsRequest, ThreadSummary
from retinue_proto.traces import TRACE_HEADER, traceparent_of
from retinue_proto.verbs import Reply, Request, Verb
FIRST_POLL, LAST_POLL = (2.0, 30.0)
POLLS_PER_SECOND = 200
Brief = str | Mapping[str, Any] | DelegationInput

class BlockingMethods:

    def delegate(self, agent: str, brief: Brief, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None, thread: str | None=None, when_busy: WhenBusy | None=None) -> str:
        """Start an agent, and return the session once the request is durable. Its spans continue `traceparent`.

        Its tools get `context` and `labels`, which no model sees. `sessions` can filter by the labels.
        `priority` sets its share of the workers, and is `normal` by default.
        In a `thread` the agent sees the earlier turns, and `when_busy` says what to do while one is live.
        """

    def start_mission(self, mission: str | dict[str, Any], input: Any=None, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None) -> str:
        """Start a mission, given by its name or as a whole config."""

    def compile_mission(self, mission: str | dict[str, Any]) -> dict[str, Any]:
        ...

    def run(self, agent: str, brief: Brief, *, session: str | None=None, traceparent: str | None=None, context: dict[str, Any] | None=None, labels: dict[str, str] | None=None, priority: Priority | None=None, thread: str | None=None, when_busy: WhenBusy | None=None) -> api.Result:
        """Delegate, and wait for the result."""

    def result(self, session: str) -> api.Result:
        """Wait until a session's request has ended, through any restart. Bound it with `asyncio.timeout`."""

    def send(self, session: str, name: str, value: Any=None, *, key: str | None=None) -> api.Sent:
        """Send a signal, and return once it is durable. Those to one session with the same `key` count as one."""

    def thread(self, thread: str, after: str | None=None) -> ThreadPage:
        """A thread's messages, oldest first. A page that has any has a `cursor`, which gives later ones."""

    def describe_thread(self, thread: str) -> ThreadSummary:
        ...

    def threads(self, *, before: str | None=None, limit: int=50) -> ThreadList:
        """By their latest turn, newest first. Pass a page's `cursor` as `before` for older ones."""

    def delete_thread(self, thread: str) -> None:
        """Forget an idle thread, so that its name starts a new one. Its sessions stay until they are pruned."""

    def schedules(self) -> list[ScheduleSummary]:
        ...

    def pause_schedule(self, schedule: str) -> ScheduleSummary:
        ...

    def resume_schedule(self, schedule: str) -> ScheduleSummary:
        """What would have fired during the pause is not made up."""

    def trigger_schedule(self, schedule: str, *, new_session: str | None=None) -> str:
        """Fire a schedule now, even a paused one, and return the session. Its `overlap` holds."""

    def get(self, session: str) -> api.Result:
        """The result, or `status == "live"`."""

    def abort(self, session: str, task: int | None=None) -> api.Result:
        """Abort a session, or one task of it, with all background work below."""

    def results(self, after: str | None=None) -> api.ResultsPage:
        ...

    def describe(self, session: str, ids: Iterable[int]) -> list[api.TaskDetails]:
        ...

    def graph(self, session: str) -> Frame:
        ...

    def sessions(self, status: reports.StatusFilter | None=None, *, before: str | None=None, limit: int=50, labels: dict[str, str] | None=None, name: str | None=None, text: str | None=None, thread: str | None=None, since: datetime | None=None, until: datetime | None=None, waits_for: reports.Awaited | None=None, under: str | None=None, search: str | None=None, started_by: str | None=None) -> reports.SessionPage:
        """Those that pass every filter, newest first. Pass a page's `cursor` as `before` for older ones.

        `name` is the root agent's or mission's, and `text` has words of the input or the result.
        `since` and `until` bound the start.
        `waits_for` and `under` match a live task's `waits_for` and `limit` in `why`.
        `search` is a part of the id, or a `name`, or a `text`.
        """

    def spend(self, by: str, *, since: datetime | None=None, until: datetime | None=None, every: int | None=None) -> finding.SpendReport:
        """Usage by `agent`, `model` or a label's key, of the sessions that started in a period.

        With `every`, it also comes in `buckets` of so many seconds, from `since` on.
        """

    def overview(self, *, since: datetime | None=None) -> Overview:
        """The live sessions by what they wait for, the ended ones that started after `since`, and the workers."""

    def agents(self) -> finding.AgentList:
        """The deployed agents and missions, with their descriptions and schemas."""

    def summary(self, session: str) -> reports.SessionSummary:
        ...

    def why(self, session: str) -> reports.Why:
        """What each live task is waiting for."""

    def history(self, session: str, after: str | None=None) -> reports.HistoryPage:
        """What happened, oldest first. A page has a `cursor` if there is more."""

    def receipt(self, session: str) -> reports.Receipt:
        """The brief, evidence, definitions, decisions, scores and spend behind a result."""

    def transcript(self, session: str, task: int, after: str | None=None) -> reports.Transcript:
        """What a task was given and what it recorded. A page has a `cursor` if there is more."""

    def logs(self, session: str, after: str | None=None, *, task: int | None=None) -> LogsPage:
        """A session's tracebacks and its tools' log records, oldest first. A page's `cursor` gives later ones."""

    def pause(self, session: str) -> reports.SessionSummary:
        """Let running steps finish, and start no more. Deadlines, timers and timeouts keep counting."""

    def resume(self, session: str) -> reports.SessionSummary:
        ...

    def retry(self, session: str, *, new_session: str | None=None, priority: Priority | None=None) -> str:
        """Start a new session that takes over the finished work of one that did not complete.

        A session has one retry. If that has failed too, this continues from it. If not, this is a `conflict`.
        It keeps the priority, unless `priority` gives another.
        """

    def fork(self, session: str, *, at: int | None=None, redo: str | None=None, input: Any=None, new_session: str | None=None) -> str:
        """Start a new session from a closed one, on today's definitions.

        It keeps the work before the task `at`, or all but the work of the agent, tool or step `redo` and what came of
        it. `input` replaces the brief, or the mission's input.
        """

    def inbox(self, session: str | None=None, *, order: Literal['opened', 'deadline']='opened', search: str='') -> list[api.OpenRequest]:
        """The open requests that this client's person may decide, oldest first unless `order` says otherwise."""

    def request(self, id: str) -> api.RequestDetails:
        """One request to a person, open or settled."""

    def decide(self, id: str, decision: Choice, *, args: dict[str, Any] | None=None, answer: Any=None, note: str | None=None, pass_on: bool=False) -> api.RecordedDecision:
        ...

    def approve(self, id: str, *, args: dict[str, Any] | None=None, note: str | None=None, pass_on: bool=False) -> api.RecordedDecision:
        """With `pass_on`, the edited call does not run yet, and goes to those whom the rules give it to."""

    def reject(self, id: str, *, note: str | None=None) -> api.RecordedDecision:
        ...

    def answer(self, id: str, answer: Any) -> api.RecordedDecision:
        ...

    def audit(self, session: str | None=None, *, since: datetime | None=None, after: str | None=None) -> api.AuditPage:
        """What happened to the requests that this client's person could decide. A page has a `cursor` if it goes on."""

    def put_source(self, source_id: str, revision: str, text: str, *, allowed_agents: Iterable[str] | None=None) -> str:
        """Store a revision of a source, and return its digest."""

    def put_file(self, file: File | str | os.PathLike[str]) -> api.FileStored:
        """Store a file, or the one at a path. A File in a brief or an input is stored without this."""

    def describe_file(self, file_id: str) -> api.FileDetails:
        ...

    def read_file(self, file: File | api.FileStored | Mapping[str, Any] | str) -> bytes:
        """The bytes of a stored file, given by its id or as it stands in a result."""
