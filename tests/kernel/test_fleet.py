"""What the scheduler makes of heartbeats, and whom a death is charged to."""

import pytest
from msgspec.structs import replace

from kernel.harness import ID, ROOT, Run, agent
from retinue_proto import limits
from retinue_proto.commands import Release
from retinue_proto.tasks import Reservation
from retinue_proto.work import AttemptId, Heartbeat
from retinue_scheduler.fleet import Fleet
from retinue_scheduler.kernel.effects import Effects

BEAT = Heartbeat("worker", ("code",), slots=4, instance="host")
HELD = Effects(ID, ROOT, 1, holder="worker")


@pytest.mark.parametrize(
    ("fields", "has_lapsed", "load", "blame"),
    [
        ({}, False, 1, None),
        ({}, True, 1, "lapse"),
        ({"relays": (ID,)}, True, 1, None),
        ({"state": "stalled"}, True, 1, None),
        ({"state": "stuck"}, True, 1, "other"),
        ({"state": "gone"}, False, 1, "unknown"),
        ({"state": "gone", "is_quarantine": True}, False, 2, "unknown"),
        ({"state": "gone", "is_quarantine": True}, False, 1, "task"),
    ],
)
def test_an_attempt_is_lost_by_what_its_worker_last_said(fields, has_lapsed, load, blame):
    fleet = Fleet()
    fleet.hear(replace(BEAT, **fields), 0, 0, [])
    assert fleet.blame_for_loss(HELD, has_lapsed, load) == blame


def test_a_stalled_worker_does_not_hold_up_an_abort():
    fleet = Fleet()
    fleet.hear(replace(BEAT, state="stalled"), 0, 0, [])
    assert fleet.blame_for_loss(replace(HELD, aborting=True), True, 1)


def test_a_heartbeat_that_comes_after_the_news_of_a_death_revives_nobody():
    fleet = Fleet()
    for beat in (replace(BEAT, state="gone"), BEAT):
        fleet.hear(beat, 0, 0, [])
    assert not fleet.serving("code")


def test_only_an_attempt_that_strays_twice_is_cancelled():
    fleet, first, second = Fleet(), AttemptId(ID, 1, 1), AttemptId(ID, 2, 1)
    assert [fleet.hear(BEAT, 0, 0, strays)[1] for strays in ([], [first], [first, second])] == [[], [], [first]]


def test_a_worker_succeeds_only_those_of_its_instance():
    fleet = Fleet()
    for name, instance in [("old", "host"), ("other", "elsewhere"), ("unnamed", "")]:
        fleet.hear(replace(BEAT, worker=name, instance=instance), 0, 0, [])
    assert (fleet.predecessors(BEAT), fleet.predecessors(replace(BEAT, instance=""))) == (["old"], [])


def die(run, times, blame):
    for _ in range(times):
        run.claim(ROOT)
        run.send(Release(ID, ROOT, run.effects[ROOT].attempt, "silent", blame=blame))


def test_deaths_beside_others_make_a_suspect_and_only_its_own_fail_it():
    run = Run(agent())
    die(run, 2, "other")
    assert run.effects[ROOT].deaths == 0
    die(run, limits.SILENT_ATTEMPTS, "unknown")
    assert (run.status(ROOT), run.effects[ROOT].deaths) == ("pending", limits.SILENT_ATTEMPTS)
    die(run, 1, "task")
    assert run.status(ROOT) == "max_attempts"


def test_only_repeated_lapses_make_a_suspect():
    run = Run(agent())
    die(run, limits.INNOCENT_LAPSES, "lapse")
    assert run.effects[ROOT].deaths == 0
    die(run, 1, "lapse")
    assert run.effects[ROOT].deaths == 1


def test_a_step_clears_a_suspect():
    run = Run(agent())
    die(run, 1, "unknown")
    run.step(ROOT)
    run.release(ROOT)
    assert run.effects[ROOT].deaths == 0


def test_a_reservation_alone_clears_no_suspect():
    run = Run(agent())
    die(run, 1, "unknown")
    run.step(ROOT, phase="model", reserve=Reservation(1, 1))
    run.send(Release(ID, ROOT, 2, "silent", blame="unknown"))
    assert run.effects[ROOT].deaths == 2


def test_a_task_that_takes_its_whole_machine_down_fails_in_the_end():
    run = Run(agent())
    die(run, limits.BLAMELESS_SILENCES, "unknown")
    assert run.status(ROOT) == "max_attempts"
