"""The real compiler, kernel, projection and worker, with no broker and a clock that moves only when it is told to."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from retinue_compiler.compiler import Compiler
from retinue_core.bus.blobs import BlobStore
from retinue_core.catalog.catalogs import PinnedCatalogs
from retinue_core.project.registry import Registry
from retinue_core.service.database import Database
from retinue_embedded.blobs import MemoryBlobs
from retinue_embedded.worker import Worker
from retinue_projection.history import History
from retinue_projection.recall import Recall
from retinue_projection.schema import SCHEMA
from retinue_projection.turns import TurnReader
from retinue_projection.views import SessionView
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.catalog import Catalog, Source
from retinue_proto.commands import Command, Tick, Verdict
from retinue_proto.logs import LogRecord
from retinue_proto.streams import StreamEvent
from retinue_proto.work import AttemptId
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.effects import Effects
from retinue_scheduler.kernel.state import State
from retinue_worker.durable.relays import RelayingAttempt


class EmbeddedSystem:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        database: Database,
        threads: Executor,
        tasks: asyncio.TaskGroup,
        clients: tuple[object, ...],
    ) -> None:
        self.catalog, self.registry, self.threads, self.tasks, self.clients = catalog, registry, threads, tasks, clients
        self.now = time.time()
        self.blobs: BlobStore = MemoryBlobs()
        self.catalogs = PinnedCatalogs(self.blobs)
        self.sources: dict[str, Source] = {}
        self.history = History(database)
        self.turns = TurnReader(self.history, self.blobs)
        self.recall = Recall(self.history, self.turns)
        self.commits: list[ev.Commit] = []
        self.said: list[StreamEvent] = []  # The live events of streams.
        self.logged: list[LogRecord] = []
        self.views: dict[str, SessionView] = {}
        self.requests: dict[tuple[str, int], ev.RequestOpened] = {}  # The open ones, by session and task.
        self.changed = asyncio.Event()
        self._database, self._state = database, State()
        self._effects: dict[tuple[str, int], Effects] = {}
        self.worker = Worker(self, "worker-0")

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, directory: Path, catalog: Catalog, registry: Registry, *clients: object) -> AsyncIterator[Self]:
        """The projection keeps its database in `directory`. `clients` are what a worker's process would hold."""
        database = await Database.open(directory / "projection.db", SCHEMA)
        threads = ThreadPoolExecutor()
        try:
            async with asyncio.TaskGroup() as tasks:
                system = cls(catalog, registry, database, threads, tasks, clients)
                try:
                    yield system
                finally:
                    system.worker.die()
                    await system.worker.resources.close()
        except* Exception as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            threads.shutdown(wait=False)  # A tool that was given up may never return.
            await database.close()

    async def compiler(self) -> Compiler:
        return Compiler(self.catalogs, self.worker.source, await self.catalogs.store(self.catalog), self.catalog)

    def send(self, command: Command) -> Verdict:
        # Through the codec, as everything between services goes.
        sent: Command = codec.unpack(codec.pack(command), Command)  # type: ignore[arg-type]
        commit, verdict, effects, letters = decide(self._state, sent, self.now)
        self._effects.update(((effect.session, effect.task), effect) for effect in effects)
        if isinstance(commit, ev.Commit):
            self._fold(commit)
        for letter in letters:
            self.send(letter)
        self.changed.set()
        return verdict

    @property
    def next_due(self) -> float | None:
        return min((effect.due for effect in self._effects.values() if effect.due is not None), default=None)

    def set_clock(self, now: float) -> None:
        self.now = now
        for key in [key for key, effect in self._effects.items() if effect.due is not None and effect.due <= now]:
            self.send(Tick(*key))

    def dispatch(self) -> bool:
        """Start what is ready, and say whether any attempt is running. `changed` is set when it is time again."""
        self.changed.clear()
        worker = self.worker
        for key, effect in list(self._effects.items()):
            id = AttemptId(*key, effect.attempt)
            if effect.offer_on in worker.routes and not effect.blocked and id not in worker.attempts:
                worker.start(RelayingAttempt(worker.runtime, id, worker))
            elif effect.holder and effect.aborting and id in worker.attempts:
                worker.attempts[id].stop(aborting=True)
            elif effect == Effects(*key):
                del self._effects[key]
        return bool(worker.attempts)

    def _fold(self, commit: ev.Commit) -> None:
        self.commits.append(commit)
        view = self.views.setdefault(commit.session, SessionView(commit.session))
        self.history.record(view, commit, view.fold(commit, Counter()), len(self.commits))
        self._database.advance(len(self.commits))
        for event in commit.events:
            if isinstance(event, ev.RequestOpened):
                self.requests[commit.session, event.task] = event
            elif isinstance(event, ev.RequestClosed):
                del self.requests[commit.session, event.task]
