"""The worker process."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from retinue_core.bus.credentials import without_credentials
from retinue_core.bus.ticks import next_tick
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_core.project.app_module import load_registry
from retinue_core.project.registry import Registry
from retinue_core.project.reload_link import ReloadLink
from retinue_core.service.lifecycle import Service, run_service
from retinue_proto import limits
from retinue_proto.providers import COMPATIBLE
from retinue_proto.work import Heartbeat
from retinue_worker import metrics
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host import isolated
from retinue_worker.host.heartbeat import HeartbeatSender
from retinue_worker.host.link import BrokerLink
from retinue_worker.host.roles import Role
from retinue_worker.host.routing import routes_of
from retinue_worker.host.sentinel_link import SentinelLink
from retinue_worker.host.slots import Slots
from retinue_worker.host.threads import Threads
from retinue_worker.host.worker import Worker
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.mcp import McpClients
from retinue_worker.tools.resources import Resources

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    # Programs that a tool starts inherit the environment, and must not get the services' credentials or a token.
    for field in {*BROKER_FIELDS, "token"} - {"nats_url", "nats_ca"}:
        os.environ.pop(variable(field), None)
    if settings.nats_url:
        os.environ[variable("nats_url")] = without_credentials(settings.nats_url)
    _allow_many_connections()
    if reloads := ReloadLink.inherited():
        reloads.wait_to_load(Path(settings.project), _model_clients(reloads.providers))
    # Imported before the event loop runs, since a module may start a loop of its own.
    registry = load_registry(Path(settings.project))
    if reloads:
        reloads.wait_to_work()
    run_service("worker", settings, lambda service: _pull(service, registry, reloads))


def _model_clients(providers: list[str]) -> list[str]:
    """The modules that a first request to those providers would import, which takes over a second."""
    own = ["pydantic_ai.models.anthropic"] if "anthropic" in providers else []
    own += ["openai", "retinue_worker.llm.providers.chat"] if {"openai", COMPATIBLE} & set(providers) else []
    return ["pydantic_ai", "retinue_worker.llm.providers.endpoint", *own] if providers else []


def _allow_many_connections() -> None:
    """Each slot may hold a connection to a model, and many systems start a process with room for 1,024 files."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS reports no hard limit, and refuses that value.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _pull(service: Service, registry: Registry, reloads: ReloadLink | None) -> None:
    async def leave() -> None:
        await worker.retire()
        signal.raise_signal(signal.SIGTERM)

    def give_way() -> None:
        worker.give_way()
        loop.call_soon_threadsafe(service.tasks.create_task, leave())

    loop, worker = asyncio.get_running_loop(), await start(service, registry, Role())
    await worker.pull()
    if reloads:
        reloads.on_retire(give_way)


async def start(service: Service, registry: Registry, role: Role, enforces_timeouts: bool = False) -> Worker:
    """Put a worker together and start its heartbeat. It takes no work until it is told to pull or is given an offer."""
    settings, project = service.settings, Path(service.settings.project)
    name, routes = uuid.uuid4().hex[:16], () if role.is_quarantine else routes_of(registry)
    identity = Heartbeat(name, routes, instance=settings.instance or "")
    slots, sentinel = Slots(service.tasks, settings.worker_slots, routes), SentinelLink(settings, identity, role)
    heartbeat = HeartbeatSender(settings, identity, slots, sentinel, role.start_afresh)
    link, mcp, threads = BrokerLink(service.stores, heartbeat), McpClients(project), Threads()
    asyncio.get_running_loop().set_default_executor(threads)  # The Agents SDK runs sync tools there.
    resources, isolation = Resources(registry.resources), Isolation(isolated.command(project), enforces_timeouts)
    runtime = Runtime(name, link, registry, threads, (resources, Providers(), mcp, isolation))
    worker = Worker(service, runtime, slots)

    async def wind_down() -> None:
        await worker.drain()
        await link.flush()
        sentinel.dismiss()
        await asyncio.gather(resources.close(), mcp.close())

    async def renew() -> None:
        heartbeat.is_retiring = True
        await worker.retire()
        await asyncio.wait([service.tasks.create_task(wind_down())], timeout=limits.STOP_GRACE)
        role.start_afresh()

    heartbeat.start()
    service.tasks.create_task(link.run())
    service.tasks.create_task(_watch_threads(threads, slots, renew))
    await worker.listen()
    service.wind_down = wind_down
    service.impaired_if(heartbeat.why_stuck)
    service.why_unready = worker.why_unready
    return worker


async def _watch_threads(threads: Threads, slots: Slots, renew: Callable[[], Awaitable[None]]) -> None:
    def abandoned() -> int:
        return threads.count_abandoned({(id.session, id.task) for id in list(slots.attempts)})

    metrics.ABANDONED_THREADS.set_function(abandoned)
    while abandoned() <= (0 if threads.was_refused else limits.ABANDONED_THREADS):
        await next_tick(2 * limits.HEARTBEAT_PERIOD)
    log.error("%d abandoned threads have not ended, so the worker will start afresh once it is idle", abandoned())
    await renew()
