"""Run a service as a process: connect, serve until a signal or a fault, and exit with a code that says which."""

import asyncio
import functools
import gc
import logging
import os
import signal
import sys
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.bus.readers import LogWentBackwards
from retinue_core.bus.stores import LAYOUT, NO_LEADER, Stores
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.service.health import Pulse, serve_health
from retinue_core.service.logs import configure_logs
from retinue_core.service.monitor import Monitor
from retinue_proto.base import RetinueError
from retinue_proto.codec import NewerFormat

EXIT_FAULT = 1
EXIT_RESTART_CANNOT_HELP = 3
STOP_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass
class Service:
    """What a service's main function is given."""

    settings: Settings
    stores: Stores
    # Every background task belongs to this group, so a fault in one ends the process, which is then restarted.
    tasks: asyncio.TaskGroup
    monitor: Monitor
    why_unready: Callable[[], str | None] = lambda: "starting"
    # Runs on a signal, while the background tasks are still alive.
    wind_down: Callable[[], Coroutine[Any, Any, None]] | None = None

    @property
    def bus(self) -> Bus:
        return self.stores.bus

    @functools.cached_property
    def instance(self) -> str:
        """The name under which this replica holds leases."""
        return self.settings.instance or uuid.uuid4().hex

    def impaired_if(self, check: Callable[[], str | None]) -> None:
        """`check` says in a sentence what keeps the service from its work, or gives None. Other threads call it."""
        self.monitor.checks.append(check)


class _Stop(Exception):
    """Ends the task group."""


class _Process:
    def __init__(self, name: str, settings: Settings, start: Callable[[Service], Coroutine[Any, Any, None]]) -> None:
        self._name = name
        self._settings = settings
        self._start = start
        self._service: Service | None = None
        self._stopping = asyncio.Event()
        self._pulse = Pulse()

    def why_unready(self) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        if self._service is None or not self._service.bus.is_connected:
            return "not connected to NATS"
        return " ".join(self._service.monitor.impairments()) or self._service.why_unready()

    async def run(self) -> int:
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, self._stopping.set)
        code = 0
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._serve(tasks))
                try:
                    await self._stopping.wait()
                finally:
                    self._stopping.set()  # A fault cancels the wait, and /readyz answers until the process has gone.
                if self._service and self._service.wind_down:
                    await asyncio.wait([tasks.create_task(self._service.wind_down())], timeout=STOP_SECONDS)
                raise _Stop
        except* _Stop:
            log.info("stopped")
        except* (NewerFormat, LogWentBackwards) as group:
            log.critical("%s", _first(group))
            code = EXIT_RESTART_CANNOT_HELP
        except* RetinueError as group:
            log.error("%s", _first(group))
            code = code or EXIT_FAULT
        except* Exception as group:
            log.error("stopped by a fault", exc_info=_first(group))
            code = code or EXIT_FAULT
        if self._service:
            await asyncio.wait([asyncio.create_task(self._service.bus.close())], timeout=1)
        return code

    async def _serve(self, tasks: asyncio.TaskGroup) -> None:
        settings = locate(self._settings, as_service=True)
        tasks.create_task(self._pulse.run())
        port = serve_health(settings.metrics_host, settings.metrics_port, self._pulse, self.why_unready)
        bus = await self._connect(settings)
        stores = await open_when_led(bus, settings)
        self._service = Service(settings, stores, tasks, Monitor(self._name, settings, stores, self._pulse))
        tasks.create_task(self._service.monitor.run())
        # Every process reads the layout first, so from here on none of an earlier format can start and take work.
        await bus.persist(functools.partial(stores.layouts.upgrade, LAYOUT))
        await self._start(self._service)
        # What start-up built stays for good, and a collection that skips it is much shorter.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        log.info("started", extra={"metrics_port": port})
        await bus.closed.wait()
        raise bus.newer_format or Unavailable(f"NATS closed the connection for good: {bus.nats.last_error}.")

    async def _connect(self, settings: Settings) -> Bus:
        """Containers start in any order, so the broker may come later."""
        while True:
            try:
                return await Bus.connect(settings, self._name)
            except Unavailable as error:
                log.warning("%s", error.message)
                await asyncio.sleep(0.1)


async def open_when_led(bus: Bus, settings: Settings) -> Stores:
    """A cluster's elections can outlast a service's start, and are no reason for it to exit."""
    while True:
        try:
            return await Stores.open(bus, settings.partitions, settings.replicas)
        except Unavailable as error:
            # A leader that hangs gives no answer at all. Nor does a broker that denies these credentials.
            is_silent = bus.is_clustered and not error.err_code and "permissions" not in str(bus.nats.last_error)
            if error.err_code != NO_LEADER and not is_silent:
                raise
            log.warning("%s", error.message)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_service(name: str, settings: Settings, start: Callable[[Service], Coroutine[Any, Any, None]]) -> NoReturn:
    """`start` sets the service up, puts its loops in `Service.tasks`, and returns."""
    configure_logs(name, settings.log_level)
    code = new_event_loop().run_until_complete(_Process(name, settings, start).run())
    sys.stdout.flush()
    sys.stderr.flush()
    # A thread of the user's that never returns must not keep the process alive.
    os._exit(code)
