"""No `once` call that may have taken effect runs again without a person, whoever asks for it and wherever in the tree.

Each such call leaves a doubt. Only a repeat that a person approved, and that then completed, takes one away.
A call that was cut off counts as a doubt until it has an outcome.
"""

from msgspec.structs import replace

from retinue_proto.base import Outcome, Value
from retinue_proto.doubts import Doubt, doubt_of, is_guarded, keys_of, may_have_taken_effect
from retinue_proto.tasks import TaskSpec
from retinue_scheduler.kernel.state import Session, Task

REPEAT = "The same call was made in session {}, and may have taken effect. Approve to run it again."


def gate_repeat(session: Session, spec: TaskSpec) -> TaskSpec:
    if spec.reused or not is_guarded(spec):
        return spec
    if doubt := _latest(session, spec, spec.input) or _undecided(session, spec):
        spec = replace(spec, repeats=doubt.session, edited_args=doubt.edited_args or spec.edited_args)
    # A timeout that was meant for the call would not leave the person time to decide.
    return replace(spec, gated=True, question=REPEAT.format(spec.repeats), timeout=None) if spec.repeats else spec


def with_call_end(task: Task, outcome: Outcome) -> Outcome:
    """Unless its worker says otherwise, a call got as far as it may have."""
    if task.spec.kind != "tool" or outcome.status == "completed" or outcome.call_end or task.spec.reused:
        return outcome
    return replace(outcome, call_end="unknown" if task.may_be_in_call else "not_done")


def note_outcome(session: Session, task: Task, outcome: Outcome) -> None:
    spec, asked = task.spec, task.asked_args or task.spec.input
    session.cut_off.pop(task.id, None)
    if spec.reused:
        return
    if may_have_taken_effect(spec, outcome):
        add(session, _doubt(session, task))
    elif spec.repeats and outcome.status == "completed" and (doubt := _latest(session, spec, asked)):
        _remove(session, doubt)


def note_cut_off(session: Session, task: Task) -> None:
    """Until it has an outcome, since a person's `retry` does not say that the first attempt did nothing."""
    session.cut_off[task.id] = _doubt(session, task)


def add(session: Session, doubt: Doubt) -> None:
    for key in doubt.keys:
        session.doubts.setdefault(key, []).append(doubt)


def remaining(session: Session) -> tuple[Doubt, ...]:
    return tuple(doubt for key, doubts in session.doubts.items() for doubt in doubts if doubt.keys[0] == key)


def _doubt(session: Session, task: Task) -> Doubt:
    return doubt_of(session.id, task.spec, task.asked_args or task.spec.input, task.edited_args)


def _latest(session: Session, spec: TaskSpec, args: Value) -> Doubt | None:
    keys = keys_of(spec, args) if session.doubts else ()
    found = (doubt for key in keys for doubt in reversed(session.doubts.get(key, ())))
    return next((doubt for doubt in found if spec.declared_once or not doubt.if_declared), None)


def _undecided(session: Session, spec: TaskSpec) -> Doubt | None:
    keys = {*keys_of(spec, spec.input)} if session.cut_off else set()
    return next((doubt for doubt in session.cut_off.values() if keys.intersection(doubt.keys)), None)


def _remove(session: Session, doubt: Doubt) -> None:
    for key in doubt.keys:
        session.doubts[key].remove(doubt)
        if not session.doubts[key]:
            del session.doubts[key]
