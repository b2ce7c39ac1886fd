"""One owner of the partition. The kernel and the commit log are the product's; the loop around them is a model."""

from retinue_core.bus.stores import Fenced
from retinue_proto import codec
from retinue_proto.commands import Orphan, Release, Tick, Ticketed
from retinue_proto.work import AttemptId
from retinue_scheduler.commit_log import CommitLog
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.owed import Owed, everything_owed
from simulation.broker import at_once


class Scheduler:
    def __init__(self, world):
        self.world = world
        self.log = CommitLog(world.broker, 0)
        self.state = at_once(self.log.take_over())
        world.auditor.see_recovery(self)
        self.owed = {}
        self.timers = {}
        for owed in everything_owed(self.state):
            self.carry_out(owed)

    @property
    def has_commands(self):
        return self.log.consumed < len(self.world.broker.commands)

    def process(self):
        world, start = self.world, self.log.consumed
        batch = world.broker.commands[start : start + world.random.randint(1, 6)]
        commits, owed, verdicts = [], [], []
        for stored_at, sender, body in batch:
            ticketed = codec.unpack(body, Ticketed)
            commit, verdict, now_owed = decide(self.state, ticketed.command, stored_at)
            world.note("decides", ticketed.command, commit, verdict.status)
            commits += [commit] if commit else []
            owed += now_owed
            verdicts += [(sender, ticketed.ticket, verdict)] if ticketed.ticket else []
        if world.fault("crash before an append"):
            return world.schedulers.remove(self)
        try:
            at_once(self.log.append(commits, start + len(batch)))
        except Fenced:
            world.count("stale owner fenced")
            return world.schedulers.remove(self)
        world.auditor.see_append(self)
        if world.fault("crash after an append"):
            return world.schedulers.remove(self)
        if world.fault("snapshot taken"):
            world.send(self.save, *self.log.snapshot(self.state))
        for sender, ticket, verdict in verdicts:
            world.send(sender.take_verdict, ticket, verdict)
        for duty in owed:
            self.carry_out(duty)
        return None

    def save(self, position, content):
        at_once(self.log.save(position, content))

    def carry_out(self, owed):
        key = owed.session, owed.task
        before = self.owed.pop(key, None)
        self.timers.pop(key, None)
        if owed != Owed(*key):
            self.owed[key] = owed
        if owed.due is not None:
            self.timers[key] = owed.due
        if owed != before and not owed.blocked:
            self.dispatch(owed)

    def dispatch(self, owed):
        world, attempt = self.world, AttemptId(owed.session, owed.task, owed.attempt)
        if owed.offer_on:
            world.send(world.offer, attempt)
        elif owed.holder and owed.aborting:
            world.send(world.workers[owed.holder].take_abort, attempt)

    def sweep(self):
        """Renew offers, release attempts that no heartbeat names, and fire each timer once."""
        world = self.world
        for key, owed in self.owed.items():
            if owed.holder and not world.workers[owed.holder].vouches_for(AttemptId(*key, owed.attempt)):
                world.command(Release(*key, owed.attempt, "silent"))
            elif owed.offer_on and owed.aborting and world.fault("no code for an abort handler"):
                world.command(Orphan(*key))
            else:
                self.dispatch(owed)
        early = 0.5 if world.fault("clock ahead of the broker's") else 0
        for key in [key for key, due in self.timers.items() if due <= world.now + early]:
            del self.timers[key]
            world.command(Tick(*key), is_retried=True)
