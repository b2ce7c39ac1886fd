"""A session's tasks as a tree, cut to fit. No I/O: it says which tasks it wants described."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from retinue_cli.output import counted
from retinue_proto import limits
from retinue_proto.api import TaskDetails
from retinue_proto.base import RequestKind
from retinue_proto.tasks import SESSION

REQUEST_KINDS = get_args(RequestKind)
# When rows are short, what is happening goes before what is queued, and what went wrong before what went well.
_RANKS = {"running": 1, "waiting": 1, "completing": 1, "pending": 2, "completed": 4}
_OTHER_RANK = 3


@dataclass
class TaskNode:
    id: int
    parent: int
    kind: str
    status: str
    name: str = ""
    step: str = ""  # Of a mission.
    note: str = ""  # Why it failed, why nothing runs it, or what it warns of.
    is_live: bool = True
    is_aborting: bool = False
    is_described: bool = False

    @property
    def state(self) -> str:
        if self.is_live and self.is_aborting:
            return "aborting"
        if self.is_open_signal:
            return "waits to be sent"
        return "waits for a person" if self.is_open_request else self.status

    @property
    def is_open_request(self) -> bool:
        return self.is_live and self.kind in REQUEST_KINDS

    @property
    def is_open_signal(self) -> bool:
        return self.is_live and self.kind == "signal"


class Row(NamedTuple):
    task: TaskNode
    last_at_depth: tuple[bool, ...]  # For each level below the root: whether the branch is the last one shown.
    hidden: int  # Children that have no row. In a session too large to trace whole, only the live ones.


class TaskTree:
    def __init__(self) -> None:
        self.tasks: dict[int, TaskNode] = {}
        self.created = 0  # Ids count up from 1, so the highest is how many tasks there have been.

    def update(self, nodes: Mapping[str, Any], created: int = 0) -> None:
        self.created = max(self.created, created)
        for task in [task for task in self.tasks.values() if task.is_live and str(task.id) not in nodes]:
            if task.id > limits.TRACED_TASKS:
                del self.tasks[task.id]
            else:
                task.is_live, task.is_described, task.status, task.note = False, False, "ended", ""
        for node in nodes.values():
            # A conversation has the id of the job that owns it.
            parent, status = node.get("owner", node["conversationId"]), node["state"]["status"]
            task = self.tasks.get(node["id"]) or TaskNode(node["id"], parent, node["kind"], status)
            if task.is_live:
                task.note = task.note if task.status == status else ""
                task.status, task.is_aborting = status, node["abortRequested"]
            self.tasks[task.id] = task
            self.created = max(self.created, task.id)

    def traced(self) -> list[TaskNode]:
        return [self.tasks[id] for id in range(1, limits.TRACED_TASKS + 1) if id in self.tasks]

    def undescribed(self, shown: Iterable[TaskNode]) -> set[int]:
        """Of the traced tasks, this includes those that came and went between two updates."""
        traced = range(1, min(self.created, limits.TRACED_TASKS) + 1)
        wanted = {id for id in traced if id not in self.tasks or not self.tasks[id].is_described}
        return wanted | {task.id for task in shown if not task.is_described}

    def learn(self, described: Iterable[TaskDetails]) -> None:
        for details in described:
            new = TaskNode(details.id, details.parent or SESSION, details.kind, details.status, is_live=False)
            task = self.tasks.setdefault(details.id, new)
            task.name, task.step, task.note = details.name, details.step or "", details.blocked or ""
            task.is_described = task.is_live or details.ended is not None
            if not task.is_live and details.ended:
                task.status = details.status
                task.note = details.error.message if details.error else " ".join(details.warnings)

    def rows(self, most: int) -> list[Row]:
        children: dict[int, list[TaskNode]] = defaultdict(list)
        for task in self.tasks.values():
            children[task.parent if task.parent in self.tasks else SESSION].append(task)
        chosen = self._choose(children, most)

        knows_all = self.created <= limits.TRACED_TASKS
        rows: list[Row] = []

        def shown_below(parent: int) -> list[TaskNode]:
            return sorted((task for task in children[parent] if task.id in chosen), key=lambda task: -task.id)

        stack: list[tuple[TaskNode, tuple[bool, ...]]] = [(task, ()) for task in shown_below(SESSION)]
        while stack:
            task, branch = stack.pop()
            shown = shown_below(task.id)
            hidden = sum(child.id not in chosen and (child.is_live or knows_all) for child in children[task.id])
            rows.append(Row(task, branch, hidden))
            stack += [(child, (*branch, child is shown[0])) for child in shown]
        return rows

    def summary(self) -> str:
        counts = Counter(task.status for task in self.tasks.values() if task.is_live)
        counts["ended"] = self.created - counts.total()
        return f"{counted(self.created, 'task')}: " + ", ".join(f"{n:,} {s}" for s, n in sorted(counts.items()) if n)

    def _choose(self, children: Mapping[int, list[TaskNode]], most: int) -> set[int]:
        """The most telling tasks, each with all of its ancestors."""
        urgent: set[int] = set()
        for request in (task for task in self.tasks.values() if task.is_open_request):
            task: TaskNode | None = request
            while task and task.id not in urgent:
                urgent.add(task.id)
                task = self.tasks.get(task.parent)

        chosen: set[int] = set()
        frontier = [(0, 0, SESSION)]
        while frontier and len(chosen) <= most:
            _, depth, id = heapq.heappop(frontier)
            chosen.add(id)
            for child in children[id]:
                rank = 0 if child.id in urgent else _RANKS.get(child.status, _OTHER_RANK)
                heapq.heappush(frontier, (rank, depth + 1, child.id))
        return chosen
