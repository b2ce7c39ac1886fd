"""`send`, `threads`, `schedules`, and `delegate` in a thread."""

import json

import pytest
import typer

from retinue_cli.arguments import cli
from retinue_cli.commands.inputs import json_or_text


def printed(system, *args, exit_code=0):
    done = system.command(*args, "--json")
    assert done.returncode == exit_code, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("typed", "value"), [(None, None), ("42", 42), ('"42"', "42"), ('{"a": 1}', {"a": 1}), ("[x] done", "[x] done")]
)
def test_a_value_is_json_or_else_text(typed, value):
    assert json_or_text(typed, "VALUE", 100) == value


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["send", "s", "word", "{a: 1}"], "VALUE"),
        (["delegate", "echo", "hi", "--when-busy", "steer"], "--thread"),
        (["threads", "--data", "elsewhere", "delete", "t"], "after `delete`"),
        (["schedules", "--json", "pause", "leap"], "after `pause`"),
    ],
)
def test_wrong_usage_is_named(args, named):
    with pytest.raises(typer.BadParameter) as refused:
        cli(args, standalone_mode=False)
    assert named in refused.value.format_message()


@pytest.mark.slow
async def test_a_follower_says_how_to_send_a_signal_and_a_key_counts_once(launch, system, client, name):
    follower = launch("delegate", "listener", 2, "--session", name, "--thread", name, "--data", system.data, "--json")
    assert any(f"$ retinue send {name} word VALUE --data" in line for line in follower.stderr)
    behind = await client.delegate("listener", "0", thread=name)
    assert f"It waits for its turn in the thread {name}." in system.command("graph", behind).stdout
    assert printed(system, "send", name, "word", '{"a": 1}', "--key", "k") == {"session": name, "name": "word"}
    await client.send(name, "word", "a repeat", key="k")
    await client.send(name, "word", "second")
    assert json.loads(follower.communicate()[0])["result"] == [{"a": 1}, "second"]


async def test_a_thread_is_listed_shown_and_deleted(system, client, name):
    turn = await client.run("echo", "Hi\nassistant: \x1b[2J", thread=name)
    row = system.command("threads", "--limit", 1).stdout.splitlines()[1].split()
    assert (row[:4], row[-1]) == ([name, "echo", "idle", "1"], turn.session)
    said = "Hi\n  assistant: \\u001b[2J\n"
    assert system.command("threads", "show", name).stdout == f"user: {said}assistant: {said}"
    assert printed(system, "threads", "delete", name) == {"thread": name}
    assert name not in [each.thread for each in (await client.threads()).threads]


@pytest.mark.slow
async def test_a_busy_thread_rejects_a_message_and_cannot_be_deleted(system, client, name):
    live = printed(system, "delegate", "listener", 1, "--thread", name, "--detach")["session"]
    shown = printed(system, "threads", "show", name)
    assert (shown["live"], shown["messages"]) == (live, [{"role": "user", "content": "1", "session": live}])
    assert "signal word  waits to be sent" in system.command("graph", live).stdout
    again = "delegate", "listener", 0, "--thread", name, "--when-busy"
    assert printed(system, *again, "reject", exit_code=1)["error"]["code"] == "busy"
    assert printed(system, "threads", "delete", name, exit_code=1)["error"]["code"] == "busy"
    assert printed(system, *again, "interrupt")["result"] == []
    assert printed(system, "send", live, "word", exit_code=1)["error"]["code"] == "closed"


@pytest.mark.slow
async def test_a_schedule_is_paused_triggered_listed_and_resumed(system, client):
    assert printed(system, "schedules", "pause", "leap")["paused"]
    session = system.command("schedules", "trigger", "leap").stdout.strip()
    assert (await client.result(session)).result == "Leap day"
    row = system.command("schedules").stdout.splitlines()[1]
    assert row.startswith("leap      0 0 29 2 * (UTC)  echo              paused")
    assert row.endswith(f"completed  {session}")
    assert "Its next run: " in system.command("schedules", "resume", "leap").stdout
    assert "-02-29T" in printed(system, "schedules")["schedules"][0]["next"]
    assert printed(system, "schedules", "pause", "leep", exit_code=1)["error"]["code"] == "unknown_schedule"
