"""The worker process."""

import contextlib
import os
import resource
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from retinue_core.bus.commands import Commands
from retinue_core.bus.credentials import without_credentials
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_core.project.app_module import load_registry
from retinue_core.project.registry import Registry
from retinue_core.service.lifecycle import Service, run_service
from retinue_proto.work import AttemptId, Heartbeat
from retinue_worker.attempt import Attempt
from retinue_worker.heartbeat import Heart
from retinue_worker.mcp_clients import McpClients
from retinue_worker.routing import routes_of
from retinue_worker.runtime import Runtime
from retinue_worker.worker import Worker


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
    # The heart's thread reads `attempts`, and copying its keys is atomic.
    heart = Heart(settings, lambda: Heartbeat(name, routes, tuple(attempts)))
    threads = ThreadPoolExecutor(settings.worker_slots, "step")
    runtime = Runtime(
        name, stores, Commands(stores), Catalogs(stores), registry, heart, threads, McpClients(Path(settings.project))
    )
    worker = Worker(runtime, attempts, service.tasks, settings.worker_slots)
    heart.start()
    service.tasks.create_task(runtime.commands.run())
    await worker.start()
    service.wind_down = worker.drain
    service.ready()
