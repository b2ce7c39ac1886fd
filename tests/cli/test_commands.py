import json
import shutil
import signal
import subprocess
import sys

import pytest

from retinue_proto import limits
from support.system import BreakableSystem
from support.waiting import open_requests

STEERING = "[bold]a[/bold] \x1b[2J \x9b1m \u202e"


def reported(done, exit_code=0):
    assert done.returncode == exit_code, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def read_until(stream, text):
    said = ""
    while text not in said:
        said += (line := stream.readline())
        assert line, said
    return said


@pytest.fixture
async def client(system):
    async with system.client() as connected:
        yield connected


def test_help_imports_nothing_heavy():
    code = "import sys, retinue_cli.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"nats", "pydantic", "rich", "retinue", "asyncio"} & set(modules)


@pytest.mark.parametrize(
    ("args", "exit_code", "code"),
    [
        (["graph"], 2, "usage"),
        (["run", "greet", "--input", "{broken"], 2, "usage"),
        (["delegate", "echo", "hi", "--evidence", "policy"], 2, "usage"),
        (["decide", "x-1", "maybe"], 2, "usage"),
        (["inbox"], 1, "unavailable"),
        (["delegate", "echo", "hi", "--detach"], 1, "unavailable"),
        (["compile", "absent.yaml"], 1, "invalid"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_json_with_a_code(run, args, exit_code, code):
    assert reported(run(*args, "--json"), exit_code)["error"]["code"] == code


@pytest.mark.slow
def test_lint_and_compile_need_no_system(run, project, tmp_path):
    assert reported(run("lint", project, "--json"))["missions"] == ["greet"]
    assert reported(run("compile", project / "missions/greet.yaml", "--json"))["order"] == ["hello"]
    assert "1. hello (agent, deliver)" in run("compile", project / "missions/greet.yaml").stdout
    (tmp_path / "retinue.yaml").write_text("peple: {}\n")
    [mistake] = reported(run("lint", "--json"), 1)["mistakes"]
    assert (mistake["file"], mistake["line"]) == ("retinue.yaml", 1)


def test_a_json_object_on_standard_input_is_a_whole_brief(system):
    result = reported(system.command("delegate", "mirror", "-", "--json", input='{"task": "Go", "constraints": "a"}'))
    assert (result["result"]["brief"]["task"], result["result"]["brief"]["constraints"]) == ("Go", ["a"])


@pytest.mark.slow
def test_delegate_carries_every_field_of_a_brief_and_a_stored_source(system):
    assert reported(system.command("source", "put", "a@b", "r2", "-", "--allow", "mirror", "--json", input="Новое"))
    options = ["--constraint", "a", "--constraint", "b", "--deliverable", "d", "--stop-condition", "s"]
    options += ["--evidence", "policy@r1", "--evidence", "a@b@r2", "--session", "whole-brief", "--json"]
    result = reported(system.command("delegate", "mirror", "-", *options, input="two\nlines"))
    assert result["session"] == "whole-brief"
    assert result["result"] == {
        "brief": {
            "task": "two\nlines",
            "constraints": ["a", "b"],
            "evidence": [{"source_id": "policy", "revision": "r1"}, {"source_id": "a@b", "revision": "r2"}],
            "deliverable": "d",
            "stop_conditions": ["s"],
        },
        "evidence": ["Be kind.", "Новое"],
    }
    hidden = system.command("delegate", "echo", "hi", "--evidence", "a@b@r2", "--json")
    assert reported(hidden, 1)["error"]["code"] == "missing"


def test_run_prints_the_result_on_stdout_and_progress_on_stderr(system):
    done = system.command("run", "greet", "--input", '{"who": "世界"}')
    assert (done.returncode, done.stdout) == (0, "Hello, 世界\n")
    assert "agent echo: completed" in done.stderr
    assert reported(system.command("run", "greet", "--json"), 1)["error"]["code"] == "invalid"


def test_users_text_cannot_steer_the_terminal(system):
    echoed, failed = system.command("delegate", "echo", STEERING), system.command("delegate", "failing", STEERING)
    assert echoed.stdout == "[bold]a[/bold] \\u001b[2J \\u009b1m \\u202e\n"
    assert failed.returncode == 1
    assert "[bold]a[/bold] \\u001b[2J" in failed.stderr
    assert not set("\x1b\x9b\u202e") & set(failed.stderr)


def test_thousands_of_tasks_make_a_bounded_number_of_lines(system):
    done = system.command("delegate", "crowd", 2000)
    assert done.stdout == "2000\n"
    assert "2,001 tasks: 2,001 ended" in done.stderr
    assert f"[{limits.TRACED_TASKS + 1}]" not in done.stderr


@pytest.mark.slow
async def test_a_follower_says_how_to_decide_and_that_command_works(launch, system, run):
    follower = launch("delegate", "refunder", 500, "--session", "edited", "--data", system.data)
    said = read_until(follower.stderr, "$ retinue reject")
    assert 'refund {"amount": 500}' in said
    assert f"$ retinue approve edited-3 --data {system.data}\n" in said
    assert 'refund {"amount": 500}' in system.command("inbox").stdout
    bad_edit = system.command("approve", "edited-3", "--edit", '{"amount": "x"}', "--json")
    assert reported(bad_edit, 1)["error"]["code"] == "invalid"

    as_support = {"RETINUE_TOKEN": system.token("support"), "RETINUE_NATS_URL": system.runtime.nats_url}
    assert reported(run("approve", "edited-3", "--edit", '{"amount": 50}', "--json", env=as_support))["by"] == "support"
    assert follower.communicate()[0] == "50\n"
    assert reported(system.command("reject", "edited-3", "--json"), 1)["error"]["code"] == "already_decided"


async def test_answer_and_reject(system, client):
    asked, refund = await client.delegate("asker", "Which region?"), await client.delegate("refunder", "5")
    [question], [approval] = await open_requests(client, asked), await open_requests(client, refund)
    listed = reported(system.command("inbox", "--session", asked, "--json"))["requests"]
    assert [(request["id"], request["question"]) for request in listed] == [(question.id, "Which region?")]
    assert system.command("answer", question.id, "42").returncode == 0
    assert reported(system.command("reject", approval.id, "--note", "too much", "--json"))["note"] == "too much"
    assert (await client.result(asked)).result == "42"
    assert (await client.result(refund)).error.code == "rejected"


@pytest.mark.slow
def test_ctrl_c_leaves_the_session_for_graph_and_abort(launch, system):
    follower = launch("delegate", "sleeper", "zzz", "--session", "left", "--data", system.data)
    read_until(follower.stderr, "timer")
    follower.send_signal(signal.SIGINT)
    assert "The session goes on" in follower.communicate()[1]
    assert follower.returncode == 130

    assert "agent sleeper  waiting" in system.command("graph", "left").stdout
    watcher = launch("graph", "left", "--watch", "--json", "--data", system.data)
    first = json.loads(watcher.stdout.readline())
    assert first["value"] == reported(system.command("graph", "left", "--json"))["value"]
    assert system.command("abort", "left").returncode == 0
    assert json.loads(watcher.stdout.readlines()[-1])["value"] == {"tasks": {}}
    assert "It ended: aborted" in system.command("graph", "left", "--watch").stdout
    assert reported(system.command("graph", "never", "--json"), 1)["error"]["code"] == "unknown_session"


@pytest.mark.slow
async def test_deploy_and_deciding_an_unknown_outcome(project, tmp_path):
    with BreakableSystem(shutil.copytree(project, tmp_path / "project")) as system:
        session = reported(system.command("delegate", "caller", "crash", "--detach", "--json"))["session"]
        assert reported(system.command("token", "manager", "--json"), 1)["error"]["code"] == "invalid"
        settings = system.project / "retinue.yaml"
        settings.write_text(settings.read_text().replace("support", "manager"))
        assert reported(system.command("deploy", system.project, "--json"))["digest"]
        async with system.client(system.token("manager")) as client:
            [request] = await open_requests(client, session)
            assert f"$ retinue decide {request.id} done --answer JSON" in system.command("inbox").stdout
            assert system.command("decide", request.id, "done", "--answer", '{"paid": true}').returncode == 0
            assert (await client.result(session)).result == {"paid": True}


@pytest.mark.slow
def test_with_nothing_running_a_system_lasts_as_long_as_the_command(launch, run, project, tmp_path):
    first = launch("delegate", "asker", "Go on?", "--session", "paused", "--project", project)
    read_until(first.stderr, "$ retinue answer")
    first.send_signal(signal.SIGINT)
    assert "goes on when a system next runs there" in first.communicate()[1]
    assert not (tmp_path / ".retinue/runtime.json").exists()

    again = launch("delegate", "asker", "Go on?", "--session", "paused", "--project", project, "--json")
    read_until(again.stderr, "$ retinue answer")
    assert run("answer", "paused-2", "yes").returncode == 0
    assert json.loads(again.communicate()[0])["result"] == "yes"
