"""Kill, stop, pause, cut off and slow down members of the cluster, and bring each back."""

import asyncio
import itertools
import random
import signal
import time
from collections import Counter, defaultdict

from chaos import network
from chaos.cluster import BROKER
from retinue_proto import limits
from support.waiting import until

SIGNALS = {"kill": signal.SIGKILL, "term": signal.SIGTERM, "pause": signal.SIGSTOP}
# The longest pauses and cuts outlast every lease, and the broker's pings.
AWAY_SECONDS = {
    "kill": (0.2, 4),
    "term": (0.2, 2),
    "pause": (1, 9),
    "cut": (1, 12),  # From everything.
    "drop": (0.2, 6),  # The same, and then its connections break.
    "split": (2, 14),  # A broker from the other brokers, or a service from one broker.
    "delay": (2, 6),
}
DELAY_SECONDS = (0.02, 0.3)  # Each way.
POISONED = 77  # The exit code of a process that ran the poison tool.
PRUNED_PAST = "COMMITS was pruned past this replica"
REST_SECONDS = (1, 5)
# An election takes NATS up to 9 s. With shorter rests, some stream would have no leader all the time.
BROKER_REST_SECONDS = (8, 14)
STOP_SECONDS = 30
RECOVERY_SECONDS = 90


class Faults:
    def __init__(self, cluster, options, say):
        self._cluster, self._options, self._say = cluster, options, say
        self._brokers_whole_since = 0.0
        self._workers_whole_since = 0.0
        self.counts = Counter()
        self.takeovers = defaultdict(list)  # Seconds, by what happened.
        self.problems = []
        self.poisoned_workers = self.replicas_pruned_past = 0

    async def inject(self, is_load_over):
        """Lanes run side by side. Each has its own kinds and harms one member at a time, so a quorum lives."""
        lanes = [(BROKER,), ("scheduler",), ("worker",), ("projection", "compiler", "approvals")]
        async with asyncio.TaskGroup() as tasks:
            for number, lane in enumerate(lanes):
                if kinds := [kind for kind in lane if kind in self._options.targets]:
                    tasks.create_task(self._lane(kinds, random.Random(f"{self._options.seed}/{number}"), is_load_over))

    async def restart_whatever_exits(self):
        """As a supervisor would. An exit fails the run, unless poison or a prune that passed a replica caused it."""
        while True:
            await asyncio.sleep(0.5)
            for member in self._cluster.members:
                if not member.is_under_fault and (code := member.process.poll()) is not None:
                    self._say(news := f"{member.name} exited by itself with code {code}")
                    if (member.kind, code) == ("worker", POISONED):
                        self.poisoned_workers += 1
                    elif PRUNED_PAST in member.last_words():
                        self.replicas_pruned_past += 1
                    else:
                        self.problems.append(news)
                    member.start()

    def no_worker_was_paused_since(self, moment):
        return self._workers_whole_since < moment

    async def _lane(self, kinds, chance, is_load_over):
        for kind in itertools.cycle(kinds):
            await asyncio.sleep(chance.uniform(*(BROKER_REST_SECONDS if kind == BROKER else REST_SECONDS)))
            if self.counts.total() >= self._options.faults and (is_load_over() or not self._options.faults):
                return
            member, action = chance.choice(self._cluster.of_kind(kind)), chance.choice(self._options.actions)
            self.counts[f"{action} {kind}"] += 1
            await self._harm(member, action, chance)

    async def _harm(self, member, action, chance):
        seconds = chance.uniform(*AWAY_SECONDS[action])
        self._say(f"{action} {member.name} for {seconds:.1f} s")
        if member.kind == BROKER:
            self._brokers_whole_since = float("inf")
        if action in SIGNALS:
            await self._signal(member, action, seconds)
        else:
            with self._network_fault(member, action, chance):
                await asyncio.sleep(seconds)
        await self.until_ready(self._cluster.of_kind(member.kind))
        if member.kind == BROKER:
            self._brokers_whole_since = time.monotonic()

    def _network_fault(self, member, action, chance):
        links = self._cluster.links_of(member)
        if action == "delay":
            return network.delayed(links, chance.uniform(*DELAY_SECONDS))
        if action == "split":
            routes = [link for link in links if link.caller.startswith(BROKER)]
            links = routes or [chance.choice(links)]
        return network.cut(links, resets=action == "drop")

    async def _signal(self, member, action, seconds):
        had_partitions = member.kind == "scheduler" and await member.partitions()
        member.is_under_fault, began = True, time.monotonic()
        if (member.kind, action) == ("worker", "pause"):
            self._workers_whole_since = float("inf")
        member.process.send_signal(SIGNALS[action])
        if had_partitions and action != "pause":
            await self._time_takeover(member, action, began)
        await asyncio.sleep(began + seconds - time.monotonic())
        if action == "pause":
            member.process.send_signal(signal.SIGCONT)
        else:
            await self._until_ended(member, began + STOP_SECONDS)
            member.start()
        member.is_under_fault = False
        if (member.kind, action) == ("worker", "pause"):
            self._workers_whole_since = time.monotonic()

    async def _until_ended(self, member, deadline):
        await until(lambda: member.process.poll() is not None or time.monotonic() > deadline, RECOVERY_SECONDS)
        if member.process.poll() is None:
            self.problems.append(f"{member.name} did not stop within {STOP_SECONDS} s")
            self._say(self.problems[-1])
            member.process.kill()
            member.process.wait()

    async def until_ready(self, members):
        give_up_at = time.monotonic() + RECOVERY_SECONDS
        for member in members:
            while not await member.is_ready():
                assert time.monotonic() < give_up_at, f"{member.name} is not ready after {RECOVERY_SECONDS} s"
                await asyncio.sleep(0.25)

    async def _time_takeover(self, victim, action, began):
        """From the signal until the other scheduler has recovered every partition and writes them."""
        (survivor,) = (member for member in self._cluster.of_kind("scheduler") if member is not victim)
        while await survivor.partitions() < limits.DEFAULT_PARTITIONS:
            assert time.monotonic() < began + RECOVERY_SECONDS, f"{survivor.name} did not take the partitions over"
            await asyncio.sleep(0.1)
        seconds = time.monotonic() - began
        brokers = "whole" if self._brokers_whole_since < began else "under a fault"
        self.takeovers[f"{action}, brokers {brokers}"].append(seconds)
        self._say(f"{survivor.name} has every partition after {seconds:.1f} s")
