"""The home of one shared limit, with a clock that the test sets."""

import random
from collections import Counter

import pytest

from retinue_proto import limits
from retinue_proto.capacity import Waiter
from retinue_proto.commands import Acquire, GiveBack, SlowDown, Tick
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.limiters import apply_limit, decide_limit
from retinue_scheduler.kernel.state import State


class Home:
    def __init__(self, setting="concurrency", most=0, seconds=0.0):
        self.key, self.size = f"{setting} of it", (most, seconds)
        self.limiters, self.replayed, self.now, self.tickets = {}, {}, 100.0, 0
        self.permits = []

    def send(self, command):
        commit, letters = decide_limit(self.limiters, command, self.now)
        if commit:
            apply_limit(self.replayed, commit)
        assert self.replayed == self.limiters
        self.permits += letters

    def ask(self, session, count=1, priority="normal"):
        for _ in range(count):
            self.tickets += 1
            self.send(Acquire(self.key, Waiter(session, 1, self.tickets, *self.size, priority)))

    def use(self):
        permit = self.permits.pop(0)
        self.send(GiveBack(self.key, permit.session, permit.ticket, was_used=True))
        return permit.session

    def wait(self):
        self.now = max(self.now, self.limiters[self.key].due)
        self.send(Tick(self.key, 0))


def test_a_session_does_not_wait_behind_the_whole_queue_of_another():
    home = Home(most=1)
    home.ask("large", 50)
    home.ask("small", 2)
    assert [home.use() for _ in range(5)] == ["large", "large", "small", "large", "small"]


def test_low_priority_is_slow_and_not_starved():
    home = Home(most=1)
    home.ask("first")
    for priority in ("low", "normal", "high"):
        home.ask(priority, 100, priority)
    home.use()
    assert Counter(home.use() for _ in range(50)) == {"high": 40, "normal": 8, "low": 2}


def test_a_rate_counts_from_the_use_of_a_permit_and_not_from_its_grant():
    home = Home("rate", 2, 60.0)
    home.ask("a", 5)
    home.now += 600  # No worker was there.
    home.send(Tick(home.key, 0))
    assert len(home.permits) == 2
    home.use(), home.use()
    home.wait()
    assert (home.now, len(home.permits)) == (760, 2)


def test_a_permit_that_was_not_used_is_free_at_once_and_an_idle_limit_is_forgotten():
    home = Home("rate", 1, 60.0)
    home.ask("a", 2)
    home.send(GiveBack(home.key, "a", home.permits.pop().ticket))
    home.use()
    home.wait()
    assert (home.now, home.limiters) == (160, {})


def test_repeated_letters_change_nothing():
    home = Home(most=1)
    asks = [Acquire(home.key, Waiter("a", 1, ticket, 1)) for ticket in (1, 2, 3)]
    for command in (*asks, *asks, *[GiveBack(home.key, "a", 1)] * 2, *[GiveBack(home.key, "a", 3)] * 2):
        home.send(command)
    assert [permit.ticket for permit in home.permits] == [1, 2]
    assert home.limiters[home.key].waiting == 0


def test_a_use_counts_when_the_answer_to_a_repeated_permit_overtakes_it():
    home = Home("rate", 1, 60.0)
    home.ask("a", 2)
    *_, (answer,) = decide(State(), home.permits[0], home.now)
    home.send(answer)
    home.use()
    assert home.permits == []


def test_pauses_double_while_a_provider_only_refuses():
    home, pauses = Home("pace", seconds=1.0), []
    for _ in range(7):
        began = home.now
        home.send(SlowDown(home.key, None, was_paced=True))
        home.send(SlowDown(home.key, None, was_paced=True))
        home.ask("a")
        while not home.permits:
            home.wait()
        pauses.append(home.now - began)
        home.use()
    assert pauses == [1, 2, 4, 8, 16, limits.LONGEST_MODEL_PAUSE, limits.LONGEST_MODEL_PAUSE]


@pytest.mark.parametrize("retry_after", [1.0, None])
@pytest.mark.parametrize(("allowed", "requests"), [(1, 40), (5, 200), (60, 2400)])
def test_a_pace_finds_what_the_provider_allows(allowed, requests, retry_after):
    home, served, refusals, jitter = Home("pace", seconds=1.0), [], 0, random.Random(allowed)
    home.send(SlowDown(home.key, None, was_paced=False))
    home.ask("a", requests)
    while len(served) < requests:
        if not home.permits:
            home.wait()
            continue
        home.now += jitter.random() / 100 / allowed
        home.use()
        if len(served) < allowed or served[-allowed] <= home.now - 1:
            served.append(home.now)
        else:
            refusals += 1
            home.send(SlowDown(home.key, retry_after and home.now + retry_after, was_paced=True))
            home.ask("a")
    assert served[-1] - served[0] < 1.15 * requests / allowed
    assert refusals < requests / 2


@pytest.mark.parametrize("says_when", [True, False])
def test_a_pace_uses_the_whole_of_a_quota_for_each_minute(says_when):
    home, served = Home("pace", seconds=1.0), Counter()
    home.ask("a", 2000)
    while served.total() < 2000:
        if not home.permits:
            home.wait()
            continue
        home.use()
        if served[minute := home.now // 60] < 400:
            served[minute] += 1
        else:
            home.send(SlowDown(home.key, 60 * (minute + 1) if says_when else None, was_paced=True))
            home.ask("a")
    assert list(served.values()) == [400] * 5 and max(served) - min(served) == 4
