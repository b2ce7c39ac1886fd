import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cli.terminal import Terminal
from support.system import BreakableSystem


@pytest.fixture(scope="session")
def project():
    return Path(__file__).parent / "project"


@pytest.fixture(scope="session")
def system(project, shared_server):
    with BreakableSystem(project, model_server=shared_server) as running:
        yield running


@pytest.fixture
def launch(tmp_path):
    """Starts `retinue ARGS` in an empty folder, aimed at no system but those that the test names."""
    outside = {name: value for name, value in os.environ.items() if not name.startswith("RETINUE_")}
    with contextlib.ExitStack() as processes:

        def start(*args, env=None, **options):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            command = [sys.executable, "-m", "retinue_cli", *map(str, args)]
            process = subprocess.Popen(command, cwd=tmp_path, env=outside | (env or {}), text=True, **pipes | options)
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        yield start


@pytest.fixture
def run(launch):
    def to_its_end(*args, **options):
        process = launch(*args, **options)
        stdout, stderr = process.communicate(timeout=90)
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    return to_its_end


@pytest.fixture
def on_a_terminal(launch, system):
    with contextlib.ExitStack() as terminals:

        def start(*args, **options):
            command = functools.partial(launch, *args, "--data", system.data, env={"TERM": "xterm"})
            return terminals.enter_context(contextlib.closing(Terminal(command, **options)))

        yield start
