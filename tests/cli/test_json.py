"""What `--json` prints, for programs that drive the command line."""

import json

import pytest

from support.plain import connect
from support.waiting import closed, open_requests


def printed(system, *args, exit_code=0):
    done = system.command(*args, "--json")
    assert done.returncode == exit_code, done.stderr
    return json.loads(done.stdout)


async def replied(system, verb, session):
    """On a new connection, since the broker may have dropped one while a command blocked this loop."""
    async with connect(system.runtime.nats_url) as plain:
        return await plain.api(verb, session=session)


@pytest.mark.slow
async def test_a_session_is_explained_aborted_retried_and_answered(system, client, name):
    await client.delegate("asker", "Which?", session=name)
    [request] = await open_requests(client, name)
    assert printed(system, "why", name)["tasks"][0]["request"] == request.id
    assert printed(system, "abort", name).keys() == {"session", "status", "result", "error", "usage"}
    await closed(client, name)
    again = printed(system, "retry", name)["session"]
    [request] = await open_requests(client, again)
    assert printed(system, "answer", request.id, "This")["answer"] == "This"
    await closed(client, again)
    assert printed(system, "receipt", again) == await replied(system, "session.receipt", again)


async def test_a_run_prints_what_the_result_subject_carries_and_a_failed_one_exits_with_1(system):
    ran = printed(system, "run", "greet", "--input", '{"who": "Ann"}')
    failed = printed(system, "delegate", "failing", "No", exit_code=1)
    assert (ran["result"], failed["status"]) == ("Hello, Ann", "failed")
    assert [await replied(system, "session.get", each["session"]) for each in (ran, failed)] == [ran, failed]


def test_three_commands_need_the_services_credentials(run, system, project):
    for args in ("deploy", project), ("prune",), ("token", "support"):
        done = run(*args, "--json", env={"RETINUE_NATS_URL": system.runtime.nats_url})
        assert (done.returncode, "the services' credentials" in json.loads(done.stdout)["error"]["message"]) == (
            1,
            True,
        )


@pytest.mark.slow
def test_up_prints_what_it_writes_to_runtime_json(launch, project, tmp_path):
    process = launch("up", project, "--port", 0, "--http-port", 0, "--json")
    runtime = json.loads(process.stdout.readline())
    assert runtime == json.loads((tmp_path / ".retinue" / "runtime.json").read_text())
    assert runtime.keys() >= {"nats_url", "http_url", "pids", "metrics"}
    process.terminate()
    assert process.communicate(timeout=60)[0] == ""
