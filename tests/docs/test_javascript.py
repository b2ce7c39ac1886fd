"""examples/javascript, installed from its lock file and run against a real system."""

import json
import shutil
import subprocess
import threading

import pytest

from docs.manual import ROOT
from retinue.testing import ScriptedReply
from retinue_proto.limits import BROKER_PAYLOAD_BYTES

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/javascript"


@pytest.fixture(scope="module")
def node(request, tmp_path_factory):
    if not shutil.which("node"):
        pytest.skip("Node.js is not on PATH")
    folder = tmp_path_factory.mktemp("node") / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "ci", "--prefer-offline", "--no-audit", "--ignore-scripts"], cwd=folder, check=True)
    desk = request.getfixturevalue("desk")
    token = (desk.data / "owner.token").read_text().strip()
    env = desk.env | {"RETINUE_NATS_URL": desk.runtime.nats_url, "RETINUE_TOKEN": token}

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return lambda *args: subprocess.Popen(["node", *args], cwd=folder, env=env, encoding="utf-8", **pipes)


@pytest.fixture
def delegate(node):
    def delegate(agent, task, typed=""):
        process = node("delegate.js", agent, task)
        stdout, stderr = process.communicate(typed)
        assert stdout, stderr
        return process.returncode, json.loads(stdout), stderr.splitlines()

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


def test_a_thread_streams_withdraws_a_broken_reply_and_remembers(node, server, name):
    go_on = threading.Event()
    broken = ScriptedReply(pieces=["🙂 ", "Wro", go_on], fault="break")
    server.script = [broken, ScriptedReply(pieces=['{"in_stock": ', "true}"]), '{"in_stock": false}']
    process = node("chat.js", "storekeeper", name)
    print("One\nTwo", file=process.stdin, flush=True)
    assert process.stdout.read(5) == "🙂 Wro"
    go_on.set()
    assert process.communicate() == ('\n[withdrawn]\n{"in_stock": true}\n{"in_stock": false}\n', "")
    assert server.requests[-1].user_text == "One\n\nTwo"


def test_a_turn_with_no_live_text_ends_with_its_result_or_its_error(node, name):
    assert node("chat.js", "greeter", name).communicate("you\x1b\n") == ("Hello, you\ufffd!\n", "")
    assert node("chat.js", "nobody", f"{name}-2").communicate("you\n")[1].startswith("unknown_agent: ")


def test_the_lock_file_names_no_registry():
    assert "://" not in (EXAMPLE / "package-lock.json").read_text()
