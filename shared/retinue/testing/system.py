"""A whole local system for the length of a test."""

import asyncio
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace

from retinue.blocking import BlockingClient
from retinue.client import Client
from retinue.testing.scripted import KEY_VARIABLE, PLACEHOLDER_KEY, ScriptedModelServer
from retinue_core.auth.tokens import issue_token
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.local import DataDirectory, Runtime, locate
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.models import Model
from retinue_proto.providers import COMPATIBLE

START_SECONDS = 120.0  # The first start on a machine may fetch nats-server.
STOP_SECONDS = 30.0

T = TypeVar("T")


class System:
    """Runs `retinue up` for a project, with its own broker on free ports. Use it as `with System(path) as system`.

    `data` is the data directory, and is a temporary one by default. `env` is added to every process's environment.
    `model_server` serves every model of the project, in that model's own wire format. `console` starts the console too,
    and `workers` is the number of workers.
    """

    def __init__(
        self,
        project: str | os.PathLike[str],
        *,
        data: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        model_server: ScriptedModelServer | None = None,
        console: bool = False,
        workers: int = 1,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="retinue-", ignore_cleanup_errors=True)
        self._output = Path(self._scratch.name) / "up.log"
        self._process: subprocess.Popen[bytes] | None = None
        self.project: Path = Path(project)  # The project's directory.
        self.data: Path = Path(self._scratch.name) / "data" if data is None else Path(data)  # The data directory.
        # A test must never run against the broker that the developer's shell points at.
        outside = {variable(field) for field in (*BROKER_FIELDS, "token")}
        inherited = {name: value for name, value in os.environ.items() if name not in outside}
        self.env: dict[str, str] = inherited | dict(env or {})  # The whole environment of the next start.
        self._model_server = model_server
        self._options = [f"--workers={workers}", *([] if console else ["--no-console"])]
        if model_server:
            self.env |= environment_for(model_server)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._scratch.cleanup()

    def start(self) -> None:
        """Start the system and deploy the project as it is now. After `stop`, this restarts it on the same data.

        It returns once the system is ready. If it does not start, this raises `RetinueError` with `unavailable`.
        """
        directory = DataDirectory(self.data)
        options = [f"--data={self.data}", "--port=0", "--http-port=0", *self._options]
        command = [sys.executable, "-m", "retinue_cli", "up", str(self.project), *options]
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self.env
            )
        give_up_at = time.monotonic() + START_SECONDS
        while directory.runtime() is None:
            if self._process.poll() is not None or time.monotonic() > give_up_at:
                self.stop()
                raise RetinueError("unavailable", f"`retinue up` did not start:\n{self.output}")
            time.sleep(0.02)
        if self._model_server:
            _as_service(self.data, functools.partial(_redirect_models, self._model_server))

    def stop(self) -> None:
        """Stop every process, and keep the data. It does nothing if the system is not running."""
        if process := self._process:
            self._process = None
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    @property
    def runtime(self) -> Runtime:
        """The system's addresses and process ids. Raises `RetinueError` if it is not running."""
        runtime = DataDirectory(self.data).runtime()
        if runtime is None:
            raise RetinueError("unavailable", f"The system is not running:\n{self.output}")
        return runtime

    @property
    def output(self) -> str:
        """What `retinue up` has printed, which includes the services' warnings and errors."""
        return self._output.read_text(errors="replace")

    def token(self, person: str) -> str:
        """Return a new token for one of the project's `people`."""
        return _as_service(self.data, lambda stores: issue_token(stores, person))

    def client(self, token: str | None = None) -> Client:
        """Return a client to enter with `async with`. It acts as `owner`, unless it is given a token."""
        return Client(data=self.data, token=token)

    def blocking_client(self, token: str | None = None) -> BlockingClient:
        """Return a blocking client to enter with `with`. It acts as `owner`, unless it is given a token."""
        return BlockingClient(data=self.data, token=token)


def _as_service(data: Path, act: Callable[[Stores], Awaitable[T]]) -> T:
    async def connected() -> T:
        settings = locate(Settings(data=str(data)), as_service=True)
        bus = await Bus.connect(settings, "testing")
        try:
            return await act(await Stores.open(bus, settings.partitions))
        finally:
            await bus.close()

    # On a thread, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: asyncio.run(connected())).result()


async def _redirect_models(server: ScriptedModelServer, stores: Stores) -> None:
    await Catalogs(stores).change(functools.partial(served_by, server))


def environment_for(server: ScriptedModelServer) -> dict[str, str]:
    """The project's models read KEY_VARIABLE. Other libraries' agents make their own clients from the rest."""
    keys = dict.fromkeys((KEY_VARIABLE, "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), server.api_key or PLACEHOLDER_KEY)
    return keys | {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}


def served_by(server: ScriptedModelServer, catalog: Catalog) -> Catalog:
    return replace(catalog, models={name: _redirected(model, server) for name, model in catalog.models.items()})


def _redirected(model: Model, server: ScriptedModelServer) -> Model:
    """The server speaks three APIs. A model of another provider becomes a compatible one, without its settings."""
    if model.provider not in ("openai", "anthropic", COMPATIBLE):
        model = replace(model, provider=COMPATIBLE, settings="")
    base_url = server.model_config(model.provider)["base_url"]
    return replace(model, base_url=base_url, api_key_env=KEY_VARIABLE, headers_env=())
