"""pydantic-ai's own suite for durable engines, on a real broker with the real services.

The suite builds each agent here and counts what it does in this process's memory. So the worker runs in this process,
and each run and each recovery has a new one, which knows only what the projection tells it.
"""

import asyncio
import contextlib
import itertools
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from pydantic_ai import UserError
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun, Support
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import FunctionToolset

import retinue
from retinue.testing import System
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.formats.values import from_json
from retinue_core.project.app_module import complete
from retinue_core.project.loader import load_project
from retinue_core.project.pydantic_durability import Durability
from retinue_proto import codec, limits
from retinue_proto.commands import Step
from retinue_proto.conversation import TURN
from retinue_proto.tasks import ROOT_TASK
from retinue_proto.work import Heartbeat, HistoryQuery
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host.link import BrokerLink, ReadingLink
from retinue_worker.host.routing import routes_of
from retinue_worker.host.slots import Slots
from retinue_worker.host.worker import Worker
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.resources import Resources
from support.waiting import until

_names = itertools.count()


class FailingLink(BrokerLink):
    """It loses the root task's first step for which `is_lost` holds, and all after it."""

    def __init__(self, stores, is_lost):
        super().__init__(stores, SimpleNamespace(has_lapsed_since=lambda moment: False))
        self.is_lost, self.lost, self.units = is_lost, asyncio.Future(), {}

    def ask(self, command, *args, **options):
        if self._loses(command):
            return SimpleNamespace(stored=asyncio.Future(), verdict=asyncio.Future())
        return super().ask(command, *args, **options)

    def tell(self, command, *args, **options):
        return asyncio.Future() if self._loses(command) else super().tell(command, *args, **options)

    def _loses(self, step):
        if not (isinstance(step, Step) and step.task == ROOT_TASK):
            return False
        if not self.lost.done() and self.is_lost(step, len(self.units)):
            self.lost.set_result(step)
        if not self.lost.done():
            self.units |= units_of(step.entries, step.spawns)
        return self.lost.done()


def units_of(entries, children):
    named = [*((entry.index, entry.signature) for entry in entries), *((c.call, c.signature) for c in children)]
    return {number: name for number, name in named if name != TURN}


def in_order(units):
    return [name for _, name in sorted(units.items())]


class Retinue:
    """`run` loses its worker just before the job's outcome is stored, so `recover` replays the whole record."""

    name = "Retinue"

    def __init__(self, system):
        self.system, self.settings = system, locate(Settings(data=str(system.data)), as_service=True)

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        app, self.agent, self.prompt = retinue.App(), f"agent-{next(_names)}", prompt
        app.pydantic_agent(agent, self.agent)
        self.registry = complete(app._registry)
        try:
            catalog = load_project(self.system.project, self.registry).catalog
        except InvalidDefinitions as refusal:
            return EngineRun("", UserError(str(refusal)))
        async with self.connected() as (stores, client):
            await Catalogs(stores).publish(catalog)

            async def is_deployed():
                return any(each.name == self.agent for each in (await client.agents()).agents)

            await until(is_deployed)
            session, link = await self.run_until(stores, client, lambda step, units: step.outcome)
        return EngineRun(session, output_of(link.lost.result().outcome), in_order(link.units))

    async def recover(self, run, *, after=None):
        async with self.connected() as (stores, client):
            session = run.id
            if after is not None:  # That session has ended, so another is stopped at that unit.
                session, _ = await self.run_until(stores, client, lambda step, units: units >= after)
            async with self.worker(stores, lambda step, units: False):
                result = await client.result(session)
            record = await ReadingLink(stores).history(HistoryQuery(session, ROOT_TASK, 0, transcript=True))
        output = result.result if result.status == "completed" else RuntimeError(result.error)
        return EngineRun(session, output, in_order(units_of(record.entries, record.children)))

    async def run_until(self, stores, client, is_lost):
        async with self.worker(stores, is_lost) as link:
            session = await client.delegate(self.agent, self.prompt)
            await link.lost
        return session, link

    @contextlib.asynccontextmanager
    async def connected(self):
        bus = await Bus.connect(self.settings, "test")
        try:
            async with self.system.client() as client:
                yield await Stores.open(bus, self.settings.partitions), client
        finally:
            await bus.close()

    @contextlib.asynccontextmanager
    async def worker(self, stores, is_lost):
        """A real one but for its sentinel and its heartbeat's thread, which would outlive the test."""
        link, identity = FailingLink(stores, is_lost), Heartbeat(uuid.uuid4().hex[:16], routes_of(self.registry))

        async def beat(**fields):
            now = replace(identity, attempts=tuple(slots.attempts), **fields)
            await stores.bus.publish(stores.names.heartbeat, codec.pack(now))

        async def keep_beating():
            while True:
                await beat(slots=slots.count)
                await asyncio.sleep(limits.HEARTBEAT_PERIOD)

        with ThreadPoolExecutor() as threads:
            async with asyncio.TaskGroup() as tasks:
                slots, clients = Slots(tasks, 8, identity.routes), (Resources({}), Isolation(()))
                service = SimpleNamespace(stores=stores, tasks=tasks, settings=self.settings)
                worker = Worker(service, Runtime(identity.worker, link, self.registry, threads, clients), slots)
                background = [tasks.create_task(link.run()), tasks.create_task(keep_beating())]
                await worker.pull()
                try:
                    yield link
                finally:
                    for attempt in slots.attempts.values():
                        if attempt.task:
                            attempt.task.cancel()
                    await worker.retire()
                    await link.flush()
                    await beat(routes=(), state="gone")
                    for task in background:
                        task.cancel()


def output_of(outcome):
    return RuntimeError(outcome.error) if outcome.error else from_json(outcome.result)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    project = tmp_path_factory.mktemp("conformance")
    (project / "app.py").write_text("import retinue\napp = retinue.App()\napp.tool(lambda: 0, name='nothing')\n")
    with System(project, workers=0) as system:
        yield system


class TestRetinue(DurableEngineSuite):
    # The suite skips this case unless fastmcp is installed, which Retinue does not use.
    support = {"MCP": Support("refused", "MCP servers belong in retinue.yaml.", match="Move the server")}

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, services):
        return Retinue(services)

    @pytest.fixture
    def count_requests(self, monkeypatch):
        """The suite itself counts only what a capability asks. This adds each model request and each tool call."""
        counts, ask, call = Counter(), FunctionModel.request_stream, FunctionToolset.call_tool

        def counted_ask(model, messages, *args):
            counts[f"{model.model_name} after {len(messages)} messages"] += 1
            return ask(model, messages, *args)

        def counted_call(toolset, name, *args):
            counts[name] += 1
            return call(toolset, name, *args)

        monkeypatch.setattr(FunctionModel, "request_stream", counted_ask)
        monkeypatch.setattr(FunctionToolset, "call_tool", counted_call)
        return counts.copy
