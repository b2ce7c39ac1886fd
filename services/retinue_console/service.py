"""The console process. It opens no store, so it does without the life cycle of the other services."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys

from retinue_console.app import build_app
from retinue_console.door import Door
from retinue_console.gateway import Gateway
from retinue_core.bus.connection import Unavailable
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.service.health import Pulse, serve_health
from retinue_core.service.http import HttpServer
from retinue_core.service.lifecycle import EXIT_FAULT, STOP_SECONDS, new_event_loop
from retinue_core.service.logs import configure_logs
from retinue_core.service.system_health import Address, SystemHealth, read_targets
from retinue_proto import limits
from retinue_proto.base import RetinueError

PATIENCE_SECONDS = 5.0  # Long enough for a service to restart, and short enough for a person to wait.
RECONNECT_SECONDS = 0.1

log = logging.getLogger(__name__)


class _Console:
    def __init__(self, settings: Settings) -> None:
        found = locate(settings)
        self._gateway = Gateway(found.nats_url, namespace=found.namespace, patience=PATIENCE_SECONDS)
        self._door = Door(self._gateway)
        self._listener = _listen(settings.console_host, settings.console_port)
        self._pulse = Pulse()
        port = serve_health(settings.metrics_host, settings.metrics_port, self._pulse, self._why_unready)
        self._metrics = Address(settings.metrics_host, port)
        health = SystemHealth(found.namespace, {"console": self._metrics} | read_targets(settings.console_targets))
        self._server = HttpServer(
            build_app(settings, self._door, health),
            self._door.stopping,
            log_level="warning",
            access_log=False,
            limit_concurrency=limits.CONSOLE_CONNECTIONS,
            timeout_graceful_shutdown=int(STOP_SECONDS),
        )

    async def run(self) -> None:
        stop = self._door.stopping.set
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, stop)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(self._pulse.run()).cancel)
            if not await self._connect(stack):
                return
            lost = asyncio.create_task(self._gateway.until_closed())
            lost.add_done_callback(lambda _: stop())
            log.info("started", extra={"port": self._listener.getsockname()[1], "metrics_port": self._metrics.port})
            await self._server.serve([self._listener])
            if not lost.cancel():
                raise Unavailable("NATS closed the connection for good.")

    async def _connect(self, stack: contextlib.AsyncExitStack) -> bool:
        """Containers start in any order, so the broker may come later."""
        while not self._door.stopping.is_set():
            try:
                await stack.enter_async_context(self._gateway)
            except Unavailable as error:
                log.warning("%s", error.message)
                await asyncio.sleep(RECONNECT_SECONDS)
            else:
                return True
        return False

    def _why_unready(self) -> str | None:
        if self._door.stopping.is_set():
            return "stopping"
        if not self._gateway.is_connected:
            return "not connected to NATS"
        return None if self._server.started else "starting"


def run(settings: Settings) -> None:
    configure_logs("console", settings.log_level)
    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(_Console(settings).run())
    except RetinueError as error:
        log.error("%s", error)
        sys.exit(EXIT_FAULT)
    log.info("stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check RETINUE_CONSOLE_HOST and RETINUE_CONSOLE_PORT."
        ) from None
