"""The threads of blocking code."""

import contextvars
import threading

import pytest

from retinue_worker.host.threads import Threads
from retinue_worker.host.watchdog import OWNER


def test_only_threads_whose_task_is_gone_count_as_abandoned():
    gate = threading.Event()
    with Threads() as threads:
        for owner in [("live", 1), ("live", 1), ("gone", 1), None]:
            context = contextvars.Context()
            context.run(OWNER.set, owner)
            context.run(threads.submit, gate.wait)
        abandoned = threads.count_abandoned({("live", 1)})
        gate.set()
    assert (abandoned, threads.count_abandoned(())) == (1, 0)


def test_a_call_that_got_no_thread_is_never_made(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    gate, calls = threading.Event(), []
    with Threads() as threads:
        threads.submit(gate.wait)
        monkeypatch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError):
            threads.submit(calls.append, "made")
        gate.set()
    assert threads.was_refused and not calls
