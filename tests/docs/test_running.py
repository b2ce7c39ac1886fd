"""The README's project, and the manual's Python and NATS examples, on one real system."""

import ast
import inspect
import os
import runpy
from unittest.mock import create_autospec

import pytest

import retinue
from docs.manual import BLOCKS, commands, the_block
from docs.terminal import PATIENCE
from retinue.testing import ScriptedReply, run
from support.plain import connect, receive
from support.waiting import closed, open_requests, until

WEBHOOK = the_block("docs/people.md", "webhooks", "python")
REMOTE = the_block("docs/security.md", "credentials-and-tls", "python")
SCRIPTS = [
    block
    for block in BLOCKS
    if block.language == "python"
    and not (block.file or block.code.startswith("@app.") or "retinue.App()" in block.code or block is REMOTE)
]


async def execute(block, **names):
    code = compile("\n" * block.line + block.code, block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names["retinue"] = retinue
    if inspect.isawaitable(running := eval(code, names)):
        await running
    return names


async def test_the_readmes_clerk_refunds_once_approved_and_the_webhook_can_be_checked(desk, client, receiver):
    following = desk.start(the_block("README.md", "your-own-project", "sh").code.splitlines()[1])
    [request] = await until(client.inbox)
    read_notice = (await execute(WEBHOOK))["read_notice"]

    def notices():
        read = (read_notice(receiver.secret, post.body, post.headers) for post in receiver.posts)
        return [notice["event"] for notice in read if notice["id"] == request.id]

    assert await until(notices) == ["opened"]
    await client.approve(request.id)
    assert following.wait(PATIENCE) == 0
    assert following.stdout.read().endswith("Refunded 50 on A-1002\n")


@pytest.mark.parametrize("block", SCRIPTS, ids=str)
async def test_a_script_runs_and_what_it_starts_completes(block, desk, client, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RETINUE_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(desk.folder)
    before = {summary.session for summary in (await client.sessions()).sessions}
    await execute(block, client=client)
    started = [summary for summary in (await client.sessions()).sessions if summary.session not in before]
    assert [summary.status for summary in started] == ["completed"] * block.code.count('"greeter"')


async def test_the_example_for_a_remote_broker_fits_the_clients_signature(monkeypatch):
    client = create_autospec(retinue.Client)
    client.return_value.__aenter__.return_value = client.return_value
    monkeypatch.setattr(retinue, "Client", client)
    await execute(REMOTE)
    assert client.call_args.kwargs["credentials"].creds == "shop.creds"


def test_every_fragment_of_an_app_is_run_below():
    sections = ["model-driven-agents", "python-agents", "python-agents", "aborts", "shared-limits"]
    assert [block.section for block in BLOCKS if block.code.startswith("@app.")] == sections


async def test_the_declared_agent_checks_its_stock(client, shared_server):
    shared_server.script = [ScriptedReply(calls=[("stock", {"item": "bolt"})]), '{"in_stock": true}']
    assert (await client.run("storekeeper", "Bolts?")).result == {"in_stock": True}


async def test_the_limited_tool_answers(client):
    assert (await client.run("searcher", "bolt")).result == 4


async def test_the_python_agent_joins_its_reviewers_and_calls_a_tool(desk, client):
    desk.add("orders.csv", "A-1\nA-2\n")
    session = await client.delegate("lead", "Review the orders")
    [request] = await open_requests(client, session)
    await client.approve(request.id)
    result = await client.result(session)
    assert result.result == {"reviews": ["A-1 is fine", "A-2 is fine"], "paid": "Refunded 50 on 7"}


async def test_the_reviewer_beats_the_timer(desk, client):
    assert (await client.run("hasty", "A-1")).result == "A-1 is fine"


async def test_the_abort_handler_cleans_up(desk, client):
    session = await client.delegate("shipper", "A-9")

    async def packer_sleeps():
        return any(task.waits_for == "timer" for task in (await client.why(session)).tasks)

    await until(packer_sleeps)
    await client.abort(session)
    await closed(client, session)
    assert (desk.folder / "released.txt").read_text() == "A-9"


async def test_the_nats_commands_get_a_result(desk):
    sub, pub = commands(the_block("docs/subjects.md", "subjects-and-the-client", "sh").code)
    _, _, subject, body, _, header = pub
    async with connect(desk.runtime.nats_url) as plain:
        results = await plain.listen(sub[-1])
        await plain.publish(subject, body.encode(), dict([header.split(":")]))
        assert (await receive(results))["result"] == "Hello, world!"


def test_the_example_of_the_concepts_has_the_tasks_that_its_page_lists(tmp_path):
    app = tmp_path / "app.py"
    app.write_text(the_block("docs/concepts.md", "concepts", "python").code)
    ran = run(runpy.run_path(str(app))["app"], "clerk", "A-2", people="approve", project=tmp_path)
    assert (ran.requests[0].task, ran.result) == (4, "Refunded 250 on A-2")
