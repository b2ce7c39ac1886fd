"""A nats-server of a test's own, on loopback."""

import os
import subprocess
import sys
import time

from support.ports import reserve_port

RETINUE = [sys.executable, "-m", "retinue_cli"]
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RETINUE_")}


def wait_until(condition, describe):
    give_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_at, describe()
        time.sleep(0.02)


class Broker:
    def __init__(self, binary, folder, config, env=None):
        folder.mkdir(exist_ok=True)
        self.binary, self.folder, self.config, self.env = binary, folder, config, env or {}
        self.port = reserve_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.options = []

    def start(self):
        config, log = self.folder / "nats.conf", self.folder / "log"
        config.write_text(self.config if self.binary.can_fsync else self.config.replace("sync_interval: always", ""))
        command = [self.binary.path, "--config", config, "--addr", "127.0.0.1", "--port", str(self.port), *self.options]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=output)
        wait_until(lambda: "Server is ready" in log.read_text() or self.process.poll() is not None, log.read_text)
        assert self.process.poll() is None, log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()
