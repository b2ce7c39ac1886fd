"""A real system that a test can break, and the ledger in which its tools record their side effects."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from retinue.testing.system import System
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from support.ports import reserve_port
from support.waiting import until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Ledger:
    """Files that a test shares with the project's code, which finds the folder in $LEDGER."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def read(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def open_gate(self, name):
        (self.folder / f"{name}.gate").touch()


class BreakableSystem(System):
    def __init__(self, project, **options):
        super().__init__(project, **options)
        self.ledger = Ledger(tempfile.mkdtemp(dir=self._scratch.name))
        self.env["LEDGER"] = str(self.ledger.folder)
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"

    async def kill(self, *names):
        """`kill -9`, then wait until the supervisor has started them again."""
        before = self.runtime.pids
        for name in names:
            os.kill(before[name], signal.SIGKILL)
        await until(lambda: all(self.runtime.pids[name] != before[name] for name in names))

    async def ready(self):
        def is_ready():
            with contextlib.suppress(OSError):
                return _DIRECT.open(f"{self.runtime.http_url}/readyz", timeout=30).status == 200

        await until(is_ready)

    @contextlib.contextmanager
    def paused(self, *names):
        processes = [psutil.Process(self.runtime.pids[name]) for name in names]
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextlib.contextmanager
    def down(self, *names):
        """Killed, with the supervisor held back until the block ends."""
        supervisor, pids = psutil.Process(self._process.pid), self.runtime.pids
        supervisor.suspend()
        try:
            for name in names:
                os.kill(pids[name], signal.SIGKILL)
            yield
        finally:
            supervisor.resume()

    @contextlib.contextmanager
    def extra(self, service, project=None, **env):
        """One more replica of a service, which the supervisor does not know."""
        command = [sys.executable, "-m", "retinue_cli", "serve", service, project or self.project]
        process = subprocess.Popen(command, env=self.env | {"RETINUE_DATA": str(self.data)} | env)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    @contextlib.asynccontextmanager
    async def extra_console(self, **env):
        """One more console, once it answers: its process and its URL."""

        def is_up():
            with contextlib.suppress(OSError):
                return _DIRECT.open(f"{url}/openapi.json", timeout=30).status == 200

        port = reserve_port()
        url = f"http://127.0.0.1:{port}"
        with self.extra("console", RETINUE_CONSOLE_PORT=str(port), RETINUE_METRICS_PORT="0", **env) as process:
            await until(lambda: asyncio.to_thread(is_up))
            yield process, url

    def command(self, *args, **options):
        """Run `retinue ARGS` against this system."""
        env = self.env | {"RETINUE_DATA": str(self.data)}
        command = [sys.executable, "-m", "retinue_cli", *map(str, args)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=90, **options)

    async def command_in_thread(self, *args, **options):
        """For a test that goes on with a raw connection. The broker drops one whose loop is blocked for 10 s."""
        return await asyncio.to_thread(self.command, *args, **options)

    def scrape(self, service):
        return _DIRECT.open(self.runtime.metrics[service], timeout=30).read().decode()

    def metric(self, service, name, **labels):
        samples = (s for family in text_string_to_metric_families(self.scrape(service)) for s in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    @contextlib.asynccontextmanager
    async def stores(self):
        """The broker as the services see it."""
        bus = await Bus.connect(locate(Settings(data=str(self.data)), as_service=True), "test")
        try:
            yield await Stores.open(bus, 4)
        finally:
            await bus.close()
