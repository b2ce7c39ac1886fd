"""examples/javascript, installed from its lock file and run against a real system."""

import json
import shutil
import subprocess

import pytest

from docs.manual import ROOT
from retinue_proto.limits import BROKER_PAYLOAD_BYTES

EXAMPLE = ROOT / "examples/javascript"


@pytest.fixture(scope="module")
def delegate(request, tmp_path_factory):
    if not shutil.which("node"):
        pytest.skip("Node.js is not on PATH")
    folder = tmp_path_factory.mktemp("node") / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "ci", "--prefer-offline", "--no-audit", "--ignore-scripts"], cwd=folder, check=True)
    desk = request.getfixturevalue("desk")
    token = (desk.data / "owner.token").read_text().strip()
    env = desk.env | {"RETINUE_NATS_URL": desk.runtime.nats_url, "RETINUE_TOKEN": token}

    def delegate(agent, task, typed=""):
        command = ["node", "delegate.js", agent, task]
        done = subprocess.run(command, cwd=folder, env=env, input=typed, capture_output=True, encoding="utf-8")
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout), done.stderr.splitlines()

    return delegate


def test_it_folds_frames_approves_and_prints_the_result(delegate):
    code, ended, shown = delegate("clerk", "A-7", typed="y\n")
    assert (code, ended["result"]) == (0, "Refunded 50 on A-7")
    asked = shown.index('Approve {"tool":"refund","args":{"order":"A-7","amount":50}}? [y/N]')
    graphs = [line.split(": ")[1] for line in shown[asked - 1 :] if line[0].isdigit()]
    assert graphs[0] == "#1 agent waiting, #2 tool waiting, #3 approval waiting"
    assert "#1 agent waiting, #2 tool running" in graphs
    assert graphs[-1] == "no live task"


def test_with_no_yes_it_rejects_and_prints_the_failure(delegate):
    code, ended, _ = delegate("clerk", "A-8")
    assert (code, ended["status"], ended["error"]["code"]) == (1, "failed", "rejected")


def test_it_joins_a_result_that_comes_in_parts(delegate):
    _, ended, _ = delegate("filler", str(BROKER_PAYLOAD_BYTES // 2))
    assert len(ended["result"].encode()) == BROKER_PAYLOAD_BYTES


def test_the_lock_file_names_no_registry():
    assert "://" not in (EXAMPLE / "package-lock.json").read_text()
