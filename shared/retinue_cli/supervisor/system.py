"""The order in which a local system starts and stops."""

import asyncio
import hashlib
import os
import secrets
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from retinue_cli.broker.config import HOST, broker_config
from retinue_cli.broker.search import find_broker
from retinue_cli.broker.store import last_writer, note_writer
from retinue_cli.commands import serve
from retinue_cli.connect import open_stores
from retinue_cli.output import say
from retinue_cli.supervisor.child import ChildProcess
from retinue_cli.supervisor.claims import claim_data, claim_port
from retinue_cli.supervisor.health import broker_answers, serving_health
from retinue_cli.supervisor.logs import ProcessLog
from retinue_core.auth.tokens import issue_token, token_holder
from retinue_core.bus.credentials import without_credentials
from retinue_core.catalog.catalogs import deploy
from retinue_core.config.local import SERVICE_USER, DataDirectory, Runtime, read_secret, write_atomically
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_core.project.loader import Project
from retinue_core.service.system_health import (
    Address,
    SystemHealth,
    service_is_ready,
    service_of,
    worker_name,
    write_targets,
)
from retinue_proto import limits
from retinue_proto.catalog import OWNER

BROKER = "nats"
CONSOLE = "console"
WORKER = "worker"
SERVICES = ("compiler", "scheduler", "approvals", "projection")
# The workers' last results need the scheduler, and every service needs the broker to give up its leases.
STOP_ORDER = ((WORKER, CONSOLE), SERVICES, (BROKER,))
_POLL_SECONDS = 0.04
_CONSOLE_VARIABLES = {field: variable(f"console_{field}") for field in BROKER_FIELDS}


@contextmanager
def prepare_system(
    settings: Settings, project: Project, *, port: int = 0, http_port: int = 0, console: bool = False, workers: int = 1
) -> Iterator["Supervisor"]:
    """Take all that a system needs, and start nothing. It blocks, so it comes before the event loop."""
    with ExitStack() as claims:
        claims.enter_context(claim_data(DataDirectory(settings.data_dir)))
        yield Supervisor(settings, project, port, http_port, console, workers, claims)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        project: Project,
        port: int,
        http_port: int,
        console: bool,
        workers: int,
        claims: ExitStack,
    ) -> None:
        def address(host: str, wanted: int, remedy: str) -> Address:
            claimed = claims.enter_context(claim_port(host, wanted, remedy))
            return Address(HOST if host == "0.0.0.0" else host, claimed)

        self._project = project
        self._claims = claims
        self._data = DataDirectory(settings.data_dir.resolve())
        self._settings = replace(
            settings,
            data=str(self._data.path),
            project=str(Path(settings.project).resolve()),
            instance=settings.instance or _instance_of(self._data),
        )
        self._children: dict[str, ChildProcess] = {}
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        self._is_published = False
        self.log_folder = self._data.path / "logs"
        self.log_folder.mkdir(mode=0o700, exist_ok=True)

        self._broker = None if settings.nats_url else address(HOST, port, "Choose another with --port.")
        self._http = address(settings.console_host if console else HOST, http_port, "Choose another with --http-port.")
        services = (*SERVICES, *map(worker_name, range(1, workers + 1)), *([CONSOLE] if console else []))
        self._health = SystemHealth(
            settings.namespace,
            {name: address(settings.metrics_host, 0, "Check RETINUE_METRICS_HOST.") for name in services},
        )
        if self._broker:
            self._add_broker(self._broker)
        for name in services:
            # -P keeps the working directory, which is the user's, from shadowing our imports.
            self._add(name, [sys.executable, "-P", "-m", serve.__name__, service_of(name)], env=self._environment(name))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Runtime]:
        """Enters once all is ready. If a process fails for good, the block is cancelled and the reason raised."""
        try:
            async with AsyncExitStack() as servers, asyncio.TaskGroup() as tasks:
                if CONSOLE not in self._children:
                    await servers.enter_async_context(serving_health(self._health, self._http))
                alarm = tasks.create_task(self._raise_first_failure())
                await self._start()
                yield self._runtime()
                alarm.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            await self._stop()

    def _launch(self, *names: str) -> None:
        """A keeper is outside the task group, so that when one fails the others still stop in order."""
        for name in names:
            self._keepers[name] = asyncio.create_task(self._children[name].keep_running())
            self._keepers[name].add_done_callback(self._ended.put_nowait)

    async def _raise_first_failure(self) -> None:
        (await self._ended.get()).result()

    async def _start(self) -> None:
        if broker := self._broker:
            self._launch(BROKER)
            await self._until_ready(BROKER, lambda: broker_answers(broker, _instance_of(self._data)))
        self._launch(*(name for name in self._health.services if name != "compiler"))
        await self._deploy()
        # Requests that were queued while the system was down must meet the new definitions.
        self._launch("compiler")
        for name, address in self._health.services.items():
            await self._until_ready(name, partial(service_is_ready, address))
        self._is_published = True
        self._publish()

    async def _stop(self) -> None:
        self._is_published = False
        self._data.runtime_file.unlink(missing_ok=True)
        try:
            for services in STOP_ORDER:
                if started := [name for name in self._keepers if service_of(name) in services]:
                    for name in started:
                        self._children[name].stop()
                    await asyncio.wait([self._keepers[name] for name in started])
        finally:
            for keeper in self._keepers.values():
                keeper.cancel()  # Kills whatever an interrupted stop left running.
            await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    async def _deploy(self) -> None:
        async with open_stores(self._settings) as stores:
            await deploy(stores, self._project.catalog, self._project.sources, lambda text: say(f"Warning: {text}"))
            token = read_secret(self._data.owner_token_file)
            if not token or await token_holder(stores, token) != OWNER:
                write_atomically(self._data.owner_token_file, (await issue_token(stores, OWNER)).encode())

    async def _until_ready(self, name: str, is_ready: Callable[[], Awaitable[bool]]) -> None:
        # There is no deadline: a long log takes long to replay.
        notice = f"Still waiting for {name}. Its log is {self._children[name].log.path}"
        timer = asyncio.get_running_loop().call_later(limits.SLOW_START, say, notice)
        try:
            while not await is_ready():
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            timer.cancel()
        self._children[name].has_been_ready = True

    def _add(
        self, name: str, command: Sequence[str | Path], env: dict[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        log = ProcessLog(name, self.log_folder / f"{name}.log")
        self._claims.callback(log.close)
        self._children[name] = ChildProcess(name, command, log, self._publish, env, cwd)

    def _add_broker(self, address: Address) -> None:
        config = self._data.path / "broker" / "nats.conf"
        written_by = last_writer(config.parent, self.log_folder / f"{BROKER}.log")
        binary = find_broker(fetch=self._settings.fetch_broker, at_least=written_by)
        if not (password := read_secret(self._data.service_password_file)):
            password = secrets.token_urlsafe(32)
            write_atomically(self._data.service_password_file, password.encode())
        config.parent.mkdir(mode=0o700, exist_ok=True)
        note_writer(config.parent, binary)
        write_atomically(
            config,
            broker_config(
                name=_instance_of(self._data),
                port=address.port,
                namespace=self._settings.namespace,
                password=password,
                fsync=binary.can_fsync,
                store_bytes=shutil.disk_usage(config.parent).total,
            ),
        )
        self._settings = replace(
            self._settings.without_broker(),
            nats_url=f"nats://{address}",
            nats_user=SERVICE_USER,
            nats_password=password,
        )
        self._add(BROKER, [binary.path, "--config", config], cwd=config.parent)

    def _environment(self, service: str) -> dict[str, str]:
        settings = self._console_settings() if service == CONSOLE else self._settings
        settings = replace(settings, metrics_port=self._health.services[service].port)
        if service != service_of(service):
            # Workers that shared a name would each take the other's start for their own death.
            settings = replace(settings, instance=f"{settings.instance}-{service}")
        chosen = (*BROKER_FIELDS, "namespace", "data", "project", "metrics_port", "instance")
        given = {variable(field): str(getattr(settings, field) or "") for field in chosen}
        if CONSOLE in self._health.services:
            given[variable("console_url")] = settings.console_url or f"http://{self._http}"
        if service == CONSOLE:
            given[variable("console_port")] = str(self._http.port)
            given[variable("console_targets")] = f"{write_targets(self._health.services)},{settings.console_targets}"
        inherited = {name: value for name, value in os.environ.items() if name not in _CONSOLE_VARIABLES.values()}
        return {**inherited, **given, "PYTHONUNBUFFERED": "1"}

    def _console_settings(self) -> Settings:
        """It is only a client, so the process that faces the network need not hold the services' credentials."""
        services = self._settings
        plain = replace(
            services.without_broker(), nats_url=without_credentials(str(services.nats_url)), nats_ca=services.nats_ca
        )
        if self._broker:
            return plain
        own = {field: value for field, name in _CONSOLE_VARIABLES.items() if (value := os.environ.get(name))}
        if own or plain == services:
            return replace(plain, **own)
        say(
            "The console has the services' credentials. To give it a client's, set RETINUE_CONSOLE_NATS_USER "
            "and RETINUE_CONSOLE_NATS_PASSWORD, or for none, RETINUE_CONSOLE_NATS_URL."
        )
        return services

    def _runtime(self) -> Runtime:
        return Runtime(
            nats_url=without_credentials(str(self._settings.nats_url)),
            http_url=f"http://{self._http}",
            pids={name: child.pid for name, child in self._children.items()},
            metrics={name: f"http://{address}/metrics" for name, address in self._health.services.items()},
            namespace=self._settings.namespace,
        )

    def _publish(self) -> None:
        if self._is_published:
            content = msgspec.json.format(msgspec.json.encode(self._runtime()))
            write_atomically(self._data.runtime_file, content + b"\n", mode=0o644)


def _instance_of(data: DataDirectory) -> str:
    """Derived, not stored, so that a copy of a data directory does not pass for the original."""
    return "up-" + hashlib.sha256(socket.gethostname().encode() + b"\0" + bytes(data.path)).hexdigest()[:16]
