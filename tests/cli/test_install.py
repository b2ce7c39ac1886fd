"""The wheel, as a user gets it. It needs a package index."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_installed_wheel_runs_the_demo_and_a_new_project(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(tmp_path / "venv", with_pip=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RETINUE_", "PYTHON", "OPENAI_"))}
    env["PATH"] = f"{tmp_path / 'venv/bin'}{os.pathsep}{env['PATH']}"

    def printed(*command, cwd=tmp_path):
        return subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout

    printed("pip", "install", "--constraint", ROOT / "constraints.txt", *tmp_path.glob("*.whl"))
    audit = json.loads(printed("retinue", "demo", "--yes", "--report", "out.md", "--json"))["result"]
    assert [each["licence"] for each in audit["findings"] if each["name"] == "retinue"] == ["Apache-2.0"]

    _, greet, *gated = json.loads(printed("retinue", "init", "new", "--json"))["next"]
    project = tmp_path / "new"
    up = ["retinue", "up", "--port", "0", "--http-port", "0", "--json"]
    with subprocess.Popen(up, cwd=project, env=env, stdout=subprocess.PIPE) as system:
        try:
            assert "console" in json.loads(system.stdout.readline())["pids"]
            assert printed("sh", "-c", greet, cwd=project).startswith("Hello, world!")
            for command in gated:
                with subprocess.Popen(command, shell=True, cwd=project, env=env, stderr=subprocess.PIPE) as follower:
                    approve = next(line for line in follower.stderr if b"$ retinue approve" in line)
                    printed(*approve.split()[1:], cwd=project)
                    follower.communicate()
                assert follower.returncode == 0
        finally:
            system.terminate()
    first, second = (project / "announcements.txt").read_text().splitlines()
    assert (first, second.partition("!")[0]) == ("We are live", "Hello, world")
