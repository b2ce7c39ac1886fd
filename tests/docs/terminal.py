"""A reader's shell, in which the manual's commands run as they are written."""

import doctest
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from retinue_core.config.local import DataDirectory

PATIENCE = 60
# The one departure from the text: tests run side by side, so they cannot have the default ports.
FREE_PORTS = "--port 0 --http-port 0"
CONSOLE = "http://127.0.0.1:8422"
WEB_SERVER = "http://127.0.0.1:8000"
# These change nothing. A reader who is quicker than the system runs them again.
LOOKS = re.compile(r"(\w+=\S+ )?(retinue (why|inbox|graph|receipt|logs)|cat|tail)\b")
TYPED = re.compile(r"^(\$|\(Pdb\)) (.*)\n((?:(?!\$ |\(Pdb\) ).*\n)*)", re.MULTILINE)


class Terminal:
    def __init__(self, folder, console=False, **env):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("RETINUE_", "PYTEST_"))}
        self.env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **env}
        self._up_options = FREE_PORTS if console else f"{FREE_PORTS} --no-console"
        self._addresses = {}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_all()

    def follow(self, blocks):
        """Does what the blocks tell the reader to do, and checks the output that they show."""
        for block in blocks:
            if block.language == "diff":
                self._patch(block.file, block.code)
            elif block.file:
                self.add(block.file, block.code)
            elif block.language == "console":
                for prompt, typed, shown in TYPED.findall(block.code):
                    (self._type if prompt == "$" else self._debug)(typed, shown)

    def add(self, file, text):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as opened:
            opened.write(text)

    def start(self, command):
        for written, actual in self._addresses.items():
            command = command.replace(written, actual)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # With one command, bash replaces itself, so a signal reaches the command.
        process = subprocess.Popen(["bash", "-c", command], cwd=self.folder, env=self.env, encoding="utf-8", **pipes)
        self._started.append(process)
        return process

    def run(self, command):
        """Gives the exit code and the output. A server is left running, as in a terminal of its own."""
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
        elif exported := re.match(r"export (\w+)=", command):
            self.env[exported[1]] = self._finish(f"{command}; printenv {exported[1]}")[1].rstrip("\n")
        elif command.startswith("retinue up"):
            self._up(command)
        elif command.startswith("retinue serve"):
            self.start(command)
        elif " uvicorn " in command:
            started = self._read_until(self.start(command.replace("--port 8000", "--port 0")), "Press CTRL+C")
            self._addresses[WEB_SERVER] = re.search(r"running on (\S+)", started)[1]
        else:
            return self._finish(command)
        return 0, ""

    @property
    def data(self):
        return self.folder / ".retinue"

    @property
    def runtime(self):
        return DataDirectory(self.data).runtime()

    def _type(self, command, shown):
        give_up_at = time.monotonic() + PATIENCE
        while True:
            code, output = self.run(command)
            is_as_shown = not shown or _matches(shown, output)
            if is_as_shown and code == (1 if shown.startswith("Error") else 0):
                return
            assert LOOKS.match(command) and time.monotonic() < give_up_at, f"$ {command}\n{output}[{code}]"
            time.sleep(2)

    def _debug(self, command, shown):
        worker = self._started[-1]
        self._read_until(worker, "(Pdb) ")
        print(command, file=worker.stdin, flush=True)
        for line in shown.splitlines(keepends=True):
            assert worker.stdout.readline() == line

    def _patch(self, file, diff):
        before, after = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != skip) for skip in "+-")
        text = (self.folder / file).read_text()
        assert text.count(before) == 1, before
        (self.folder / file).write_text(text.replace(before, after))

    def _finish(self, command):
        process = self.start(command)
        output, _ = process.communicate(timeout=PATIENCE)
        self._started.remove(process)
        return process.returncode, output

    def _up(self, command):
        self._stop_all()  # A page that starts a second system tells the reader to stop the first.
        process = self.start(command.replace("retinue up", f"retinue up {self._up_options}"))
        while self.runtime is None:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        self._addresses[CONSOLE] = self.runtime.http_url

    def _stop_all(self):
        while self._started:
            process = self._started.pop()
            process.terminate()
            process.communicate(timeout=PATIENCE)

    @staticmethod
    def _read_until(process, end):
        text = ""
        while not text.endswith(end):
            character = process.stdout.read(1)
            assert character, f"It ended before {end!r}:\n{text}"
            text += character
        return text


def _matches(shown, output):
    # What curl prints need not end with a line break.
    return doctest.OutputChecker().check_output(shown, output.removesuffix("\n") + "\n", doctest.ELLIPSIS)
