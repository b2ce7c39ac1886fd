"""The worker process."""

import asyncio
import contextlib
import os
import resource
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from retinue_core.bus.credentials import without_credentials
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_core.project.app_module import load_registry
from retinue_core.project.registry import Registry
from retinue_core.service.lifecycle import Service, run_service
from retinue_proto.work import AttemptId, Heartbeat
from retinue_worker.durable.attempt import Attempt
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host import isolated
from retinue_worker.host.heartbeat import HeartbeatSender
from retinue_worker.host.link import BrokerLink
from retinue_worker.host.routing import routes_of
from retinue_worker.host.worker import Worker
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.mcp import McpClients
from retinue_worker.tools.resources import Resources


def run(settings: Settings) -> None:
    # Programs that a tool starts inherit the environment, and must not get the services' credentials or a token.
    for field in {*BROKER_FIELDS, "token"} - {"nats_url", "nats_ca"}:
        os.environ.pop(variable(field), None)
    if settings.nats_url:
        os.environ[variable("nats_url")] = without_credentials(settings.nats_url)
    _allow_many_connections()
    # Imported before the event loop runs, since a module may start a loop of its own.
    registry = load_registry(Path(settings.project))
    run_service("worker", settings, lambda service: _start(service, registry))


def _allow_many_connections() -> None:
    """Each slot may hold a connection to a model, and many systems start a process with room for 1,024 files."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS reports no hard limit, and refuses that value.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _start(service: Service, registry: Registry) -> None:
    stores, settings = service.stores, service.settings
    name, routes = uuid.uuid4().hex[:16], routes_of(registry)
    attempts: dict[AttemptId, Attempt] = {}
    # The heartbeat's thread reads `attempts`, and copying its keys is atomic.
    heartbeat = HeartbeatSender(settings, lambda: Heartbeat(name, routes, tuple(attempts)))
    link, mcp = BrokerLink(stores, heartbeat), McpClients(Path(settings.project))
    # Slots bound the threads in use. One that was abandoned must not keep a later call from getting its own.
    threads = ThreadPoolExecutor(sys.maxsize, "step")
    asyncio.get_running_loop().set_default_executor(threads)  # The Agents SDK runs sync tools there.
    resources, isolation = Resources(registry.resources), Isolation(isolated.command(Path(settings.project)))
    runtime = Runtime(name, link, registry, threads, (resources, Providers(), mcp, isolation))
    worker = Worker(stores, runtime, attempts, service.tasks, settings.worker_slots)

    async def wind_down() -> None:
        await worker.drain()
        await link.flush()
        await asyncio.gather(resources.close(), mcp.close())

    heartbeat.start()
    service.tasks.create_task(link.run())
    await worker.start()
    service.wind_down = wind_down
    service.ready()
