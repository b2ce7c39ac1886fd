"""Signals, and the tasks that wait for them."""

from kernel.harness import ID, ROOT, Run, agent
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.commands import Start
from retinue_proto.tasks import TaskSpec


def receiver(name="paid", **fields):
    return TaskSpec("signal", name, **fields)


def received(run, *tasks):
    return [run.records[task].outcome and run.records[task].outcome.result for task in tasks]


def test_each_signal_goes_to_the_oldest_receiver_of_its_name():
    run = Run(agent())
    run.signal("paid", b"1")
    tasks = run.spawn(ROOT, receiver("sent"), receiver(), receiver(), receiver())
    run.signal("paid", b"2")
    assert received(run, *tasks) == [None, b"1", b"2", None]


def test_a_key_counts_once_even_after_the_session_has_closed():
    run = Run(agent())
    tasks = run.spawn(ROOT, receiver(), receiver())
    run.signal("paid", b"1", "key")
    run.signal("paid", b"2", "key")
    assert received(run, *tasks) == [b"1", None]
    run.abort()
    run.release(ROOT)
    assert (run.signal("paid", key="key").status, run.signal("paid", key="other").status) == ("ok", "stale")


def test_a_receiver_that_timed_out_or_was_aborted_takes_nothing():
    run = Run(agent())
    late, aborted, patient = run.spawn(ROOT, receiver(timeout=5), receiver(), receiver())
    run.pass_time(5)
    run.abort(aborted)
    run.signal("paid", b"1")
    assert (run.status(late), run.status(aborted), received(run, patient)) == ("timeout", "aborted", [b"1"])


def test_a_full_session_takes_only_what_is_awaited_promised_or_repeated():
    run = Run(agent())
    assert all(run.signal("paid", b"%d" % number).status == "ok" for number in range(limits.UNREAD_SIGNALS))
    assert run.signal("sent", b"1").problem.code == "overloaded"
    assert run.signal("paid", b"0").status == "ok"
    (task,) = run.spawn(ROOT, receiver("sent"))
    assert (run.signal("sent", b"1").status, received(run, task)) == ("ok", [b"1"])
    assert run.signal("sent", b"2", is_promised=True).status == "ok"


def test_a_retry_starts_with_what_was_left_unread():
    run, retry = Run(agent()), Run()
    for value in (b"1", b"2", b"3"):
        run.signal("paid", value)
    run.spawn(ROOT, receiver())
    run.finish(ROOT)
    retry.send(Start(ID, b"retry", "catalog", agent(), signals=run.events(ev.SessionClosed)[0].signals))
    assert received(retry, *retry.spawn(ROOT, receiver(), receiver(), receiver())) == [b"2", b"3", None]
