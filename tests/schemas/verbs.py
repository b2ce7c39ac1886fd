"""Every verb of the API. A test holds this table to what the services register."""

from typing import Any, NamedTuple

from retinue_proto import api, graph, reports


class Verb(NamedTuple):
    request: type
    reply: Any
    summary: str


COMPILED_MISSION = dict[str, Any]
TRACED = ("delegate", "mission.start", "session.retry")

VERBS = {
    "delegate": Verb(api.DelegateRequest, api.Started, "Give an agent a brief. The reply comes once it is durable."),
    "mission.start": Verb(api.MissionRequest, api.Started, "Start a mission, given by name or as a whole config."),
    "mission.compile": Verb(api.MissionRequest, COMPILED_MISSION, "Show a mission's graph, and run nothing."),
    "sources.put": Verb(api.SourceRequest, api.SourceStored, "Store a revision of a source. It never changes."),
    "session.get": Verb(api.SessionRequest, api.Result, "A session's result, with the status `live` until it has one."),
    "session.abort": Verb(api.AbortRequest, api.Result, "Abort a session, or one task with all below it."),
    "session.pause": Verb(api.SessionRequest, reports.SessionSummary, "Start no more of a session's work."),
    "session.resume": Verb(api.SessionRequest, reports.SessionSummary, "Let a paused session go on."),
    "session.retry": Verb(reports.RetryRequest, api.Started, "Start a session that reuses this one's finished steps."),
    "session.describe": Verb(api.SessionRequest, reports.SessionSummary, "A session's status, times and spend."),
    "session.why": Verb(api.SessionRequest, reports.Why, "What each live task of a session waits for."),
    "session.history": Verb(reports.HistoryRequest, reports.HistoryPage, "What happened in a session, in order."),
    "session.receipt": Verb(api.SessionRequest, reports.Receipt, "A session's input, evidence, decisions and spend."),
    "sessions.list": Verb(reports.ListRequest, reports.SessionPage, "Sessions, newest first."),
    "results.list": Verb(api.ResultsRequest, api.ResultsPage, "Results, oldest first, with a cursor to miss none."),
    "task.describe": Verb(api.DescribeRequest, api.Described, "The name, times, spend and result of tasks."),
    "task.transcript": Verb(reports.TranscriptRequest, reports.Transcript, "A task's input and recorded steps."),
    "graph.get": Verb(api.SessionRequest, graph.GraphAt, "A session's graph of live tasks."),
    "graph.watch": Verb(api.WatchRequest, graph.GraphAt, "The graph now, and then every frame on `inbox`."),
    "graph.unwatch": Verb(api.WatchRequest, graph.GraphAt, "End a watch."),
    "inbox.list": Verb(api.InboxRequest, api.Inbox, "The open requests to the person whose token this is."),
    "inbox.decide": Verb(api.DecideRequest, api.RecordedDecision, "Decide a request. The first decision wins."),
    "audit.list": Verb(api.AuditRequest, api.AuditPage, "What happened to requests to people, in order."),
    "token.check": Verb(api.TokenRequest, api.Identity, "The person whose token this is."),
}
