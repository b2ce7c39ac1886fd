"""The shared limits of a run, and books that hold the log to them without looking at any permit."""

from collections import defaultdict

from retinue_proto import events as ev
from retinue_proto.capacity import Limit
from retinue_proto.tasks import ROOT_TASK

OF_TOOLS = Limit("concurrency", "the tool", 1), Limit("rate", "the tool", 2, 3.0)
OF_ROOTS = (Limit("concurrency", "the agent", 1),)
OF_MODEL = Limit("concurrency", "the model", 1), Limit("rate", "the model", 2, 3.0)
PACE = Limit("pace", "the model", seconds=1.0)


class CapacityBooks:
    def __init__(self):
        self.capacity = {}  # By task.
        self.running, self.starts = defaultdict(set), defaultdict(list)  # By limit.

    def record(self, session, event, at, model_is_limited):
        task = session, getattr(event, "task", None)
        match event:
            case ev.TaskCreated():
                self.capacity[task] = event.spec.capacity
            case ev.AbortMarked():
                self.capacity[task] = ()  # Its handler waits for no permit.
            case ev.TaskClaimed():
                self.start(task, self.capacity[task], at)
            case ev.Reserved() if model_is_limited:
                self.start(task, OF_MODEL, at)
            case ev.Spent():
                self.stop(task, OF_MODEL)
            case ev.TaskReleased() | ev.TaskWaiting() | ev.OutcomeReached():
                self.stop(task, OF_TOOLS + OF_MODEL)
            case ev.TaskEnded(task=number) if number == ROOT_TASK:
                self.stop(task, OF_ROOTS)

    def start(self, task, capacity, at):
        for limit in capacity:
            if limit.seconds:
                self.starts[limit].append(at)
                assert sum(at - earlier < limit.seconds for earlier in self.starts[limit]) <= limit.most, (
                    "a rate was passed"
                )
            else:
                self.running[limit].add(task)
                assert len(self.running[limit]) <= limit.most, "a concurrency was passed"

    def stop(self, task, capacity):
        for limit in capacity:
            self.running[limit].discard(task)
