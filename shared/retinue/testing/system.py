"""A whole local system for the length of a test."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from retinue.blocking import BlockingClient
from retinue.client import Client
from retinue_core.local import DataDirectory, Runtime
from retinue_core.settings import variable
from retinue_proto.base import RetinueError

START_SECONDS = 120.0  # The first start on a machine may fetch nats-server.
STOP_SECONDS = 30.0


class System:
    """Runs `retinue up` for a project, on free ports and its own broker. Use it as `with System(path) as system`.

    `data` is a temporary directory unless one is given. `env` is added to every process's environment.
    """

    def __init__(
        self,
        project: str | os.PathLike[str],
        *,
        data: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="retinue-", ignore_cleanup_errors=True)
        self._output = Path(self._scratch.name) / "up.log"
        self._process: subprocess.Popen[bytes] | None = None
        self.project = Path(project)
        self.data = Path(self._scratch.name) / "data" if data is None else Path(data)
        # A test must never run against the broker that the developer's shell points at.
        outside = {variable(field) for field in ("nats_url", "nats_user", "nats_password", "token")}
        self.env = {name: value for name, value in os.environ.items() if name not in outside} | dict(env or {})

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
        """Start, or start again on the same data. The project is deployed as it is now."""
        directory = DataDirectory(self.data)
        options = [f"--data={self.data}", "--port=0", "--http-port=0"]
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

    def stop(self) -> None:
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
        """What runtime.json holds now: `nats_url`, `http_url`, `pids` and `metrics`."""
        runtime = DataDirectory(self.data).runtime()
        if runtime is None:
            raise RetinueError("unavailable", f"The system is not running:\n{self.output}")
        return runtime

    @property
    def output(self) -> str:
        """What `retinue up` has printed, which includes the services' warnings and errors."""
        return self._output.read_text(errors="replace")

    def client(self, token: str | None = None) -> Client:
        """It acts as `owner`, unless it is given a token."""
        return Client(data=self.data, token=token)

    def blocking_client(self, token: str | None = None) -> BlockingClient:
        return BlockingClient(data=self.data, token=token)
