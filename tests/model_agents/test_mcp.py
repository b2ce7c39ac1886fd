"""Tools of a real MCP server, under the same effects and approvals as any other."""

import json

import psutil
import pytest

from support.scripts import calls, repeat_results, told
from support.waiting import open_requests


def kill_the_shop(system):
    for process in psutil.Process(system.runtime.pids["worker"]).children():
        if process.cmdline()[-1].endswith("mcp_server.py"):
            process.kill()


@pytest.mark.slow
async def test_a_job_goes_on_after_its_server_changes_and_a_lost_call_goes_to_a_person(system, client, server, name):
    turns = [
        calls(("repeat", {"text": "a", "times": 2}), ("repeat", {"times": "many"}), ("add", {"a": 1, "b": 2})),
        calls(("crash", {})),
        calls(("repeat", {"text": "b"})),
    ]
    server.script = lambda request: turns[request.turn] if request.turn < len(turns) else repeat_results(request)
    await client.delegate("clerk", "Go", session=name)
    [approval] = await open_requests(client, name)
    (system.project / "upgraded").touch()
    kill_the_shop(system)
    await client.approve(approval.id)

    [doubt] = await open_requests(client, name)
    assert (doubt.kind, doubt.tool) == ("unknown_outcome", "crash")
    decided = system.command("decide", doubt.id, "done", "--answer", '"It went"')
    assert decided.returncode == 0, decided.stderr
    assert (await client.result(name)).status == "completed"

    doubled, unfit, *rest = told(server.requests[-1])
    assert (doubled, "do not fit" in unfit, rest) == ("aa", True, ['{"sum":3}', "It went", "b"])
    assert [request.tools for request in server.requests] == [["add", "repeat", "crash", "ask_user"]] * 4
    assert "Add, upgraded." in json.dumps(server.requests[-1].body)
    assert (system.project / "ledger").read_text() == "crash\n"
