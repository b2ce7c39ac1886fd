"""One session on the real kernel and the real projection fold, with a clock that the test sets."""

from collections import Counter

import jsonpatch
import msgspec

from retinue_projection.views import SessionView
from retinue_proto import events as ev
from retinue_proto.base import Outcome
from retinue_proto.commands import Abort, Claim, Decide, Release, Send, Start, Step, Tick
from retinue_proto.tasks import ROOT_TASK, SESSION, Budget, Decision, Delegation, Signal, TaskSpec, Wait
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.state import State

ID = "job-7"
ROOT = ROOT_TASK
DONE = Outcome("completed")
NO_LIMITS = Budget()


def agent(name="lead", allow=(), max_depth=1, max_children=None, route="code", **fields):
    return TaskSpec("agent", name, route, delegation=Delegation(tuple(allow), max_depth, max_children), **fields)


def tool(name="send", **fields):
    return TaskSpec("tool", name, "code", **fields)


def as_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def graph_from_scratch(session):
    nodes = {}
    for task in session.tasks.values() if session else ():
        state = {"status": task.status}
        state |= {"outcome": task.outcome.status} if task.status == "completing" else {"phase": task.phase}
        if task.status == "waiting":
            state |= {"on": list(task.on), "policy": task.policy}
        node = nodes[str(task.id)] = {
            "id": task.id,
            "kind": task.spec.kind,
            "conversationId": task.conversation,
            "background": task.is_background,
            "abortRequested": task.abort_requested,
            "state": state,
            "conversations": [task.id] if task.spec.kind == "agent" else [],
        }
        if task.spec.placement == "task" and task.parent != SESSION:
            node["owner"] = task.parent
    return {"tasks": nodes}


class Run:
    def __init__(self, root=None, budget=NO_LIMITS):
        self.state, self.view, self.statuses = State(), SessionView(ID), Counter()
        self.now = 0.0
        self.commits, self.frames = [], []
        self.graph = {"tasks": {}}  # What a client gets by applying the frames.
        self.effects = {}  # The latest for each task, as the service keeps it.
        self.records = {}
        self.ending = self.last_command = None
        if root:
            self.send(Start(ID, b"request", "catalog", root, budget))

    def send(self, command):
        self.last_command = command
        self.state.pack_idle_sessions()
        commit, verdict, effects, _ = decide(self.state, command, self.now)
        self.effects.update((item.task, item) for item in effects)
        if commit:
            self.commits.append(commit)
            frame, records, ending = self.view.fold(commit, self.statuses)
            self.records.update((record.id, record) for record in records)
            self.ending = ending or self.ending
            if frame:
                self.frames.append(as_json(frame))
                jsonpatch.apply_patch(self.graph, as_json(frame.ops), in_place=True)
        return verdict

    # What workers, people and the clock do

    def claim(self, task):
        attempt = self.effects[task].attempt
        return self.send(Claim(ID, task, attempt, f"claim-{task}-{attempt}", "worker"))

    def step(self, task, **fields):
        """Claims the task first, unless it is held."""
        if not self.effects[task].holder:
            assert self.claim(task).status == "ok"
        return self.send(Step(ID, task, self.effects[task].attempt, self.session.tasks[task].steps, **fields))

    def spawn(self, parent, *specs, wait=None):
        """The ids of the new tasks. `wait` is the policy with which the parent waits on them all."""
        join = wait and Wait(on_spawned=tuple(range(len(specs))), policy=wait)
        verdict = self.step(parent, spawns=specs, wait=join)
        assert verdict.status == "ok", verdict
        return list(range(verdict.first_child, verdict.first_child + len(specs)))

    def finish(self, task, outcome=DONE):
        return self.step(task, outcome=outcome)

    def release(self, task, cause="yielded", reason=""):
        return self.send(Release(ID, task, self.effects[task].attempt, cause, reason))

    def abort(self, task=SESSION, background=True):
        return self.send(Abort(ID, task, background))

    def decide(self, request, choice, **fields):
        return self.send(Decide(ID, request, Decision("decision", choice, "support", **fields)))

    def signal(self, name, value=b"null", key=None, **fields):
        return self.send(Send(ID, Signal(name, value), key or f"{name} {value}", **fields))

    def pass_time(self, until):
        """Jump there, as after an outage, and send the ticks that are due."""
        self.now = until
        for task, effects in list(self.effects.items()):
            if effects.due is not None and effects.due <= until:
                self.send(Tick(ID, task))

    # What can be seen

    @property
    def session(self):
        return self.state.find(ID)

    @property
    def offered(self):
        return [task for task, effects in self.effects.items() if effects.offer_on]

    @property
    def open_requests(self):
        closed = {event.task for event in self.events(ev.RequestClosed)}
        return {event.task: event for event in self.events(ev.RequestOpened) if event.task not in closed}

    @property
    def request(self):
        (only,) = self.open_requests.values()
        return only

    @property
    def closures(self):
        return [event.closure for event in self.events(ev.RequestClosed)]

    def events(self, kind):
        return [event for commit in self.commits for event in commit.events if isinstance(event, kind)]

    def status(self, task):
        """Its status in the graph while it is live; then its error's code, or `completed`."""
        if node := self.graph["tasks"].get(str(task)):
            return node["state"]["status"]
        outcome = self.records[task].outcome
        return outcome.error.code if outcome.error else outcome.status

    def message(self, task):
        return self.records[task].outcome.error.message
