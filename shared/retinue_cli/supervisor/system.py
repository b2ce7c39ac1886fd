"""The order in which a local system starts and stops."""

import asyncio
import hashlib
import os
import secrets
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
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
from retinue_cli.output import listed, one_line, say
from retinue_cli.supervisor.changes import ProjectFiles
from retinue_cli.supervisor.child import ChildProcess
from retinue_cli.supervisor.claims import claim_data, claim_port
from retinue_cli.supervisor.environments import CONSOLE, console_settings, environment
from retinue_cli.supervisor.health import broker_answers, relay_health, serving_health
from retinue_cli.supervisor.linked import LinkedProcess
from retinue_cli.supervisor.logs import ProcessLog
from retinue_core.auth.tokens import issue_token, token_holder
from retinue_core.bus.credentials import without_credentials
from retinue_core.catalog.deploys import deploy
from retinue_core.config.local import SERVICE_USER, DataDirectory, Runtime, read_secret, write_atomically
from retinue_core.config.settings import Settings
from retinue_core.project.loader import Project
from retinue_core.project.reload_link import PROVIDERS_VARIABLE
from retinue_core.service.system_health import (
    Address,
    SystemHealth,
    service_is_ready,
    service_of,
    worker_name,
)
from retinue_proto import limits
from retinue_proto.catalog import OWNER

BROKER = "nats"
WORKER = "worker"
SERVICES = ("compiler", "scheduler", "approvals", "projection")
# The workers' last results need the scheduler, and every service needs the broker to give up its leases.
STOP_ORDER = ((WORKER, CONSOLE), SERVICES, (BROKER,))
_METRICS_REMEDY = "Check RETINUE_METRICS_HOST."


@contextmanager
def prepare_system(
    settings: Settings,
    project: Project,
    *,
    port: int = 0,
    http_port: int = 0,
    console: bool = False,
    workers: int = 1,
    files: ProjectFiles | None = None,
) -> Iterator["Supervisor"]:
    """Take all that a system needs, and start nothing. It blocks, so it comes before the event loop.

    With `files`, the workers report to it, and a reload can replace them.
    """
    with ExitStack() as claims:
        claims.enter_context(claim_data(DataDirectory(settings.data_dir)))
        yield Supervisor(settings, project, port, http_port, console, workers, files, claims)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        project: Project,
        port: int,
        http_port: int,
        console: bool,
        workers: int,
        files: ProjectFiles | None,
        claims: ExitStack,
    ) -> None:
        address = partial(_claim_address, claims)
        self.project = project  # As it was last deployed.
        self._files = files
        self._claims = claims
        self._data = DataDirectory(settings.data_dir.resolve())
        self._settings = replace(
            settings,
            data=str(self._data.path),
            project=str(Path(settings.project).resolve()),
            instance=settings.instance or _instance_of(self._data),
        )
        self._data_option = data_option(settings)
        self.workers = [worker_name(number) for number in range(1, workers + 1)]
        self._logs: dict[str, ProcessLog] = {}
        self._children: dict[str, ChildProcess] = {}  # The current one of each name.
        self._keepers: dict[ChildProcess, asyncio.Task[None]] = {}
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()
        self._is_published = False
        self.log_folder = self._data.path / "logs"
        self.log_folder.mkdir(mode=0o700, exist_ok=True)

        self._broker = None if settings.nats_url else address(HOST, port, "Choose another with --port.")
        self._http = address(settings.console_host if console else HOST, http_port, "Choose another with --http-port.")
        services = (*SERVICES, *self.workers, *([CONSOLE] if console else []))
        self._health = SystemHealth(
            settings.namespace,
            {name: address(settings.metrics_host, 0, _METRICS_REMEDY) for name in services},
        )
        if self._broker:
            self._add_broker(self._broker)
        for name, at in self._health.services.items():
            if files and name in self.workers:
                self._children[name] = worker = self.linked_worker(name)
                worker.load()
                worker.put_to_work()
            else:
                env, probe = self._environment(name, at), partial(service_is_ready, at)
                self._children[name] = ChildProcess(
                    name, _serve(name), self._log(name), self._publish, env, None, probe
                )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Runtime]:
        """Enters once all is ready. If a process fails for good, the block is cancelled and the reason raised."""
        try:
            async with AsyncExitStack() as servers, asyncio.TaskGroup() as tasks:
                if CONSOLE not in self._children:
                    await servers.enter_async_context(serving_health(self._health, self._http))
                for name in self.workers if self._files else ():
                    host, port = self._settings.metrics_host, self._health.services[name].port
                    servers.callback((await relay_health(host, port, partial(self._own_address, name))).close)
                alarm = tasks.create_task(self._raise_first_failure())
                await self._start()
                yield self._runtime()
                alarm.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            await self._stop()

    def launch(self, *children: ChildProcess) -> None:
        """A keeper is outside the task group, so that when one fails the others still stop in order."""
        for child in children:
            self._keepers[child] = asyncio.create_task(child.keep_running())
            self._keepers[child].add_done_callback(partial(self._note_end, child))

    def kill(self, child: ChildProcess) -> None:
        if keeper := self._keepers.get(child):
            keeper.cancel()

    def linked_script(self, name: str, command: Sequence[str | Path]) -> LinkedProcess:
        assert self._files
        env = {**os.environ, "PYTHONUNBUFFERED": "1"}
        return LinkedProcess(name, command, self._log(name), self._publish, env, on_file_use=self._files.note)

    def linked_worker(self, name: str) -> LinkedProcess:
        worker = self.linked_script(name, _serve(name))
        worker.address = _claim_address(worker.claims, self._settings.metrics_host, 0, _METRICS_REMEDY)
        providers = " ".join({model.provider for model in self.project.catalog.models.values()})
        worker.env = self._environment(name, worker.address) | {PROVIDERS_VARIABLE: providers}
        worker.probe = partial(service_is_ready, worker.address)
        return worker

    async def replace_workers(self, successors: Sequence[LinkedProcess]) -> None:
        """They have been launched, and have loaded. Old code and new never take work at the same time."""
        await asyncio.gather(*(self._linked(worker.name).retire() for worker in successors))
        for worker in successors:
            self._children[worker.name] = worker
            worker.has_been_ready = True  # So that no failure to start ends the system.
            worker.put_to_work()
            if worker not in self._keepers:  # It died as it waited.
                self.launch(worker)
        self._publish()

    def _linked(self, name: str) -> LinkedProcess:
        worker = self._children[name]
        assert isinstance(worker, LinkedProcess)
        return worker

    def _own_address(self, name: str) -> Address:
        address = self._linked(name).address
        assert address
        return address

    def _note_end(self, child: ChildProcess, keeper: asyncio.Task[None]) -> None:
        del self._keepers[child]
        child.claims.close()
        if not keeper.cancelled() and (error := keeper.exception()):
            self._failures.put_nowait(error)

    async def _raise_first_failure(self) -> None:
        raise await self._failures.get()

    async def _start(self) -> None:
        if broker := self._children.get(BROKER):
            self.launch(broker)
            await self.until_ready(broker)
        self.launch(*(self._children[name] for name in self._health.services if name != "compiler"))
        await self.deploy(self.project)
        # Requests that were queued while the system was down must meet the new definitions.
        self.launch(self._children["compiler"])
        for child in self._children.values():
            await self.until_ready(child)
        self._is_published = True
        self._publish()

    async def _stop(self) -> None:
        self._is_published = False
        self._data.runtime_file.unlink(missing_ok=True)
        try:
            for services in STOP_ORDER:
                if started := [child for child in self._keepers if service_of(child.name) in services]:
                    for child in started:
                        child.stop()
                    await asyncio.wait([self._keepers[child] for child in started])
        finally:
            for keeper in self._keepers.values():
                keeper.cancel()  # Kills whatever an interrupted stop left running.
            await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    async def deploy(self, project: Project) -> None:
        """A reload leaves what `deploy --add` has added since the start."""
        own = None if project is self.project else self.project.catalog
        async with open_stores(self._settings) as stores:
            _, changes = await deploy(stores, project.catalog, project.sources, lambda x: say(f"Warning: {x}"), own)
            if changes.removed:
                say(one_line(f"No longer deployed: {listed(changes.removed)}."))
            self.project = project
            token = read_secret(self._data.owner_token_file)
            if not token or await token_holder(stores, token) != OWNER:
                write_atomically(self._data.owner_token_file, (await issue_token(stores, OWNER)).encode())

    async def until_ready(self, child: ChildProcess) -> None:
        # There is no deadline: a long log takes long to replay.
        notice = f"Still waiting for {child.name}. Its log is {child.log.path}"
        timer = asyncio.get_running_loop().call_later(limits.SLOW_START, say, notice)
        try:
            await child.ready.wait()
        finally:
            timer.cancel()

    def _log(self, name: str) -> ProcessLog:
        if name not in self._logs:
            self._logs[name] = ProcessLog(name, self.log_folder / f"{name}.log", self._data_option)
            self._claims.callback(self._logs[name].close)
        return self._logs[name].for_another_process()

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
        probe = partial(broker_answers, address, _instance_of(self._data))
        self._children[BROKER] = ChildProcess(
            BROKER, [binary.path, "--config", config], self._log(BROKER), self._publish, None, config.parent, probe
        )

    def _environment(self, name: str, health: Address) -> dict[str, str]:
        settings = console_settings(self._settings, bool(self._broker)) if name == CONSOLE else self._settings
        console = self._http if CONSOLE in self._health.services else None
        return environment(name, replace(settings, metrics_port=health.port), console, self._health.services)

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


def data_option(settings: Settings) -> list[str]:
    """The `--data` option that a command needs to reach this system, if any."""
    return [] if settings.data == Settings().data else ["--data", settings.data]


def _serve(name: str) -> list[str]:
    # -P keeps the working directory, which is the user's, from shadowing our imports.
    return [sys.executable, "-P", "-m", serve.__name__, service_of(name)]


def _claim_address(claims: ExitStack, host: str, wanted: int, remedy: str) -> Address:
    return Address(HOST if host == "0.0.0.0" else host, claims.enter_context(claim_port(host, wanted, remedy)))


def _instance_of(data: DataDirectory) -> str:
    """Derived, not stored, so that a copy of a data directory does not pass for the original."""
    return "up-" + hashlib.sha256(socket.gethostname().encode() + b"\0" + bytes(data.path)).hexdigest()[:16]
