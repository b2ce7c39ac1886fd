"""The embedded system, with a worker that a test can kill at any command."""

import itertools

from msgspec.structs import replace

from retinue_core.catalog.briefs import Resolver, make_brief
from retinue_core.formats.values import from_json, to_json
from retinue_embedded.system import EmbeddedSystem
from retinue_embedded.worker import Worker
from retinue_projection import origins, receipts
from retinue_projection.lineage import Lineage
from retinue_projection.sessions import summarise
from retinue_proto import events as ev
from retinue_proto.commands import Abort, Decide, Post, Release, Send, Start
from retinue_proto.lines import thread_key
from retinue_proto.reports import ForkRequest
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import ROOT_TASK, Decision, Prior, Signal, TaskSpec
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.effects import all_effects
from support.waiting import until


class WatchedWorker(Worker):
    def ask(self, command, expects_more=False):
        world = self._services
        if not self.is_dead:
            world.before_command(command)
        was_alive, pending = not self.is_dead, super().ask(command)
        if was_alive:
            world.after_command(command)
        return type(pending)() if self.is_dead else pending


class World(EmbeddedSystem):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.now = 1_800_000_000.0
        self.before_command = self.after_command = lambda command: None  # Hear of each that a worker sends.
        self._names, self._roots = itertools.count(1), {}
        self.worker = WatchedWorker(self, "worker-0")

    def recover(self, commits):
        """Go on from another process's log."""
        for commit in commits:
            apply(self._state, commit)
            self._fold(commit)
        self._effects = {(effect.session, effect.task): effect for effect in all_effects(self._state)}

    async def delegate(self, agent, brief, context=None, labels=None, doubts=()):
        root = await Resolver(self.catalog, self.blobs, self.worker.source).job(agent, make_brief(brief))
        return self._start(root, context=to_json(context) if context else b"", labels=labels or {}, doubts=doubts)

    async def post(self, agent, brief, thread="chat", when_busy="queue"):
        root = await Resolver(self.catalog, self.blobs, self.worker.source).job(agent, make_brief(brief))
        return self._start(root, when_busy, line=thread_key(thread))

    def signal(self, session, name, value=None):
        return self.send(Send(session, Signal(name, to_json(value)), f"key-{next(self._names)}"))

    def start_mission(self, name, input):
        return self._start(TaskSpec("mission", name, BUILT_IN_ROUTE, input=to_json(input)))

    def retry(self, session):
        root = self._roots[session]
        closing = next(commit for commit in reversed(self.commits) if commit.session == session).events[-1]
        root, line = replace(root, priors=(Prior(session, ROOT_TASK), *root.priors)), self.views[session].summary.line
        return self._start(root, doubts=closing.doubts, signals=closing.signals, line=line)

    async def fork(self, session, **fields):
        request, family = ForkRequest(session, **fields), [self.views[s] for s in await self.history.family(session)]
        origin = await origins.for_fork(self.history, family, [summarise(view, None) for view in family], request)
        start = await (await self.compiler()).fork(f"session-{next(self._names)}", origin, request)
        self._roots[start.session] = start.root
        self.send(start)
        return start.session

    async def reused(self, session):
        """As its receipt has it."""
        return receipts.gather(await Lineage.read(self.history, session))[-1]

    def abort(self, session):
        self.send(Abort(session))

    def decide(self, key, choice, **fields):
        fields = {name: to_json(value) for name, value in fields.items()}
        return self.send(Decide(*key, Decision("decision", choice, "owner", **fields)))

    def kill_worker(self):
        """A new one takes its place, with nothing in its cache."""
        dead, self.worker = self.worker, WatchedWorker(self, f"worker-{next(self._names)}")
        dead.die()
        for effect in [effect for effect in self._effects.values() if effect.holder]:
            self.send(Release(effect.session, effect.task, effect.attempt, "silent"))
        self.changed.set()

    async def settle(self):
        """Run until nothing is left but timers, requests and blocked tasks."""
        while self.dispatch():
            await self.changed.wait()

    async def run_until(self, condition):
        """For a moment at which an attempt is still running."""
        await until(lambda: (self.dispatch(), condition())[1])

    def pass_time(self, until=None):
        """By default, to the next moment at which something is due."""
        assert self.next_due or until, f"nothing is due, and no task can go on: {self.events(ev.TaskReleased)[-1:]}"
        self.set_clock(self.next_due if until is None else until)

    async def outcome(self, session, person=None):
        """Run the session to its end. `person` is given each request, and says what to decide."""
        while True:
            await self.settle()
            if self.views[session].is_closed:
                return (await self.history.ending(session)).outcome
            if self.requests:
                key, request = next(iter(self.requests.items()))
                assert person, f"nobody is there to decide {request}"
                choice, fields = person(request)
                assert self.decide(key, choice, **fields).status == "ok"
            else:
                self.pass_time()

    async def result(self, session, person=None):
        outcome = await self.outcome(session, person)
        assert outcome.status == "completed", outcome
        return from_json(await self.blobs.read(outcome.result))

    @property
    def limiters(self):
        return self._state.limiters

    def events(self, *kinds):
        return [event for commit in self.commits for event in commit.events if isinstance(event, kinds)]

    def _start(self, root, when_busy="queue", **fields):
        session = f"session-{next(self._names)}"
        self._roots[session] = root
        start = Start(session, b"request", "catalog", root, self.catalog.limits, **fields)
        self.send(Post(start.line, start, when_busy, session, records_refusal=True) if start.line else start)
        return session


in_process = World.open
