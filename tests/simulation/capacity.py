"""The shared limits of a run, and books that hold the log to them without looking at any permit."""

import bisect
from collections import defaultdict

from msgspec.structs import replace

from retinue_proto import events as ev
from retinue_proto.capacity import Limit

OF_TOOLS = Limit("concurrency", "the tool", 1), Limit("rate", "the tool", 2, 3.0)
OF_ROOTS = (Limit("concurrency", "the agent", 1),)
OF_MODEL = Limit("concurrency", "the model", 1), Limit("rate", "the model", 2, 3.0)
PACE = Limit("pace", "the model", seconds=1.0)


class CapacityBooks:
    def __init__(self):
        self.specs, self.planned = {}, {}  # By task.
        self.running, self.starts = defaultdict(set), defaultdict(list)  # By limit.

    def record(self, session, event, at):
        task = session, getattr(event, "task", None)
        match event:
            case ev.TaskCreated():
                self.specs[task], self.planned[task] = event.spec, ()
            case ev.RequestPlanned():
                self.planned[task] = tuple(limit for limit in event.capacity if limit.setting != "pace")
            case ev.TaskClaimed():
                self.start(task, self.specs[task].capacity, at)
            case ev.Reserved():
                self.start(task, self.planned[task], at)
            case ev.Spent():
                self.stop(task, self.planned[task])
            case ev.TaskReleased() | ev.TaskWaiting() | ev.OutcomeReached():
                spec = self.specs[task]
                self.stop(task, self.planned[task] + (spec.capacity if spec.kind == "tool" else ()))
            case ev.AbortMarked() if self.specs[task].kind == "tool":  # Its handler waits for no permit.
                self.stop(task, self.specs[task].capacity)
                self.specs[task] = replace(self.specs[task], capacity=())
            case ev.TaskEnded():
                self.stop(task, self.specs.pop(task).capacity + self.planned.pop(task))

    def start(self, task, capacity, at):
        for limit in capacity:
            if limit.seconds:
                starts = self.starts[limit]
                bisect.insort(starts, at)  # A partition that catches up appends earlier times than the others have.
                spans = (last - first for first, last in zip(starts, starts[limit.most :], strict=False))
                assert all(span >= limit.seconds for span in spans), "a rate was passed"
            else:
                self.running[limit].add(task)
                assert len(self.running[limit]) <= limit.most, "a concurrency was passed"

    def stop(self, task, capacity):
        for limit in capacity:
            self.running[limit].discard(task)
