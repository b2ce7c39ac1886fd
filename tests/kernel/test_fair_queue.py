"""Who gets the next slot."""

import random
from collections import Counter

import pytest

from retinue_scheduler.fair_queue import Capacity, FairQueue


class Pool:
    """Workers that claim whatever they are offered, when they have room."""

    def __init__(self, slots, routes=("tool",)):
        self.queue, self.slots = FairQueue(), slots
        self.queue.set_workers({"worker": Capacity(frozenset(routes), slots)})
        self.tasks, self.offered, self.running = {}, [], []

    def add(self, session, count, priority="normal", route="tool"):
        for _ in range(count):
            key = session, len(self.tasks)
            self.tasks[key] = route, priority
            self.queue.enqueue(key, route, priority)
        self.fill()

    def fill(self):
        self.offered += self.queue.due()
        while self.offered and len(self.running) < self.slots:
            self.running.append(key := self.offered.pop(0))
            self.queue.hold(key, *self.tasks[key], "worker")
            self.offered += self.queue.due()

    def finish(self, count):
        """The sessions of the next `count` tasks to end."""
        ended = []
        for _ in range(count):
            self.queue.drop(key := self.running.pop(0))
            ended.append(key[0])
            self.fill()
        return ended


@pytest.mark.parametrize("slots", [2, 8, 1024])
def test_one_session_gets_most_slots_and_leaves_room_for_another(slots):
    pool = Pool(slots)
    pool.add("bulk", 5000)
    assert slots / 2 <= len(pool.running) < slots
    pool.add("small", 1)
    assert pool.running[-1][0] == "small"


def test_several_sessions_whose_calls_hang_leave_room_too():
    pool = Pool(1024)
    for session in "abcd":
        pool.add(session, 2000)
    pool.add("small", 1)
    assert pool.running[-1][0] == "small"


def test_an_agent_that_goes_on_gets_one_slot_beyond_its_sessions_share():
    pool = Pool(2)
    pool.add("race", 5)
    for task in (100, 101):
        pool.tasks["race", task] = "tool", "normal"
        pool.queue.enqueue(("race", task), "tool", "normal", is_resumed=True)
    pool.fill()
    assert (pool.running, pool.offered) == ([("race", 0), ("race", 101)], [])
    pool.queue.drop(pool.running.pop())
    pool.fill()
    assert pool.running == [("race", 0), ("race", 100)]


def test_sessions_of_one_priority_come_to_equal_shares():
    pool = Pool(100)
    pool.add("first", 5000)
    pool.add("second", 5000)
    pool.finish(300)
    shares = Counter(session for session, _ in pool.running)
    assert abs(shares["first"] - shares["second"]) <= 4 and len(pool.running) > 80


def test_priorities_take_turns_by_weight_whatever_the_route():
    pool = Pool(1, routes=("a", "b"))
    for priority, route in (("low", "a"), ("normal", "a"), ("high", "b")):
        for number in range(200):
            pool.add(f"{priority} {number}", 1, priority, route)
    pool.finish(2)
    turns = Counter(session.split()[0] for session in pool.finish(210))
    assert turns == pytest.approx({"high": 160, "normal": 40, "low": 10}, abs=1)


def test_a_priority_that_was_idle_has_saved_up_no_turns():
    pool = Pool(1)
    for number in range(300):
        pool.add(f"high {number}", 1, "high")
    pool.finish(200)
    for number in range(50):
        pool.add(f"low {number}", 1, "low")
    assert sum(session.startswith("low") for session in pool.finish(34)) == 2


def test_a_route_with_no_worker_holds_up_no_other_and_is_served_once_one_comes():
    pool = Pool(4)
    for task in range(3):
        pool.queue.enqueue((f"waits {task}", 0), "gpu", "high")
    assert len(list(pool.queue.due())) == 1
    pool.add("other", 2)
    assert len(pool.running) == 2
    pool.queue.set_workers({"worker": Capacity(frozenset(["tool"]), 4), "new": Capacity(frozenset(["gpu"]), 4)})
    assert len(list(pool.queue.due())) == 2


@pytest.mark.parametrize("seed", range(20))
def test_every_task_runs_once_and_nothing_is_left(seed):
    choice = random.Random(seed).choice
    pool, ended = Pool(choice([1, 2, 5, 40]), routes="ab"), 0
    for _ in range(60):
        pool.add(choice("stuvw"), choice([1, 3, 20]), choice(["low", "normal", "high"]), choice("ab"))
        ended += len(pool.finish(min(len(pool.running), choice([0, 1, 5]))))
    pool.finish(len(pool.tasks) - ended)
    assert not pool.running and not pool.offered and not pool.queue.queued.total()
