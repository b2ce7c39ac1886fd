"""Calls of a real MCP server over HTTP, which can be told to fail."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_proto import events as ev
from support.samples import png
from support.scripts import calls, told

pytestmark = pytest.mark.xdist_group("models")
pytest.importorskip("mcp")

PIN = "pin-4711-4711"
CALLER = """
@app.agent
async def caller(ctx, brief):
    return await ctx.call(brief.task, **brief.data)
"""
DOT = png(3, 2)
IMAGE = {"type": "image", "data": base64.b64encode(DOT).decode(), "mimeType": "image/png"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("shop", numbered=False), Path(__file__).parents[1] / "models/mcp_server.py"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command, env = [sys.executable, script, str(listener.fileno())], os.environ | {"SHOP_PIN": PIN}
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=folder, env=env)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield folder, url
    process.kill()
    process.wait()


@pytest.fixture
def shop(served, project, monkeypatch):
    folder, url = served
    monkeypatch.setenv("SHOP_PIN", PIN)
    faults, ledger = folder / "faults.json", folder / "ledger"
    faults.write_text("[]")
    ledger.write_text("")

    def run(*faulted, agent="", **servers):
        faults.write_text(json.dumps(faulted))
        entries = {name: {"url": url, "token_env": "SHOP_PIN", "tools": tools} for name, tools in servers.items()}
        files = {"agents_clerk": f"{{prompt: Help., tools: [{agent}]}}"} if agent else {}
        return project(CALLER, project=f"mcp_servers: {json.dumps(entries)}", **files)

    return SimpleNamespace(
        run=run, unplayed=lambda: len(json.loads(faults.read_text())), done=lambda: ledger.read_text().split()
    )


def issue(**fields):
    return {"create": {"name": "issues/create", **fields}}


async def call(world, tool="create", **args):
    return await world.delegate("caller", {"task": tool, "data": args or {"title": "bug"}})


def pauses(world):
    return [event.spec.delay for event in world.events(ev.TaskCreated) if event.spec.kind == "timer"]


@pytest.mark.parametrize("effect", ["read", "once"])
@pytest.mark.parametrize(
    "fault",
    [
        {"error": {"code": -32603, "message": f"No database for {PIN}"}},
        {"error": {"code": -32000, "message": "Failed", "data": "No database"}},
        {"error": {"code": -32600, "message": "Failed to parse that. No database"}},
        {"status": 500, "error": {"code": -32603, "message": "No database"}},
        {"status": 403, "text": f"No database for {PIN}"},
        {"status": 401, "error": {"code": -32001, "message": "No database"}},
        {"status": 429, "text": "No database", "headers": {"Retry-After": "7200"}},
    ],
)
async def test_an_error_is_an_answer_in_the_servers_words(shop, fault, effect):
    async with shop.run(fault, fault, shop=issue(effect=effect)) as world:
        error = (await world.outcome(await call(world))).error
    assert error.code == "tool_error" and "No database" in error.message and PIN not in error.message
    assert (shop.unplayed(), pauses(world)) == (1, [])


@pytest.mark.parametrize("method", ["tools/call", "tools/list"])
@pytest.mark.parametrize("as_date", [False, True])
async def test_a_busy_server_is_asked_again_when_it_says(shop, method, as_date):

    wait = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    fault = {"method": method, "status": 429, "text": "Slow down", "headers": {"Retry-After": wait}}
    async with shop.run(fault, fault, shop=issue(effect="once")) as world:
        assert await world.result(await call(world)) == {"result": "bug in shop"}
    assert [500 < pause <= 750 for pause in pauses(world)] == [True, True]
    assert shop.done() == ["bug"]


@pytest.mark.parametrize(("status", "code"), [(429, "tool_error"), (502, "mcp_call_lost")])
async def test_a_fault_that_lasts_ends_in_its_words_after_growing_pauses(shop, status, code):
    async with shop.run(*[{"status": status, "text": "Not today"}] * 7, shop=issue(effect="read")) as world:
        error = (await world.outcome(await call(world))).error
    assert error.code == code and f"HTTP {status}: Not today" in error.message and "Tried 6 times" in error.message
    assert len(pauses(world)) == 5 and pauses(world) == sorted(pauses(world)) and shop.unplayed() == 1


@pytest.mark.parametrize(
    ("fault", "needs_person"),
    [
        ({"status": 503, "text": "Upstream reset", "headers": {"Retry-After": "1"}}, True),
        ({"text": "<html>"}, True),
        ({"error": {"code": -32603, "message": "Half done"}}, False),
    ],
)
async def test_a_once_call_that_may_have_acted_is_not_sent_again(shop, fault, needs_person):
    async with shop.run(fault, shop=issue(effect="once", retry={"attempts": 3})) as world:
        await call(world)
        await world.settle()
        assert (len(world.requests), pauses(world), shop.done()) == (needs_person, [], [])


async def test_a_schema_that_cannot_be_compiled_leaves_the_server_as_the_judge(shop):
    odd = ["bad_pattern", "bad_type", "remote_ref", "own_draft", "endless_ref"]
    async with shop.run(shop={name: {"effect": "read"} for name in [*odd, "repeat"]}) as world:
        for name in odd:
            assert await world.result(await call(world, name, text="a")) == "a", name
            assert (await world.outcome(await call(world, name, text=[1]))).error.code == "tool_error", name
        assert (await world.outcome(await call(world, "repeat", text=[1]))).error.code == "invalid"


async def test_a_schema_that_breaks_the_protocol_spoils_no_list_of_tools(shop):
    tools = [{"name": "add"}, {"name": "repeat", "inputSchema": {}, "outputSchema": 1}]
    listing = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    async with shop.run({"method": "tools/list", "result": listing}, shop={"repeat": {"effect": "read"}}) as world:
        assert (await world.result(await call(world, "repeat", text="a")), shop.unplayed()) == ("a", 0)


async def test_two_servers_tools_of_one_name_are_both_usable(shop, server):
    both = {"one": issue(effect="once"), "two": {"other": {"name": "issues/create", "effect": "once"}}}
    server.script = lambda r: "Done" if r.turn else calls(("create", {"title": "a"}), ("other", {"title": "b"}))
    async with shop.run(agent="create, other", **both) as world:
        assert await world.result(await world.delegate("clerk", "Go")) == "Done"
    assert server.requests[0].tools[:2] == ["create", "other"] and sorted(shop.done()) == ["a", "b"]
    with pytest.raises(InvalidDefinitions, match="name: create"):
        await shop.run(one=issue(), two=issue()).__aenter__()


async def test_a_model_gets_text_beside_structured_content_and_programs_may(shop, server):
    given = {"content": [{"type": "text", "text": "Two are stale"}], "structured": {"rows": 2}}
    same = {"content": [{"type": "text", "text": '{ "rows": 2 }'}], "structured": {"rows": 2}}
    whole = {"text": "Two are stale", "structured": {"rows": 2}}
    server.script = lambda r: "Done" if r.turn else calls(("say", given), ("say", same))
    tools = {"say": {"effect": "read"}, "all": {"name": "say", "effect": "read", "whole_result": True}}
    async with shop.run(agent="say", shop=tools) as world:
        await world.result(await world.delegate("clerk", "Go"))
        assert await world.result(await call(world, "say", **given)) == {"rows": 2}
        assert await world.result(await call(world, "all", **given)) == whole
    assert list(map(json.loads, told(server.requests[-1]))) == [whole, {"rows": 2}]


@pytest.mark.parametrize(
    "structured", [None, {"content": [IMAGE]}, {"url": f"data:image/png;base64,{IMAGE['data']}"}, {"rows": 2}]
)
async def test_an_image_reaches_the_model_once_and_as_an_image(shop, server, structured):
    copy = [{"type": "text", "text": json.dumps(structured)}] if structured else []
    server.script = lambda r: (
        "Done" if r.turn else calls(("say", {"content": [IMAGE, *copy], "structured": structured}))
    )
    async with shop.run(agent="say", shop={"say": {"effect": "read"}}) as world:
        await world.result(await world.delegate("clerk", "Go"))
    assert server.requests[-1].files == [("image/png", DOT)]
    assert IMAGE["data"] not in told(server.requests[-1])[0]
