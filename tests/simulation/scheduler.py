"""One owner of the partition. The kernel and the commit log are the product's; the loop around them is a model."""

from retinue_core.bus.stores import Fenced
from retinue_proto import codec
from retinue_proto.commands import Orphan, Release, Tick, Ticketed
from retinue_proto.work import AttemptId
from retinue_scheduler.commit_log import CommitLog
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.effects import Effects, all_effects
from simulation.broker import at_once


class Scheduler:
    def __init__(self, world):
        self.world = world
        self.log = CommitLog(world.broker, 0)
        self.state = at_once(self.log.take_over())
        world.auditor.see_recovery(self)
        self.effects = {}
        self.timers = {}
        self.unsent = list(self.log.outbox)  # Letters, which a crash loses.
        for effects in all_effects(self.state):
            self.carry_out(effects)

    @property
    def has_commands(self):
        return self.log.consumed < len(self.world.broker.commands)

    def process(self):
        world, start = self.world, self.log.consumed
        batch = world.broker.commands[start : start + world.random.randint(1, 6)]
        commits, effects, verdicts, letters, rulings = [], [], [], [], []
        for stored_at, sender, body in batch:
            ticketed = codec.unpack(body, Ticketed)
            commit, verdict, caused, written = decide(self.state, ticketed.command, stored_at)
            world.note("decides", ticketed.command, commit, verdict.status)
            commits += [commit] if commit else []
            rulings.append((ticketed.command, commit, verdict))
            effects += caused
            letters += written
            verdicts += [(sender, ticketed.ticket, verdict)] if ticketed.ticket else []
        if world.fault("crash before an append"):
            return world.schedulers.remove(self)
        try:
            at_once(self.log.append(commits, start + len(batch), "", self.unsent + letters))
        except Fenced:
            world.count("stale owner fenced")
            return world.schedulers.remove(self)
        world.auditor.see_append(self, rulings)
        if world.fault("crash after an append"):
            return world.schedulers.remove(self)
        if world.fault("snapshot taken"):
            world.send(self.save, *self.log.snapshot(self.state))
        for sender, ticket, verdict in verdicts:
            world.send(sender.take_verdict, ticket, verdict)
        for effect in effects:
            self.carry_out(effect)
        self.unsent += letters
        return self.post() if world.chance(0.8) else None

    def post(self):
        while self.unsent:
            self.world.command(self.unsent.pop(0), is_retried=True)

    def save(self, position, content):
        at_once(self.log.save(position, content))

    def carry_out(self, effects):
        key = effects.session, effects.task
        before = self.effects.pop(key, None)
        self.timers.pop(key, None)
        if effects != Effects(*key):
            self.effects[key] = effects
        if effects.due is not None:
            self.timers[key] = effects.due
        if effects != before and not effects.blocked:
            self.dispatch(effects)

    def dispatch(self, effects):
        world, attempt = self.world, AttemptId(effects.session, effects.task, effects.attempt)
        if effects.offer_on:
            world.send(world.offer, attempt)
        elif effects.holder and effects.aborting:
            world.send(world.workers[effects.holder].take_abort, attempt)

    def sweep(self):
        """Renew offers, release attempts that no heartbeat names, and fire each timer once."""
        world = self.world
        self.post()
        for key, effects in self.effects.items():
            if effects.holder and not world.workers[effects.holder].vouches_for(AttemptId(*key, effects.attempt)):
                world.command(Release(*key, effects.attempt, "silent", blame=world.chaos.pick("task", "unknown")))
            elif effects.offer_on and effects.aborting and world.fault("no code for an abort handler"):
                world.command(Orphan(*key))
            else:
                self.dispatch(effects)
        early = 0.5 if world.fault("clock ahead of the broker's") else 0
        for key in [key for key, due in self.timers.items() if due <= world.now + early]:
            del self.timers[key]
            world.command(Tick(*key), is_retried=True)
