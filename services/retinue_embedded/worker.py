"""A worker whose way to the other services is a function call."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from retinue_core.bus.blobs import BlobStore
from retinue_core.project.registry import Registry
from retinue_projection.recall import Recall
from retinue_proto.catalog import Catalog, Source
from retinue_proto.commands import Command, Verdict
from retinue_proto.logs import LogRecord
from retinue_proto.streams import StreamEvent
from retinue_proto.work import AttemptId, HistoryQuery, TaskHistory
from retinue_worker.durable.relays import RelayingAttempt
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host import isolated
from retinue_worker.host.routing import routes_of, run_attempt
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.mcp import McpClients
from retinue_worker.tools.resources import Resources


@contextlib.asynccontextmanager
async def clients_of_a_worker(project: Path) -> AsyncIterator[tuple[object, ...]]:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((providers := Providers()).close)
        stack.push_async_callback((mcp := McpClients(project)).close)
        yield providers, mcp, Isolation(isolated.command(project))


class Services(Protocol):
    registry: Registry
    catalog: Catalog
    sources: dict[str, Source]
    blobs: BlobStore
    recall: Recall
    threads: Executor
    tasks: asyncio.TaskGroup
    clients: tuple[object, ...]
    changed: asyncio.Event
    said: list[StreamEvent]
    logged: list[LogRecord]

    def send(self, command: Command) -> Verdict: ...


@dataclass
class Pending:
    stored: asyncio.Future[None] = field(default_factory=asyncio.Future)
    verdict: asyncio.Future[Verdict] = field(default_factory=asyncio.Future)

    def resolve(self, verdict: Verdict) -> None:
        if not self.stored.done():
            self.stored.set_result(None)
        if not self.verdict.done():
            self.verdict.set_result(verdict)


class Worker:
    """It is its own Link and Host. Once it has died, nothing that it sends arrives."""

    namespace = "in-process"

    def __init__(self, services: Services, name: str) -> None:
        self._services, self.blobs = services, services.blobs
        self.resources = Resources(services.registry.resources)
        self.runtime = Runtime(name, self, services.registry, services.threads, (self.resources, *services.clients))
        self.routes = routes_of(services.registry)
        self.attempts: dict[AttemptId, RelayingAttempt] = {}
        self.is_dead = False

    def ask(self, command: Command, expects_more: bool = False) -> Pending:
        pending = Pending()
        if not self.is_dead:
            verdict = self._services.send(command)
            if not self.is_dead:
                asyncio.get_running_loop().call_soon(pending.resolve, verdict)
        return pending

    def tell(self, command: Command, is_urgent: bool = True) -> asyncio.Future[None]:
        return self.ask(command).stored

    def hurry(self, session: str) -> None:
        pass

    def announce(self, event: StreamEvent) -> None:
        if not self.is_dead:
            self._services.said.append(event)

    def log(self, record: LogRecord) -> None:
        self._services.logged.append(record)

    async def history(self, query: HistoryQuery) -> TaskHistory:
        return await self._services.recall.answer(query)

    async def catalog(self, digest: str) -> Catalog:
        return self._services.catalog

    async def source(self, source_id: str) -> Source | None:
        return self._services.sources.get(source_id)

    def has_lapsed_since(self, moment: float) -> bool:
        return False

    def has_room_for(self, route: str) -> bool:
        return route in self.routes and not self.is_dead

    def __contains__(self, id: AttemptId) -> bool:
        return id in self.attempts

    def start(self, attempt: RelayingAttempt) -> None:
        def forget(_: object) -> None:
            del self.attempts[attempt.id]
            self._services.changed.set()

        self.attempts[attempt.id] = attempt
        task = attempt.task = self._services.tasks.create_task(run_attempt(attempt), context=contextvars.Context())
        task.add_done_callback(forget)
        if self.is_dead:
            task.cancel()

    def die(self) -> None:
        self.is_dead = True
        for attempt in self.attempts.values():
            if attempt.task:
                attempt.task.cancel()
        while self.runtime.journals:
            self.runtime.journals.popitem()
