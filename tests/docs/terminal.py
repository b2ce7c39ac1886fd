"""A reader's shell, in which the manual's commands run as they are written."""

import os
import subprocess
import sys
import time
from pathlib import Path

from retinue_core.config.local import DataDirectory

PATIENCE = 60
# The one departure from the text: tests run side by side, so they cannot have the default ports.
FREE_PORTS = "--port 0 --http-port 0 --no-console"


class Terminal:
    def __init__(self, folder, **env):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("RETINUE_", "PYTEST_"))}
        self.env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **env}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            process.terminate()
            process.communicate(timeout=PATIENCE)

    def add(self, file, text):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as opened:
            opened.write(text)

    def start(self, command):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        # With one command, bash replaces itself, so a signal reaches the command.
        process = subprocess.Popen(
            ["bash", "-c", command], cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, **output
        )
        self._started.append(process)
        return process

    def run(self, command):
        """Gives the exit code and the output."""
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return 0, ""
        if command.startswith("retinue up"):
            return self._up(command)
        process = self.start(command)
        output, _ = process.communicate(timeout=PATIENCE)
        self._started.remove(process)
        return process.returncode, output

    @property
    def data(self):
        return self.folder / ".retinue"

    @property
    def runtime(self):
        return DataDirectory(self.data).runtime()

    def _up(self, command):
        process = self.start(command.replace("retinue up", f"retinue up {FREE_PORTS}"))
        while self.runtime is None:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        return 0, ""
