"""How a command reaches a running system."""

import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from retinue import Client
from retinue_cli.signals import run_until_signalled
from retinue_cli.supervisor.claims import is_claimed
from retinue_core.bus.connection import Bus
from retinue_core.bus.credentials import without_credentials
from retinue_core.bus.stores import Stores
from retinue_core.config.local import DataDirectory, Runtime, locate, no_system
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError

T = TypeVar("T")


class Destination:
    """The system that a command is aimed at: `--data`, or else RETINUE_NATS_URL, or else RETINUE_DATA."""

    def __init__(self, data: Path | None, project: Path | None = None) -> None:
        settings = Settings.load(data=data, project=project)
        runtime = _live_runtime(DataDirectory(settings.data_dir))
        # A system that `up` runs on the named broker is the same system, and its directory has the owner's token.
        named = settings.nats_url and without_credentials(settings.nats_url)
        self.is_local = runtime is not None and named in (None, runtime.nats_url)
        if data is not None and named and not self.is_local:
            settings = settings.without_broker()
            self.is_local = runtime is not None
        self.settings = settings
        self.is_running = self.is_local or settings.nats_url is not None
        self._data_option = ["--data", str(data)] if data else []

    def command_line(self, *words: str) -> str:
        """A command for the user to type, aimed at the same system."""
        return shlex.join(["retinue", *words, *self._data_option])

    def client(self) -> Client:
        found = self.located(as_service=False)
        return Client(self.settings.nats_url, data=found.data, token=found.token, namespace=found.namespace)

    def call(self, action: Callable[[Client], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with self.client() as client:
                return await action(client)

        return run_until_signalled(connected())

    def call_as_service(self, action: Callable[[Stores], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with open_stores(self.located(as_service=True)) as stores:
                return await action(stores)

        return run_until_signalled(connected())

    def located(self, as_service: bool) -> Settings:
        if not self.is_running:
            raise no_system(self.settings, self.command_line("up"))
        if not self.is_local:
            return self.settings
        found = locate(replace(self.settings, nats_url=None), as_service=as_service)
        return replace(found, nats_url=self.settings.nats_url or found.nats_url)


@asynccontextmanager
async def open_stores(settings: Settings) -> AsyncIterator[Stores]:
    bus = await Bus.connect(settings, name="cli")
    bus.waits_for_room = False
    try:
        yield await Stores.open(bus, settings.partitions, settings.replicas)
    finally:
        await bus.close()


def _live_runtime(data: DataDirectory) -> Runtime | None:
    """Waits for a system that is starting or stopping, and ignores the file of one that was killed."""
    give_up_at = time.monotonic() + limits.STARTING_SYSTEM
    while is_claimed(data):
        if runtime := data.runtime():
            return runtime
        if time.monotonic() > give_up_at:
            raise RetinueError("unavailable", f"The system in {data.path} is not ready. See {data.path / 'logs'}.")
        time.sleep(0.05)
    return None
