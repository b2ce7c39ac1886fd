"""What a fork keeps of a session.

A fork takes work over exactly as a retry does. It differs only in the record that it is shown. There, a task that is
not kept looks refused, and each of its ancestors looks as if it had been aborted at the step that led to that task.
"""

import functools
from dataclasses import dataclass, field

from msgspec.structs import replace

from retinue_core.errors.suggestions import suggestion
from retinue_projection.history import History
from retinue_projection.lineage import Lineage, Place
from retinue_projection.records import TaskRecord
from retinue_proto.base import ABORTED, RetinueError
from retinue_proto.doubts import Doubt, doubt_of, is_guarded
from retinue_proto.tasks import ROOT_TASK, SESSION, Cut

_NAMED_KINDS = ("agent", "best_of", "mission", "tool")


@dataclass
class Kept:
    dropped: set[int] = field(default_factory=set)
    reopened: dict[int, int] = field(default_factory=dict)  # By task: the last commit whose step it keeps.

    def reopen(self, task: int, seq: int) -> None:
        self.reopened[task] = min(seq, self.reopened.get(task, seq))

    def of(self, children: list[TaskRecord]) -> list[TaskRecord]:
        return [
            replace(child, outcome=ABORTED, refused=child.id in self.dropped)
            if child.id in self.dropped or child.id in self.reopened
            else child
            for child in children
        ]


def kept_of(lineage: Lineage, cut: Cut) -> Kept:
    kept, own = Kept(), lineage.own
    if cut.at:
        _cut_at(kept, lineage, cut.at)
    if cut.redo:
        _redo(kept, lineage, cut.redo)
    if ROOT_TASK in kept.dropped:
        kept.dropped.update(child.id for child in own.children[ROOT_TASK])
    if ROOT_TASK in kept.dropped or cut.has_new_input:
        kept.reopen(ROOT_TASK, 0)
    return kept


def _cut_at(kept: Kept, lineage: Lineage, at: int) -> None:
    own = lineage.own
    record = own.records[at]
    kept.dropped.add(at)
    while record.parent != SESSION:
        kept.dropped.update(sibling.id for sibling in own.children[record.parent] if sibling.id > at)
        kept.reopen(record.parent, record.born[1])
        record = own.records[record.parent]


def _redo(kept: Kept, lineage: Lineage, names: tuple[str, ...]) -> None:
    """A caller's later calls stay. Those that came of the work are asked for with other arguments, and so run anew."""

    def handed_over(record: TaskRecord) -> int | None:
        return next((seq for agent, seq in record.handoffs if agent in names), None)

    @functools.cache
    def is_affected(place: Place) -> bool:
        work = lineage.sessions[place.session]
        below = (Place(place.session, child.id) for child in work.children[place.task])
        is_named = not _names_of(work.records[place.task]).isdisjoint(names)
        return is_named or any(map(is_affected, (*below, *lineage.taken_over_by(place))))

    own = lineage.own
    for record in own.records.values():
        if _is_work_of(record, names):
            kept.dropped.add(record.id)
        elif (seq := handed_over(record)) is not None:
            kept.dropped.update(child.id for child in own.children[record.id] if child.born[1] >= seq)
            kept.reopen(record.id, seq - 1)
        if any(map(is_affected, lineage.taken_over_by(Place(own.session, record.id)))):
            kept.reopen(record.id, 0)  # It goes on from the earlier session that did the work.
        if record.parent != SESSION and is_affected(Place(own.session, record.id)):
            kept.reopen(record.parent, record.born[1])


def _is_work_of(record: TaskRecord, names: tuple[str, ...]) -> bool:
    return (record.kind in _NAMED_KINDS and record.name in names) or record.step in names


def _names_of(record: TaskRecord) -> set[str]:
    """The names by which `redo` can ask for this work, or for the part of it after a hand-off."""
    names = (record.name if record.kind in _NAMED_KINDS else None, record.step, *dict(record.handoffs))
    return set(filter(None, names))


def check_cut(lineage: Lineage, at: int | None, redo: str | None) -> None:
    session = lineage.own.session
    if at and at not in lineage.own.records:
        raise RetinueError("unknown_task", f"Session {session} has no task {at}. `retinue graph` lists its tasks.")
    if redo:
        names = {name for record in filter(None, map(lineage.find, lineage.behind())) for name in _names_of(record)}
        if redo not in names:
            message = f"Session {session} has no work of an agent, tool or step {redo!r}. {suggestion(redo, names)}"
            raise RetinueError("invalid", message)


async def calls_made(history: History, session: str, at: int | None, redo: str | None) -> list[Doubt]:
    """Each `once` call that completed, or still may. If a fork does not take it over, a person must allow it again.

    Whoever names a call has allowed that much, unless its tool is declared `once`.
    """
    tools = (task for task in await history.all_tasks(session) if task.kind == "tool")
    made = [task for task in tools if not (task.reused or (task.outcome and task.outcome.error))]
    specs, doubts = await history.specs(session, made), []
    for task in (task for task in made if is_guarded(specs[task.id])):
        spec, edited = specs[task.id], task.outcome.edited_args if task.outcome else None
        doubt = doubt_of(session, spec, spec.input, edited)
        doubts.append(replace(doubt, if_declared=task.id == at or _is_work_of(task, (redo or "",))))
    return doubts
