"""The manual's table of a task's transitions is exactly what the kernel does."""

import re
from pathlib import Path

from kernel.test_properties import play
from retinue_scheduler.kernel.apply import apply_event
from retinue_scheduler.kernel.state import Session, State

PAGE = Path(__file__).parents[2] / "docs/theory.md"


def documented():
    rows = re.findall(r"^\|(.*?)\| `(Task\w+|Outcome\w+)` \|(.*?)\|", PAGE.read_text(), re.MULTILINE)
    return {(start.strip(" `"), event, end.strip(" `")) for starts, event, end in rows for start in starts.split(",")}


def observed(commits):
    state, session = State(), Session(commits[0].session)

    def status(event):
        task = session.tasks.get(getattr(event, "task", None))
        return task.status if task else ""

    for commit in commits:
        for event in commit.events:
            before = status(event)
            apply_event(state, session, event, commit.at)
            if status(event) != before:
                yield before, type(event).__name__, status(event)


def test_the_table_has_every_transition_and_no_other():
    assert {row for seed in range(40) for row in observed(play(seed, 200).commits)} == documented()
