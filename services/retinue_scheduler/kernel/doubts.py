"""No `once` call that may have taken effect runs again without a person, whoever asks for it and wherever in the tree.

Each such call leaves a doubt. Only a repeat that a person approved, and that then completed, takes one away.
"""

from msgspec.structs import replace

from retinue_proto.base import Outcome
from retinue_proto.doubts import Doubt, key_of, may_have_taken_effect
from retinue_proto.tasks import TaskSpec
from retinue_scheduler.kernel.state import Session, Task

REPEAT = "The same call did not complete in session {}, but it may have taken effect. Approve to run it again."


def gate_repeat(session: Session, spec: TaskSpec) -> TaskSpec:
    if spec.reused or not spec.once:
        return spec
    if session.doubts and (doubts := session.doubts.get(key_of(spec.name, spec.input))):
        spec = replace(spec, repeats=doubts[-1].session, edited_args=doubts[-1].edited_args or spec.edited_args)
    # A timeout that was meant for the call would not leave the person time to decide.
    return replace(spec, gated=True, question=REPEAT.format(spec.repeats), timeout=None) if spec.repeats else spec


def with_call_end(task: Task, outcome: Outcome) -> Outcome:
    """Unless its worker says otherwise, a call got as far as it may have."""
    if task.spec.kind != "tool" or outcome.status == "completed" or outcome.call_end or task.spec.reused:
        return outcome
    return replace(outcome, call_end="unknown" if task.may_be_in_call else "not_done")


def note_outcome(session: Session, task: Task, outcome: Outcome) -> None:
    spec = task.spec
    if spec.reused or not spec.once:
        return
    if may_have_taken_effect(spec, outcome):
        keys = dict.fromkeys(key_of(spec.name, args) for args in (task.asked_args or spec.input, spec.input))
        add(session, Doubt(session.id, tuple(keys), task.edited_args))
    elif spec.repeats and outcome.status == "completed":
        for doubt in session.doubts.get(key_of(spec.name, task.asked_args or spec.input), [])[-1:]:
            _remove(session, doubt)


def add(session: Session, doubt: Doubt) -> None:
    for key in doubt.keys:
        session.doubts.setdefault(key, []).append(doubt)


def remaining(session: Session) -> tuple[Doubt, ...]:
    return tuple(doubt for key, doubts in session.doubts.items() for doubt in doubts if doubt.keys[0] == key)


def _remove(session: Session, doubt: Doubt) -> None:
    for key in doubt.keys:
        session.doubts[key].remove(doubt)
        if not session.doubts[key]:
            del session.doubts[key]
