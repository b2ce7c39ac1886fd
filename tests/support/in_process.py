"""The real kernel, projection and worker in the test's own process, with no broker and a clock that the test sets."""

import asyncio
import contextlib
import contextvars
import hashlib
import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from retinue_core.bus.blobs import BlobStore
from retinue_core.catalog.briefs import Resolver, make_brief
from retinue_core.formats.values import from_json, to_json
from retinue_core.service.database import Database
from retinue_projection.history import SCHEMA, History
from retinue_projection.recall import task_history
from retinue_projection.turns import TurnReader
from retinue_projection.views import SessionView
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.base import Blob
from retinue_proto.commands import Abort, Command, Decide, Post, Release, Send, Start, Tick
from retinue_proto.lines import thread_key
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import ROOT_TASK, Decision, Prior, Signal, TaskSpec
from retinue_proto.work import AttemptId
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.effects import all_effects
from retinue_scheduler.kernel.state import State
from retinue_worker.durable.relays import RelayingAttempt
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host.routing import routes_of, run_attempt
from retinue_worker.tools.resources import Resources
from support.waiting import until


class MemoryBlobs(BlobStore):
    def __init__(self):
        self._contents = {}

    async def put(self, content):
        blob = Blob(hashlib.sha256(content).hexdigest(), len(content))
        self._contents[blob.digest] = content
        return blob

    async def get(self, blob):
        return self._contents[blob.digest]


class Pending(NamedTuple):
    stored: asyncio.Future
    verdict: asyncio.Future


class Worker:
    """It is its own Link and Host. Once it has died, nothing that it sends arrives."""

    namespace = "in-process"

    def __init__(self, world, name):
        self.world, self.blobs = world, world.blobs
        self.resources = Resources(world.registry.resources)
        self.runtime = Runtime(name, self, world.registry, world.threads, (self.resources, *world.clients))
        self.routes = routes_of(world.registry)
        self.attempts = {}
        self.is_dead = False

    def ask(self, command, expects_more=False):
        loop = asyncio.get_running_loop()
        pending = Pending(loop.create_future(), loop.create_future())
        if not self.is_dead:
            self.world.before_command(command)
        if not self.is_dead:
            verdict = self.world.send(command)
            self.world.after_command(command)
        if not self.is_dead:
            loop.call_soon(_resolve, pending.stored, None)
            loop.call_soon(_resolve, pending.verdict, verdict)
        return pending

    def tell(self, command, is_urgent=True):
        return self.ask(command).stored

    def announce(self, event):
        if not self.is_dead:
            self.world.said.append(event)

    def hurry(self, session):
        pass

    async def history(self, query):
        return await task_history(self.world.history, self.world.turns, query)

    async def catalog(self, digest):
        return self.world.catalog

    async def source(self, source_id):
        return None

    def has_lapsed_since(self, moment):
        return False

    def has_room_for(self, route):
        return route in self.routes and not self.is_dead

    def __contains__(self, id):
        return id in self.attempts

    def start(self, attempt):
        self.attempts[attempt.id] = attempt
        task = attempt.task = self.world.tasks.create_task(run_attempt(attempt), context=contextvars.Context())
        task.add_done_callback(lambda _: (self.attempts.pop(attempt.id), self.world.changed.set()))
        if self.is_dead:
            task.cancel()

    def die(self):
        self.is_dead = True
        for attempt in self.attempts.values():
            if attempt.task:
                attempt.task.cancel()
        while self.runtime.journals:
            self.runtime.journals.popitem()


class World:
    """`clients` are what the worker's process would hold, such as its Providers."""

    def __init__(self, catalog, registry, database, threads, tasks, clients):
        self.catalog, self.registry, self.threads, self.tasks, self.clients = catalog, registry, threads, tasks, clients
        self.now = 1_800_000_000.0
        self.blobs, self.history, self.commits = MemoryBlobs(), History(database), []
        self.turns, self.said = TurnReader(self.history, self.blobs), []  # The second has the live events of streams.
        self.changed = asyncio.Event()
        self.requests = {}  # The open ones, by session and task.
        self.before_command = self.after_command = lambda command: None  # Hear of each that a worker sends.
        self._database, self._state, self._names = database, State(), itertools.count(1)
        self._effects, self._views, self._roots = {}, {}, {}
        self.worker = Worker(self, "worker-0")

    def send(self, command):
        # Through the codec, as everything between services goes.
        commit, verdict, effects, letters = decide(self._state, codec.unpack(codec.pack(command), Command), self.now)
        self._effects.update(((effect.session, effect.task), effect) for effect in effects)
        if isinstance(commit, ev.Commit):
            self._fold(commit)
        for letter in letters:
            self.send(letter)
        self.changed.set()
        return verdict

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
        root, line = replace(root, priors=(Prior(session, ROOT_TASK), *root.priors)), self._views[session].summary.line
        return self._start(root, doubts=closing.doubts, signals=closing.signals, line=line)

    def abort(self, session):
        self.send(Abort(session))

    def decide(self, key, choice, **fields):
        fields = {name: to_json(value) for name, value in fields.items()}
        return self.send(Decide(*key, Decision("decision", choice, "owner", **fields)))

    def kill_worker(self):
        """A new one takes its place, with nothing in its cache."""
        dead, self.worker = self.worker, Worker(self, f"worker-{next(self._names)}")
        dead.die()
        for effect in [effect for effect in self._effects.values() if effect.holder]:
            self.send(Release(effect.session, effect.task, effect.attempt, "silent"))
        self.changed.set()

    async def settle(self):
        """Run until nothing is left but timers, requests and blocked tasks."""
        while self._dispatch():
            await self.changed.wait()

    async def run_until(self, condition):
        """For a moment at which an attempt is still running."""
        await until(lambda: (self._dispatch(), condition())[1])

    def pass_time(self, until=None):
        """By default, to the next moment at which something is due."""
        due = {key: effect.due for key, effect in self._effects.items() if effect.due is not None}
        assert due or until, f"nothing is due, and no task can go on: {self.events(ev.TaskReleased)[-1:]}"
        self.now = min(due.values()) if until is None else until
        for key in [key for key, moment in due.items() if moment <= self.now]:
            self.send(Tick(*key))

    async def outcome(self, session, person=None):
        """Run the session to its end. `person` is given each request, and says what to decide."""
        while True:
            await self.settle()
            if self._views[session].is_closed:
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

    def _dispatch(self):
        """Whether any attempt is running."""
        self.changed.clear()
        worker = self.worker
        for key, effect in self._effects.items():
            id = AttemptId(*key, effect.attempt)
            if effect.offer_on in worker.routes and not effect.blocked and id not in worker.attempts:
                worker.start(RelayingAttempt(worker.runtime, id, worker))
            elif effect.holder and effect.aborting and id in worker.attempts:
                worker.attempts[id].stop(aborting=True)
        return bool(worker.attempts)

    def _fold(self, commit):
        self.commits.append(commit)
        view = self._views.setdefault(commit.session, SessionView(commit.session))
        self.history.record(view, commit, view.fold(commit, Counter()), len(self.commits))
        self._database.advance(len(self.commits))
        for event in commit.events:
            if isinstance(event, ev.RequestOpened):
                self.requests[commit.session, event.task] = event
            elif isinstance(event, ev.RequestClosed):
                del self.requests[commit.session, event.task]


@contextlib.asynccontextmanager
async def in_process(directory, catalog, registry, *clients):
    """The projection keeps its database in `directory`."""
    database = await Database.open(directory / "projection.db", SCHEMA)
    try:
        with ThreadPoolExecutor() as threads:
            async with asyncio.TaskGroup() as tasks:
                world = World(catalog, registry, database, threads, tasks, clients)
                try:
                    yield world
                finally:
                    world.worker.die()
    finally:
        await database.close()


def _resolve(future, value):
    if not future.done():
        future.set_result(value)
