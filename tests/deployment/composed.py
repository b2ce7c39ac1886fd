"""Run the commands, variables, health checks and broker configuration of compose.yaml, with no container engine.

Only addresses and paths are changed: each port to a free one on loopback, and each volume to a folder.
The store and the backlog are small, so that a test can fill them.
"""

import contextlib
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from ruamel.yaml import YAML

from deployment.brokers import CLEAN_ENVIRONMENT, RETINUE, Broker, wait_until
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.config.settings import Settings
from support.ports import reserve_port
from support.system import Ledger

ROOT = Path(__file__).parents[2]
COMPOSE = YAML(typ="safe").load(ROOT / "compose.yaml")["services"]
SERVICES = [name for name, service in COMPOSE.items() if service.get("command", [""])[0] == "serve"]
PASSWORD = "0123e4-starts-like-a-number"
BACKLOG = 200
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Composed:
    def __init__(self, binary, project, folder):
        self.project, self.folder, self.ledger = project, folder, Ledger(folder)
        self.ports = {name: reserve_port() for name in SERVICES}
        self.console_port = reserve_port()
        self.processes = {}
        self.broker = Broker(binary, folder / "nats", (ROOT / "deploy" / "nats.conf").read_text())
        self.broker.env = self._declared("nats") | {
            "RETINUE_BROKER_STORE": f'"{self.broker.folder}"',
            "RETINUE_BROKER_STORE_SIZE": "32MB",
        }
        self.monitor_port = reserve_port()
        self.broker.options = [COMPOSE["nats"]["command"][-2], str(self.monitor_port)]
        self.url = self.broker.url
        self.settings = Settings(nats_url=self.url, nats_user="service", nats_password=PASSWORD)

    def __enter__(self):
        self.broker.start()
        try:
            done = self.command(*COMPOSE["deploy"]["command"])
            assert done.returncode == 0, done.stderr
            self.start(*SERVICES)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)
        self.broker.stop()

    def start(self, *names):
        for name in names:
            (self.folder / name).mkdir(exist_ok=True)
            with (self.folder / f"{name}.log").open("a") as log:
                command = [*RETINUE, *COMPOSE[name]["command"]]
                self.processes[name] = subprocess.Popen(command, env=self.environment(name), stderr=log)
        self.wait_until_ready()

    def wait_until_ready(self):
        for name in self.processes:
            wait_until(lambda name=name: self.is_ready(name), lambda name=name: self.log(name))

    def kill(self, *names):
        for name in names:
            self.processes[name].kill()
            self.processes.pop(name).wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def is_ready(self, name):
        with contextlib.suppress(OSError):
            return bool(get(self.ports[name], "/readyz"))

    def health_check(self, name, **env):
        _, _, *arguments = COMPOSE[name]["healthcheck"]["test"]
        return subprocess.run([sys.executable, "-S", *arguments], env=self.environment(name) | env, capture_output=True)

    def command(self, *args, **env):
        env = self.environment("deploy") | env
        return subprocess.run([*RETINUE, *args], env=env, capture_output=True, text=True, timeout=60)

    def environment(self, name):
        image = {"RETINUE_DATA": self.folder / name, "RETINUE_PROJECT": self.project, "LEDGER": self.folder}
        image |= {"RETINUE_METRICS_PORT": self.ports.get(name, 0), "PYTHONDONTWRITEBYTECODE": 1}
        moved = {
            "nats://nats:4222": self.url,
            "/broker": str(self.broker.folder),
            "0.0.0.0": "127.0.0.1",
            **{f"={each}:9100": f"=127.0.0.1:{port}" for each, port in self.ports.items()},
        }
        declared = self._declared(name)
        for old, new in moved.items():
            declared = {key: value.replace(old, new) for key, value in declared.items()}
        given = image | declared | {"RETINUE_CONSOLE_PORT": self.console_port, "RETINUE_MAX_BACKLOG": BACKLOG}
        return CLEAN_ENVIRONMENT | {key: str(value) for key, value in given.items()}

    @contextlib.asynccontextmanager
    async def stores(self):
        bus = await Bus.connect(self.settings, "test")
        try:
            yield await Stores.open(bus, 4)
        finally:
            await bus.close()

    def _declared(self, name):
        def fill(match):
            return PASSWORD if match[1] == "RETINUE_SERVICE_PASSWORD" else match[2]

        variables = COMPOSE[name]["environment"].items()
        return {key: re.sub(r"\$\{(\w+):[-?]([^}]*)\}", fill, value) for key, value in variables}


def get(port, path):
    return _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=5).read().decode()
