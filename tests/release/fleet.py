"""A broker, and services that are started and stopped one by one, from today's source or from a release's."""

import compileall
import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from retinue_cli.broker.config import broker_config
from retinue_cli.broker.search import find_broker
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.config.settings import Settings
from support.waiting import until

ROOT = Path(__file__).parents[2]
FORMAT_1_COMMIT = "d1ba5de"
PACKAGES = ("proto", "shared", "services")
PASSWORD = "only-for-this-test"


def released_source(folder):
    """The release that stored format 1. It runs on today's libraries."""
    try:
        archive = subprocess.check_output(["git", "archive", FORMAT_1_COMMIT, *PACKAGES], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"The released commit {FORMAT_1_COMMIT} is not in this clone.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)  # Or each process that starts would compile it again.
    return folder


@contextlib.asynccontextmanager
async def broker(folder):
    """Its address. It has the accounts of `retinue up`, and keeps its store in `folder`."""
    folder.mkdir(exist_ok=True)
    config = broker_config(name="test", port=-1, namespace="retinue", password=PASSWORD, fsync=False, store_bytes=2**34)
    (folder / "nats.conf").write_bytes(config)
    command = [find_broker().path, "--config", "nats.conf", "--ports_file_dir", ".", "--log", "nats.log"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            ports = await until(lambda: "".join(file.read_text() for file in folder.glob(f"*_{process.pid}.ports")))
            yield json.loads(ports)["nats"][0]
        finally:
            process.kill()


@contextlib.asynccontextmanager
async def stores_on(url):
    bus = await Bus.connect(Settings(nats_url=url, nats_user="service", nats_password=PASSWORD), "test")
    try:
        yield await Stores.open(bus, 2)
    finally:
        await bus.close()


class Process(subprocess.Popen):
    def __init__(self, command, env, log):
        self._log = log
        with log.open("wb") as output:
            super().__init__(command, env=env, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def has_ended(self):
        return self.poll() is not None

    async def started(self):
        await until(lambda: '"started"' in self.output or self.has_ended)
        assert not self.has_ended, self.output

    async def ended(self):
        await until(lambda: self.has_ended)
        return self.returncode

    async def stop(self):
        self.terminate()
        assert await self.ended() == 0, self.output


class Fleet(contextlib.ExitStack):
    """Whatever still runs is killed at the end."""

    def __init__(self, url, folder, project):
        super().__init__()
        self.url, self.folder = url, folder
        self._count = 0
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RETINUE_")} | {
            "RETINUE_NATS_URL": url,
            "RETINUE_NATS_USER": "service",
            "RETINUE_NATS_PASSWORD": PASSWORD,
            "RETINUE_DATA": str(folder),
            "RETINUE_PROJECT": str(project),
            "RETINUE_PARTITIONS": "2",
            "RETINUE_CONSOLE_PORT": "0",
        }

    def python(self, source, *args):
        self._count += 1
        env = self.env | {"PYTHONPATH": os.pathsep.join(str(source / package) for package in PACKAGES)}
        process = self.enter_context(Process([sys.executable, *args], env, self.folder / f"{self._count}.log"))
        self.callback(process.kill)
        return process

    def launch(self, source, service):
        return self.python(source, "-m", "retinue_cli.commands.serve", service)

    async def serve(self, source, *services):
        processes = {service: self.launch(source, service) for service in services}
        for process in processes.values():
            await process.started()
        return processes

    async def command(self, source, *args):
        """What `retinue ARGS` prints."""
        process = self.python(source, "-m", "retinue_cli", *args)
        assert await process.ended() == 0, process.output
        return process.output
