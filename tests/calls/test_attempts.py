"""A call's timeout, retries, resources and process."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_proto import events as ev
from retinue_proto import limits
from support.scripts import calls, codes, told
from support.waiting import until

CALLER = """
@app.agent
async def caller(ctx, brief):
    return await ctx.call("tool")
"""


def app(tool):
    return CALLER + "\n".join(line.removeprefix("    ") for line in tool.splitlines())


def pauses(world):
    return [event.spec.delay for event in world.events(ev.TaskCreated) if event.spec.kind == "timer"]


async def test_pauses_double_up_to_the_longest_and_the_key_stays(project):
    tool = """
    @app.tool(effect="read", retry={"attempts": 5, "backoff": "10s", "max_backoff": "45s"})
    def tool(call: retinue.ToolCall, key: retinue.CallKey):
        ran.append((call.session, call.task, call.attempt, call.key == key, key))
        raise ConnectionError("down")
    """
    async with project(app(tool)) as world:
        session = await world.delegate("caller", "Go")
        error = (await world.outcome(session)).error
        assert (error.code, error.message) == ("exception", "ConnectionError: down Tried 5 times.")
        assert world.ran == [(session, 2, attempt, True, world.ran[0][-1]) for attempt in range(1, 6)]
        ranges = [(10, 12.5), (20, 25), (40, 45), (45, 45)]
        assert all(low <= pause <= high for pause, (low, high) in zip(pauses(world), ranges, strict=True))
        assert (await world.history.ending(session)).usage.tool_calls == 1


@pytest.mark.parametrize(
    "body",
    [
        "async def tool(call: retinue.ToolCall):\n        await asyncio.sleep(60 * (call.attempt < 3))",
        "def tool(call: retinue.ToolCall):\n        call.attempt < 3 and stop.wait()",
        """async def tool(call: retinue.ToolCall):
        while call.attempt < 3 and not stop.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)""",
    ],
    ids=["async", "sync", "will not stop"],
)
async def test_a_timeout_covers_one_attempt(project, body):
    tool = f"""
    import contextlib, threading
    stop = threading.Event()

    @app.tool(effect="idempotent", timeout="200ms", retry={{"attempts": 10}})
    {body}
    """
    async with project(app(tool)) as world:
        try:
            await world.result(await world.delegate("caller", "Go"))
        finally:
            world.app["stop"].set()
        assert [e.spec.name for e in world.events(ev.TaskCreated)][2:4] == ["retry after timeout"] * 2


async def test_a_model_hears_of_a_timeout_and_sees_no_hidden_parameter(project, server):
    code = """
    @app.resource
    async def pool():
        return "pool"

    async def orders(city: str, call: retinue.ToolCall, tenant: str, api_key: str, db=retinue.Use(pool), **more):
        "Find orders."
        ran.append((city, tenant, api_key, db, call.context, call.labels))
        call.context["customer"] = "changed"
        await asyncio.sleep(60 * (city == "Slow"))

    app.tool(functools.partial(orders, tenant="ours", api_key="sk-hidden"), effect="read", timeout="1s")
    """
    asked = [{"city": "Oslo", "call": 1, "db": 2}, {"city": "Oslo", "tenant": "theirs"}, {"city": "Slow"}]
    server.script = [*(calls(("orders", args)) for args in asked), "Done"]
    async with project(code, agents_finder="prompt: Find.\ntools: [orders]") as world:
        await world.result(await world.delegate("finder", "Go", context={"customer": "c-77"}, labels={"team": "a"}))
        assert [entry[:4] for entry in world.ran] == [(city, "ours", "sk-hidden", "pool") for city in ("Oslo", "Slow")]
        assert world.ran[1][5] == {"team": "a"}
    offer = server.requests[0].body["tools"][0]["function"]
    assert (list(offer["parameters"]["properties"]), offer["description"]) == (["city"], "Find orders.")
    assert codes(server.requests[-1]) == [None, "invalid", "timeout"]
    assert not any(secret in str(server.requests[-1].body) for secret in ("sk-hidden", "c-77", "ours"))


async def test_the_tree_inherits_a_context_that_nothing_can_change(project):
    code = """
    @app.tool(effect="read")
    def whose(call: retinue.ToolCall, greeting: str):
        return f"{greeting} {call.context.pop('customer')}"

    @app.agent
    async def child(ctx, brief):
        return [await ctx.call(whose, "Hello"), await ctx.call(whose, "Bye"), ctx.context, ctx.labels]

    @app.agent(delegation={"allow": ["child"]})
    async def lead(ctx, brief):
        ctx.context.clear()
        return await ctx.delegate("child", "Go")
    """
    async with project(code) as world:
        session = await world.delegate("lead", "Go", context={"customer": "c"}, labels={"team": "a"})
        assert await world.result(session) == ["Hello c", "Bye c", {"customer": "c"}, {"team": "a"}]


async def test_resources_open_once_when_first_used_and_close_in_reverse(project):
    code = """
    import contextlib

    @app.resource
    def settings():
        ran.append("open settings")
        yield "settings"
        ran.append("close settings")

    @app.resource
    @contextlib.asynccontextmanager
    async def pool(given: Annotated[str, retinue.Use(settings)]):
        ran.append("open pool")
        if ran.count("open pool") == 1:
            raise ConnectionError("not yet")
        await asyncio.sleep(0)
        yield f"pool with {given}"
        ran.append("close pool")

    @app.resource
    async def unused():
        ran.append("open unused")

    @app.tool(effect="once", retry={"attempts": 2})
    async def use(pool: Annotated[str, retinue.Use(pool)]):
        return pool

    @app.agent
    async def caller(ctx, brief):
        return [await ctx.call(use), *(each.result for each in await ctx.join([ctx.call(use) for _ in range(5)]))]
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("caller", "Go")) == ["pool with settings"] * 6
        await world.worker.resources.close()
        assert world.ran == ["open settings", "open pool", "open pool", "close pool", "close settings"]


async def test_a_resource_that_hangs_while_it_opens_is_opened_again(project, monkeypatch):
    monkeypatch.setattr(limits, "RESOURCE_OPENING", 0.01)
    tool = """
    @app.resource
    async def pool():
        ran.append("open")
        if len(ran) == 1:
            await asyncio.Event().wait()
        return "pool"

    @app.tool(effect="once")
    async def use(pool: Annotated[str, retinue.Use(pool)]):
        return pool

    @app.agent
    async def caller(ctx, brief):
        return await ctx.call(use)
    """
    async with project(tool) as world:
        hung = await world.outcome(await world.delegate("caller", "Go"))
        assert (hung.error.code, hung.error.message) == ("timeout", "pool did not open within 0.01 s.")
        assert await world.result(await world.delegate("caller", "Go")) == "pool"


ISOLATED = """
import pathlib, subprocess

@app.resource
def here():
    yield pathlib.Path(__file__).parent

@app.tool(effect="read", isolate=True, timeout="{timeout}")
def tool(action: str, call: retinue.ToolCall, folder: Annotated[pathlib.Path, retinue.Use(here)], text: str = ""):
    if action == "hang":
        (folder / "pids.draft").write_text(f"{{os.getpid()}} {{subprocess.Popen(['sleep', '60']).pid}}")
        (folder / "pids.draft").rename(folder / "pids")
        while True:
            pass
    return os._exit(7) if action == "exit" else 1 / 0 if action == "raise" else [os.getpid(), call.labels, text * 2]

@app.agent
async def caller(ctx, brief):
    ended = await ctx.join([ctx.call(tool, action, text="x" * 40_000) for action in brief.task.split()])
    return [each.result or each.error.message for each in ended]
"""


def are_gone(file):
    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, map(int, file.read_text().split())))


async def test_an_isolated_call_has_a_process_of_its_own_which_a_timeout_kills(project, tmp_path):
    async with project(ISOLATED.format(timeout="2s")) as world:
        session = await world.delegate("caller", "return raise exit hang", labels={"team": "a"})
        [pid, labels, text], raised, exited, hung = await world.result(session)
    assert (pid != os.getpid(), labels, text) == (True, {"team": "a"}, "x" * 80_000)
    assert (raised, exited) == ("ZeroDivisionError: division by zero", "The process of tool ended with exit code 7.")
    assert "timeout of 2s" in hung
    await until(lambda: are_gone(tmp_path / "project/pids"))


async def test_an_abort_kills_an_isolated_call(project, tmp_path):
    async with project(ISOLATED.format(timeout="1h")) as world:
        session = await world.delegate("caller", "hang")
        await world.run_until((tmp_path / "project/pids").exists)
        world.abort(session)
        assert (await world.outcome(session)).status == "aborted"
    await until(lambda: are_gone(tmp_path / "project/pids"))


async def test_an_isolated_call_runs_no_other_version_that_is_on_disk(project, tmp_path):
    async with project(ISOLATED.format(timeout='1h", version="v1')) as world:
        file = tmp_path / "project/app.py"
        file.write_text(file.read_text().replace("v1", "v22"))
        await world.delegate("caller", "return")
        await world.run_until(lambda: world.events(ev.TaskReleased))
        assert "no longer has this version of tool" in world.events(ev.TaskReleased)[0].reason


@pytest.mark.xdist_group("agents_sdk")  # The SDKs take seconds to import, so one process does it.
async def test_a_tool_of_an_sdk_agent_has_all_the_same(project, server):
    code = """
    from agents import Agent, function_tool

    @app.resource
    async def pool():
        return "pool"

    @function_tool
    async def flaky() -> str:
        call = retinue.ToolCall.current()
        await asyncio.sleep(60 * (call.attempt == 1))
        return f"{1 / (call.attempt > 2)} {await call.use(pool)} {call.context['customer']}"

    @function_tool
    def pay() -> str:
        ran.append("tried")
        raise retinue.NotDone("declined") if len(ran) == 1 else TimeoutError("no answer")

    options = {"retry": {"attempts": 10}}
    tools = {"flaky": {"effect": "read", "timeout": "300ms"} | options, "pay": {"effect": "once"} | options}
    app.openai_agent(Agent("sdk", tools=[flaky, pay]), model="default", tools=tools)
    """
    server.script = [calls(("flaky", {})), calls(("pay", {})), calls(("pay", {})), "Done"]
    async with project(code) as world:
        session = await world.delegate("sdk", "Go", context={"customer": "c"})
        assert await world.result(session, lambda request: ("reject", {})) == "Done"
        assert world.ran == ["tried"] * 2
    flaky, _, again = told(server.requests[-1])
    assert (flaky, again.partition(":")[0]) == ("1.0 pool c", "rejected")


@pytest.mark.xdist_group("agents_sdk")
async def test_the_sdks_own_timeout_of_a_once_tool_goes_to_a_person(project, server):
    code = """
    from agents import Agent, function_tool

    @function_tool(timeout=0.01)
    async def pay() -> str:
        await asyncio.sleep(60)

    app.openai_agent(Agent("sdk", tools=[pay]), model="default", tools={"pay": {"effect": "once"}})
    """
    server.script = [calls(("pay", {}))]
    async with project(code) as world:
        await world.delegate("sdk", "Go")
        await world.settle()
        assert [request.kind for request in world.requests.values()] == ["unknown_outcome"]


@pytest.mark.xdist_group("agents_sdk")  # Where `mcp` is imported anyway.
async def test_an_mcp_tool_has_a_timeout_and_retries(project, tmp_path):
    code = """
    @app.agent
    async def caller(ctx, brief):
        await ctx.call("add", a=1, b=2)  # So that no timeout below is spent on starting the server.
        ended = await ctx.join([ctx.call("wait_for", file="never"), ctx.call("refuse")])
        return [each.error.message for each in ended]
    """
    retried = {"effect": "read", "retry": {"attempts": 2}}
    tools = {"add": {}, "wait_for": retried | {"timeout": "200ms"}, "refuse": retried | {"effect": "once"}}
    shop = {"command": [sys.executable, str(Path(__file__).parents[1] / "models/mcp_server.py")], "tools": tools}
    async with project(code, project=f"mcp_servers: {json.dumps({'shop': shop})}") as world:
        waited, refused = await world.result(await world.delegate("caller", "Go"))
    assert (waited.endswith("timeout of 200ms. Tried 2 times."), "Tried" in refused) == (True, False)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("@app.tool(timeout=30)\ndef tool(): ...", "timeout: A duration needs a unit"),
        ("@app.tool(retry={'tries': 3})\ndef tool(): ...", "retry.tries: Unknown key"),
        ("@app.tool(retry={'attempts': 2, 'backoff': '1m', 'max_backoff': '1s'})\ndef tool(): ...", "is shorter"),
        ("def db(): ...\n@app.tool\ndef tool(x: Annotated[int, retinue.Use(db)]): ...", "Decorate it with @app.res"),
        ("@app.resource\ndef db(url): ...", "Nothing can be given for 'url'"),
    ],
)
def test_a_wrong_declaration_is_named(load, code, said):
    with pytest.raises(InvalidDefinitions, match=said):
        load(CALLER + code)


async def test_a_call_that_ended_in_time_is_not_failed_by_a_neighbour_that_blocks_the_loop(project):
    code = """
    import threading
    may_end = threading.Event()

    @app.tool(effect="once", timeout="0.5s")
    def pay() -> str:
        ran.append("pay")
        may_end.wait()
        return "paid"

    @app.agent("payer")
    async def payer(ctx, brief):
        return await ctx.call(pay)
    """
    async with project(code) as world:
        session = await world.delegate("payer", "Go")
        await world.run_until(lambda: world.ran)
        world.app["may_end"].set()
        world.app["time"].sleep(1)
        assert await world.result(session) == "paid"
