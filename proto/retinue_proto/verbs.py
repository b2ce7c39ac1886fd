"""Every verb of the API. The services, the clients, the HTTP API and the AsyncAPI document all read this table."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, TypeVar

from retinue_proto import api, finding, graph, logs, overview, reports, schedules, streams, threads
from retinue_proto.subjects import Names

Request = TypeVar("Request", bound=api.ApiRequest)
Reply = TypeVar("Reply")
Owner = Literal["compiler", "projection", "approvals"]


@dataclass(frozen=True)
class Verb(Generic[Request, Reply]):
    name: str
    request: type[Request]
    reply: type[Reply]
    service: Owner
    summary: str
    _: KW_ONLY
    # Who may call it on the broker. With `token`, the request has that field and the handler checks it.
    access: Literal["anyone", "token", "services"] = "anyone"
    http: Literal["GET", "POST"] | None = None  # How the console offers it, if at all. That always takes a token.
    traced: bool = False  # Whether the session that it starts continues the caller's `traceparent`.

    @property
    def repeat_field(self) -> str | None:
        """The field that makes calls with the same value take effect once."""
        fields = ("session",) if self.name in ("delegate", "mission.start") else ("new_session", "key")
        return next((field for field in fields if field in self.request.__struct_fields__), None)

    def subject(self, names: Names) -> str:
        return names.internal_api(self.name) if self.access == "services" else names.api(self.name)


# fmt: off
DELEGATE = Verb("delegate", api.DelegateRequest, api.Started, "compiler",
    "Give an agent a brief. The reply comes once it is durable.", http="POST", traced=True)
MISSION_START = Verb("mission.start", api.MissionRequest, api.Started, "compiler",
    "Start a mission, given by name or as a whole config.", http="POST", traced=True)
MISSION_COMPILE = Verb("mission.compile", api.MissionRequest, dict[str, Any], "compiler",
    "Show a mission's graph, and run nothing.", http="POST")
SOURCES_PUT = Verb("sources.put", api.SourceRequest, api.SourceStored, "compiler",
    "Store a revision of a source. It never changes.", http="POST")
FILES_PUT = Verb("files.put", api.PutFileRequest, api.FileStored, "compiler",
    "Store a file of up to 20 MiB, whole or in parts, and give its id.", http="POST")
FILES_GET = Verb("files.get", api.FileRequest, api.FileContent, "compiler",
    "The bytes of a file, in base64.", http="GET")
FILES_DESCRIBE = Verb("files.describe", api.FileRequest, api.FileDetails, "compiler",
    "A file's size, and who stored it.", http="GET")
SESSION_GET = Verb("session.get", api.SessionRequest, api.Result, "projection",
    "A session's result, with the status `live` until it has one.", http="GET")
SESSION_ABORT = Verb("session.abort", api.AbortRequest, api.Result, "compiler",
    "Abort a session, or one task with all below it.", http="POST")
SESSION_PAUSE = Verb("session.pause", api.SessionRequest, reports.SessionSummary, "compiler",
    "Start no more of a session's work.", http="POST")
SESSION_RESUME = Verb("session.resume", api.SessionRequest, reports.SessionSummary, "compiler",
    "Let a paused session go on.", http="POST")
SESSION_RETRY = Verb("session.retry", reports.RetryRequest, api.Started, "compiler",
    "Start a session that reuses this one's finished steps.", http="POST", traced=True)
SESSION_FORK = Verb("session.fork", reports.ForkRequest, api.Started, "compiler",
    "Start a session that keeps part of a closed one's work.", http="POST", traced=True)
SESSION_SEND = Verb("session.send", api.SendRequest, api.Sent, "compiler",
    "Send a session a signal. The reply comes once it is durable.", http="POST")
SESSION_TEXT = Verb("session.text", streams.TextRequest, streams.TextPage, "projection",
    "The replies and calls that a session has recorded, in order.", http="GET")
THREAD_GET = Verb("thread.get", threads.ThreadRequest, threads.ThreadPage, "projection",
    "A thread's messages, oldest first.", access="token", http="GET")
THREADS_LIST = Verb("threads.list", threads.ThreadsRequest, threads.ThreadList, "projection",
    "Threads, by their latest turn, newest first.", http="GET")
THREAD_DESCRIBE = Verb("thread.describe", threads.ThreadName, threads.ThreadSummary, "projection",
    "A thread's agent, length and latest turn.", http="GET")
THREAD_DELETE = Verb("thread.delete", threads.ThreadName, threads.Deleted, "compiler",
    "Forget an idle thread, so that its name starts a new one.", http="POST")
SCHEDULES_LIST = Verb("schedules.list", api.ApiRequest, schedules.ScheduleList, "compiler",
    "The schedules, with their next and last runs.", http="GET")
SCHEDULE_PAUSE = Verb("schedule.pause", schedules.ScheduleRequest, schedules.ScheduleSummary, "compiler",
    "Stop a schedule from firing.", http="POST")
SCHEDULE_RESUME = Verb("schedule.resume", schedules.ScheduleRequest, schedules.ScheduleSummary, "compiler",
    "Let a paused schedule fire again, from now on.", http="POST")
SCHEDULE_TRIGGER = Verb("schedule.trigger", schedules.TriggerRequest, api.Started, "compiler",
    "Fire a schedule now.", http="POST")
SESSION_ORIGIN = Verb("session.origin", api.SessionRequest, reports.Origin, "projection",
    "What a session was started with, and its retries.", access="services")
FORK_ORIGIN = Verb("fork.origin", reports.ForkRequest, reports.Origin, "projection",
    "What a session was started with, and the calls that a fork of it must not repeat unasked.", access="services")
SESSION_STANDING = Verb("session.standing", api.SessionRequest, reports.Standing, "projection",
    "How far the request that owns an id has come.", access="services")
SESSIONS_LIVE = Verb("sessions.live", reports.LiveRequest, list[str], "projection",
    "The ids of the sessions that have live tasks, in order.", access="services")
SESSION_COMMITS = Verb("session.commits", reports.CommitsRequest, reports.Commits, "projection",
    "A page of a session's commits.", access="services")
CALLS_LONG = Verb("calls.long", reports.LongCallsRequest, list[reports.LongCall], "projection",
    "The tool calls that have been running for over so many seconds, longest first.", access="services")
SESSION_DESCRIBE = Verb("session.describe", api.SessionRequest, reports.SessionSummary, "projection",
    "A session's status, times and spend.", http="GET")
SESSION_WHY = Verb("session.why", api.SessionRequest, reports.Why, "projection",
    "What each live task of a session waits for.", http="GET")
SESSION_HISTORY = Verb("session.history", reports.HistoryRequest, reports.HistoryPage, "projection",
    "What happened in a session, in order.", http="GET")
SESSION_RECEIPT = Verb("session.receipt", api.SessionRequest, reports.Receipt, "projection",
    "A session's input, evidence, decisions and spend.", http="GET")
SESSION_LOGS = Verb("session.logs", logs.LogsRequest, logs.LogsPage, "projection",
    "A session's tracebacks and its tools' log records, oldest first.", access="token", http="GET")
SESSIONS_LIST = Verb("sessions.list", reports.ListRequest, reports.SessionPage, "projection",
    "The sessions that pass every filter, newest first.", http="GET")
SPEND_LIST = Verb("spend.list", finding.SpendRequest, finding.SpendReport, "projection",
    "Usage added up by agent, model or label, with the part that has no price.", http="GET")
OVERVIEW_GET = Verb("overview.get", overview.OverviewRequest, overview.Overview, "projection",
    "How many sessions run, wait and have ended, and the live workers.", http="GET")
AGENTS_LIST = Verb("agents.list", api.ApiRequest, finding.AgentList, "compiler",
    "The deployed agents and missions, with their descriptions and schemas.", http="GET")
RESULTS_LIST = Verb("results.list", api.ResultsRequest, api.ResultsPage, "projection",
    "Results, oldest first, with a cursor to miss none.", http="GET")
TASK_DESCRIBE = Verb("task.describe", api.DescribeRequest, api.Described, "projection",
    "The name, times, spend and result of tasks.", http="GET")
TASK_TRANSCRIPT = Verb("task.transcript", reports.TranscriptRequest, reports.Transcript, "projection",
    "A task's input and recorded steps.", access="token", http="GET")
GRAPH_GET = Verb("graph.get", api.SessionRequest, graph.GraphAt, "projection",
    "A session's graph of live tasks.", http="GET")
GRAPH_WATCH = Verb("graph.watch", api.WatchRequest, graph.GraphAt, "projection",
    "The graph now, and then every frame on `inbox`.", http="GET")
GRAPH_UNWATCH = Verb("graph.unwatch", api.WatchRequest, graph.GraphAt, "projection",
    "End a watch.", http="POST")
INBOX_LIST = Verb("inbox.list", api.InboxRequest, api.Inbox, "approvals",
    "The open requests to the person whose token this is.", access="token", http="GET")
INBOX_GET = Verb("inbox.get", api.InboxItemRequest, api.RequestDetails, "approvals",
    "One request, open or settled, with its tool's schema and its decision.", access="token", http="GET")
INBOX_DECIDE = Verb("inbox.decide", api.DecideRequest, api.RecordedDecision, "approvals",
    "Decide a request. The first decision wins.", access="token", http="POST")
AUDIT_LIST = Verb("audit.list", api.AuditRequest, api.AuditPage, "approvals",
    "What happened to requests to people, in order.", access="token", http="GET")
TOKEN_CHECK = Verb("token.check", api.TokenRequest, api.Identity, "approvals",
    "The person whose token this is, and their role.", access="token", http="GET")
# fmt: on

VERBS: dict[str, Verb[Any, Any]] = {verb.name: verb for verb in list(globals().values()) if isinstance(verb, Verb)}
PUBLIC = [verb for verb in VERBS.values() if verb.access != "services"]
