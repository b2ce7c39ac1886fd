"""Say what a live task is waiting for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from retinue_core.formats.durations import format_duration
from retinue_core.formats.fields import rfc3339
from retinue_projection.records import TaskRecord
from retinue_projection.views import SessionView, status_of
from retinue_proto.api import NextEscalation
from retinue_proto.capacity import Limit
from retinue_proto.graph import Completing, Node, Running, Waiting
from retinue_proto.reports import Awaited, Explanation
from retinue_proto.subjects import request_id
from retinue_proto.tasks import CHOICES, RETRY_TIMER, TaskSpec

SHOWN_IDS = 5
_OUT_OF_TIME = "Its job has reached its timeout, and nothing starts until a person grants more."
_NO_CLEAN_UP = "It is being aborted. No live worker has its code, and unless one starts soon it ends with no clean-up."
_ASKED = {
    "approval": "approve or reject {}",
    "question": "answer a question",
    "unknown_outcome": "say whether the cut-off call of {} took effect",
    "budget": "grant more budget",
}


def awaited_by(
    view: SessionView, node: Node, blocked: str | None, children: Counter[int], out_of_time: set[int]
) -> Awaited:
    """`children` and `out_of_time` are the view's `live_children` and `asking_for_time`."""
    if node.kind in CHOICES:
        return "person"
    if node.kind == "signal":
        return "signal"
    if view.summary.awaits_turn:
        return "turn"
    if node.kind == "timer":
        return "retry" if view.records[node.id].name.startswith(RETRY_TIMER) else "timer"
    if isinstance(node.state, Completing) or (node.abort_requested and children[node.id]):
        return "tasks"
    if isinstance(node.state, Running):
        return "running"
    if not node.abort_requested and not view.needs_worker(node):
        return "tasks"
    if blocked:
        return "blocked"
    if view.records[node.id].limit:
        return "limit"
    is_held = view.summary.paused or any(task in out_of_time for task in _itself_and_above(view, node.id))
    return "paused" if is_held and not node.abort_requested else "worker"


def live_children(view: SessionView) -> Counter[int]:
    """How many each task has, apart from background ones."""
    return Counter(view.records[task].parent for task, node in view.nodes.items() if not node.background)


def asking_for_time(view: SessionView) -> set[int]:
    """The tasks that have asked a person for more time. Nothing starts below them.

    No task waits on such a request, which tells it from a request for more of any other limit.
    """
    if not (requests := [record for record in view.records.values() if record.kind == "budget"]):
        return set()
    awaited = {task for node in view.nodes.values() for task in live_among_awaited(view, node)}
    return {record.parent for record in requests if record.id not in awaited}


def _itself_and_above(view: SessionView, task: int) -> Iterator[int]:
    while record := view.records.get(task):
        yield task
        task = record.parent


def explain(
    view: SessionView,
    node: Node,
    record: TaskRecord,
    awaited: Awaited,
    blocked: str | None,
    on: list[int],
    spec: TaskSpec | None,
) -> Explanation:
    """`on` holds the live tasks that it waits on. A timer, a signal and a request need their `spec`."""
    more: dict[str, Any] = {}
    if awaited == "person" and spec:
        reason, more = _request(view.id, record, spec)
    elif awaited in ("timer", "retry") and spec:
        more = {"until": rfc3339(record.created + spec.delay)}
        cause = record.name.removeprefix(RETRY_TIMER).strip()
        reason = "It sleeps." if awaited == "timer" else f"Its parent failed with {cause}, and will try again."
    elif awaited == "signal" and spec:
        reason = f"It waits for the signal {record.name}."
        more = {} if spec.timeout is None else {"until": rfc3339(record.created + spec.timeout)}
    elif awaited == "turn":
        reason = f"It waits for its turn in the {view.summary.line}."
    elif awaited == "tasks":
        reason = _for_tasks(node, on)
    elif awaited == "running":
        reason = (
            "It is being aborted." if node.abort_requested else f"A worker is running it (attempt {record.attempts})."
        )
    elif awaited == "limit" and record.limit:
        reason, more = f"It waits for {in_words(record.limit)}.", {"limit": record.limit.key}
    elif awaited == "paused":
        reason = "The session is paused. Resume it." if view.summary.paused else _OUT_OF_TIME
    elif node.abort_requested:
        reason = _NO_CLEAN_UP if blocked else "It is being aborted, and waits for a worker to run its clean-up."
    else:
        reason = blocked or "It is ready, and waits for a worker to have a free slot."
    return Explanation(
        record.id, record.parent or None, record.kind, record.name, status_of(node), awaited, reason, **more
    )


def in_words(limit: Limit) -> str:
    if limit.setting == "pace":
        return f"its turn under a limit: {limit.of} has answered 429, so its callers are slowed"
    size = f"{limit.most} in {format_duration(limit.seconds)}" if limit.seconds else f"{limit.most} at once"
    return f"its turn under a limit: the {limit.key} ({size})"


def live_among_awaited(view: SessionView, node: Node) -> list[int]:
    return [task for task in node.state.on if task in view.nodes] if isinstance(node.state, Waiting) else []


def _request(session: str, record: TaskRecord, spec: TaskSpec) -> tuple[str, dict[str, Any]]:
    terms = spec.terms
    climbed, ahead = terms.ladder[: record.rungs_climbed], terms.ladder[record.rungs_climbed :]
    to = tuple(dict.fromkeys((*terms.to, *(name for step in climbed for name in step.to))))
    who, rest = (" or ".join(to), "") if terms.to else ("a person", " Anyone signed in can decide.")
    return f"It waits for {who} to {_ASKED[record.kind].format(record.name)}.{rest}", {
        "until": rfc3339(record.created + terms.seconds),
        "request": request_id(session, record.id),
        "to": to,
        "next_escalation": NextEscalation(rfc3339(record.created + ahead[0].at), ahead[0].to) if ahead else None,
    }


def _for_tasks(node: Node, on: list[int]) -> str:
    if node.abort_requested:
        return "It is being aborted, and waits for the work below it to stop."
    if isinstance(node.state, Completing):
        return f"It has {node.state.outcome}, and waits for the work below it to end."
    return f"It waits for {'task' if len(on) == 1 else 'tasks'} {first_ids(on, SHOWN_IDS)}."


def first_ids(tasks: Sequence[int], most: int) -> str:
    rest = f" and {len(tasks) - most} more" if len(tasks) > most else ""
    return ", ".join(map(str, tasks[:most])) + rest
