"""Fold a session's commits into its graph and its tasks' records. No I/O, and each commit costs what it changed."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from retinue_projection.records import Ending, SessionRecord, TaskRecord
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import NO_USAGE, Outcome, TaskStatus, Usage
from retinue_proto.graph import Completing, Node, NodeState, PatchOp, Pending, Running, TaskGraph, Waiting, WireFrame
from retinue_proto.models import ModelUse
from retinue_proto.tasks import ROOT_TASK, SESSION

_STATUSES: dict[type, TaskStatus] = {
    Pending: "pending",
    Running: "running",
    Waiting: "waiting",
    Completing: "completing",
}
_NOT_OF_A_LIVE_TASK = frozenset(
    {ev.SessionStarted, ev.SessionPaused, ev.SessionRefused, ev.SessionClosed}
    | {ev.SignalSent, ev.TurnBegan, ev.TurnUpdated, ev.TurnResumed, ev.TurnJoined, ev.TurnEnded}
    | {ev.TaskCreated, ev.TaskRefused, ev.TaskEnded}
)

_ONE_REQUEST = Usage(requests=1)
_UNNAMED_AND_UNPRICED = ModelUse("", "", is_priced=False)  # Format 1 recorded no request's model.


class Change(NamedTuple):
    frame: WireFrame | None
    records: list[TaskRecord]
    ending: Ending | None  # Only in the commit that ends the request.


_NO_CHANGE = Change(None, [], None)


def step_of(commit: ev.Commit) -> ev.StepRecorded | None:
    return first if isinstance(first := commit.events[0], ev.StepRecorded) else None


def status_of(node: Node) -> TaskStatus:
    return _STATUSES[type(node.state)]


class SessionView:
    __slots__ = ("__weakref__", "frame_seq", "id", "nodes", "position", "records", "seq", "spend", "summary", "usage")

    def __init__(self, session: str, seq: int = 0, frame_seq: int = 0, usage: Usage = NO_USAGE) -> None:
        self.id = session
        self.seq = seq
        self.frame_seq = frame_seq
        self.usage = usage
        self.position = 0  # Of its first commit in COMMITS.
        self.summary = SessionRecord()
        self.nodes: dict[int, Node] = {}
        self.records: dict[int, TaskRecord] = {}  # Of live tasks.
        self.spend: dict[tuple[str, ModelUse | None], Usage] = {}  # By payer and model, since it was last stored.

    @property
    def started(self) -> float:
        """Rounded as a datetime is, so that a summary's `started` is never later than this."""
        return round(self.summary.started, 6)

    @property
    def is_closed(self) -> bool:
        return self.seq > 0 and not self.nodes

    @property
    def is_cheap_and_idle(self) -> bool:
        """Whether it only waits, and is small enough to be read again at its next commit."""
        is_small = len(self.nodes) <= limits.FRAME_VALUE_TASKS
        moving = (task for task, node in self.nodes.items() if isinstance(node.state, Pending | Running))
        return is_small and (self.summary.awaits_turn or all(self.records[task].limit for task in moving))

    def needs_worker(self, node: Node) -> bool:
        state = node.state
        return isinstance(state, Pending) or (isinstance(state, Waiting) and self.nodes.keys().isdisjoint(state.on))

    def graph(self) -> TaskGraph:
        return TaskGraph(dict(self.nodes))

    def fold(self, commit: ev.Commit, statuses: Counter[TaskStatus]) -> Change:
        """`statuses` counts live tasks across sessions, and is kept up to date."""
        self.seq = commit.seq
        if len(commit.events) == 1 and (step := step_of(commit)) and step.phase is None:
            return _NO_CHANGE
        before: dict[int, Node | None] = {}
        changed: dict[int, TaskRecord] = {}
        ending = None
        for event in commit.events:
            if type(event) is ev.StepRecorded and event.phase is None:
                continue
            if type(event) not in _NOT_OF_A_LIVE_TASK:  # Most are not, and `match` would try each class in turn.
                node = self.nodes[task := event.task]  # type: ignore[union-attr]
                before.setdefault(task, node)
                self.nodes[task] = _next_node(node, event)
                changed[task] = self._note(event, self.records[task], commit.at)
                continue
            match event:
                case ev.TaskCreated():
                    before[event.task] = None
                    self.nodes[event.task] = _new_node(event)
                    record = self._new_record(event, commit)
                    self.records[event.task] = changed[event.task] = record
                case ev.TaskEnded():
                    before.setdefault(event.task, self.nodes.pop(event.task))
                    record = changed[event.task] = self.records.pop(event.task)
                    record.ended = commit.at
                    if event.task == ROOT_TASK and record.outcome:
                        self.summary.status, self.summary.ended = record.outcome.status, commit.at
                        ending = Ending(record.outcome, usage=self.usage)
                case ev.SessionClosed():
                    self.summary.closed, self.summary.doubts = commit.at, event.doubts
                case ev.SessionStarted():
                    self.summary = SessionRecord(
                        commit.at,
                        event.catalog,
                        traceparent=event.traceparent,
                        labels=event.labels,
                        priority=event.priority,
                        line=event.line,
                        awaits_turn=bool(event.line),
                        started_by=event.started_by or None,
                    )
                case ev.TurnBegan():
                    self.summary.awaits_turn = False
                case ev.TurnJoined():
                    self.summary.joined = event.turn
                case ev.SessionPaused():
                    self.summary.paused = event.paused
                case ev.SessionRefused():
                    self.summary = SessionRecord(commit.at, status="refused", ended=commit.at, closed=commit.at)
                    ending = Ending(refusal=event.problem)
                case ev.TaskRefused():
                    record = changed[event.task] = self._new_record(event, commit)
                    record.ended, record.refused = commit.at, True
                    record.outcome = Outcome("failed", error=event.problem)
        return Change(self._frame(before, statuses) if before else None, list(changed.values()), ending)

    def _new_record(self, event: ev.TaskCreated | ev.TaskRefused, commit: ev.Commit) -> TaskRecord:
        spec, summary = event.spec, self.summary
        summary.tasks = event.task
        born = step.task if (step := step_of(commit)) else SESSION, commit.seq
        if event.task == ROOT_TASK:
            summary.kind, summary.name = spec.kind, spec.name
            if spec.priors and spec.priors[0].cut:
                summary.fork_of = spec.priors[0].session
            elif spec.priors:
                summary.retry_of = spec.priors[0].session
        record = TaskRecord(
            event.task, event.parent, spec.kind, spec.name, spec.route, spec.call, spec.signature, commit.at, born
        )
        record.reused = bool(spec.reused and spec.priors) and isinstance(event, ev.TaskCreated)
        record.step, record.warnings = spec.step, spec.warnings
        if spec.kind not in ("agent", "mission") and (parent := self.records.get(event.parent)):
            record.payer = parent.payer or parent.name
        return record

    def _note(self, event: ev.Event, record: TaskRecord, at: float) -> TaskRecord:
        match event:
            case ev.TaskClaimed():
                record.claimed = at if record.started else None
                record.started, record.blocked = record.started or at, None
                record.attempts += 1
            case ev.Spent():
                record.spent += event.usage
                self.usage += event.usage
                self._charge(record, record.model, event.usage)
                if event.usage.total_tokens and not (record.model or event.usage.cost_usd):
                    self._move_charge(record, _UNNAMED_AND_UNPRICED, event.usage + _ONE_REQUEST)
            case ev.OutcomeReached():
                record.outcome, record.blocked = event.outcome, None
            case ev.Reserved(model=model) if model:
                if model != record.model:  # The event before this one counted its request, under the last model.
                    self._move_charge(record, model, _ONE_REQUEST)
                record.model = model
                if not model.is_priced and model.model not in self.summary.unpriced:
                    self.summary.unpriced += (model.model,)
            case ev.AbortMarked():
                record.blocked = None
            case ev.TaskReleased(cause="blocked") if not self.nodes[event.task].abort_requested:
                record.blocked = event.reason
            case ev.PermitAsked():
                record.limit = event.limit
            case ev.PermitGranted() | ev.PermitReturned() if record.limit and record.limit.key == event.key:
                record.limit = None
            case ev.HandedOff():
                record.handoffs += ((event.handoff.agent, self.seq),)
            case ev.RequestEscalated():
                record.rungs_climbed += 1
            case ev.RequestClosed():
                record.closing = event
        return record

    def _charge(self, record: TaskRecord, model: ModelUse | None, usage: Usage) -> None:
        key = record.payer or record.name, model
        self.spend[key] = self.spend[key] + usage if key in self.spend else usage

    def _move_charge(self, record: TaskRecord, model: ModelUse, usage: Usage) -> None:
        self._charge(record, record.model, NO_USAGE - usage)
        self._charge(record, model, usage)

    def _frame(self, before: dict[int, Node | None], statuses: Counter[TaskStatus]) -> WireFrame | None:
        ops = []
        for task, old in before.items():
            new = self.nodes.get(task)
            if new == old:
                continue
            ops.append(PatchOp("add" if old is None else "remove" if new is None else "replace", f"/tasks/{task}", new))
            if old:
                statuses[status_of(old)] -= 1
            if new:
                statuses[status_of(new)] += 1
        if not ops:
            return None
        prev, self.frame_seq = self.frame_seq, self.seq
        return WireFrame(self.id, self.seq, prev, ops, self.value_for_frame())

    def value_for_frame(self) -> TaskGraph | None:
        return self.graph() if len(self.nodes) <= limits.FRAME_VALUE_TASKS else None


def _new_node(event: ev.TaskCreated) -> Node:
    spec = event.spec
    return Node(
        id=event.task,
        kind=spec.kind,
        conversation_id=event.conversation,
        owner=event.parent if spec.placement == "task" and event.parent != SESSION else None,
        background=spec.placement == "background",
        abort_requested=False,
        state=Pending(spec.phase),
        conversations=(event.task,) if spec.kind == "agent" else (),
    )


def _next_node(node: Node, event: ev.Event) -> Node:
    if type(event) is ev.AbortMarked:
        return replace(node, abort_requested=True)
    if isinstance(node.state, Completing):
        return node
    state: NodeState
    match event:
        case ev.TaskClaimed():
            state = Running(node.state.phase)
        case ev.StepRecorded(phase=str(phase)):
            state = Running(phase)
        case ev.TaskWaiting():
            state = Waiting(node.state.phase, event.on, event.policy)
        case ev.TaskReleased() if not node.abort_requested:
            state = Pending(node.state.phase)
        case ev.OutcomeReached():
            state = Completing(event.outcome.status)
        case _:
            return node
    return replace(node, state=state)
