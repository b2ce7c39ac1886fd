"""A project that uses every section of retinue.yaml, and most of `ctx`."""

import json
from datetime import datetime

import pytest
from msgspec.structs import replace

import retinue
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.project.loader import load_project
from support.receiver import Receiver
from support.system import BreakableSystem
from support.waiting import open_requests, until

SETTINGS = """
models:
  default: {provider: openai-compatible, model: my-model, base_url: "http://127.0.0.1:8080/v1"}
  big: {provider: anthropic, model: some-model, api_key_env: ANTHROPIC_API_KEY}
sources:
  - {source_id: policy, revision: r3, path: policy.md}
people: {support: {}, manager: {}}
groups: {leads: [manager]}
rules:
  - {tool: refund, when: {properties: {amount: {minimum: 100}}}, action: ask, to: [support],
     deadline: 4h, escalation: [{at: 1h, to: [leads]}]}
  - {tool: "delete_*", agent: "*", action: deny}
notify: [{webhook: "https://example.com/hook", secret_env: HOOK_SECRET}, {slack_env: SLACK_URL}]
mcp_servers: {files: {command: [my-server], tools: {read_file: {effect: read}}}}
"""
APP = """
import retinue

def load(path):
    return ["First", "Second"]

app = retinue.App()

@app.tool(effect="once", approval={"to": ["support"], "deadline": "1h"})
def refund(order: str, amount: int) -> str: ...

@app.agent("lead", delegation={"allow": ["reviewer"], "max_depth": 2})
async def lead(ctx: retinue.Context, brief: retinue.DelegationInput) -> dict:
    rows = await ctx.step(load, "orders.csv")
    paid = await ctx.call(refund, order="7", amount=50)
    text = await ctx.delegate("reviewer", "Check it")
    outs = await ctx.join([ctx.delegate("reviewer", t) for t in rows], policy="allSettled")
    said = await ctx.ask_user("Which region?")
    await ctx.sleep("2h")
    return {"ok": [o.result for o in outs if o.status == "completed"], "read": ctx.evidence[0].text}
"""
MORE_AGENTS = """
@app.agent("crowd", delegation={"allow": ["reviewer"]})
async def crowd(ctx, brief):
    outs = await ctx.join([ctx.delegate("reviewer", "Go") for _ in range(6)])
    return [o.error and o.error.code for o in outs]

@app.agent("numbered", version="1")
async def numbered(ctx, brief): ...

@app.agent("nosy", delegation={"allow": ["nosy"]})
async def nosy(ctx, brief):
    return await (ctx.ask_colleague("parent", "Well?") if brief.task == "Ask" else ctx.delegate("nosy", "Ask"))

@app.tool(effect="read")
def die_once() -> str:
    import os, pathlib
    mark = pathlib.Path(os.environ["LEDGER"], "died")
    if not mark.exists():
        mark.touch()
        os._exit(1)
    return "Read"

@app.agent("reader")
async def reader(ctx, brief):
    return await ctx.call(die_once)
"""


def write_project(folder, settings, app):
    (folder / "agents").mkdir()
    files = {"retinue.yaml": settings, "app.py": app, "policy.md": "Be fair.", "agents/reviewer.yml": "prompt: Review."}
    for file, text in files.items():
        (folder / file).write_text(text)
    return folder


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_server, receiver):
    settings = SETTINGS.replace("https://example.com", receiver.url)
    settings += "limits: {max_requests: 4, delegation_max_bytes: 200}"
    project = write_project(tmp_path_factory.mktemp("whole"), settings, APP.replace('"2h"', '"2ms"') + MORE_AGENTS)
    env = {"HOOK_SECRET": "any text will do", "SLACK_URL": f"{receiver.url}/slack", "NO_PROXY": "127.0.0.1"}
    with BreakableSystem(project, env=env, model_server=shared_server) as running:
        yield running


async def run_on_changed_agent(system, client, agent, session, **fields):
    """The session pins a definition that no worker was started with."""
    async with system.stores() as stores:
        catalogs = Catalogs(stores)
        _, usual = await catalogs.current()
        await catalogs.publish(replace(usual, agents=usual.agents | {agent: replace(usual.agents[agent], **fields)}))
        await client.delegate(agent, "Go", session=session)
        await catalogs.publish(usual)


def test_it_passes_lint_with_no_key_server_or_variable(tmp_path):
    [warning] = load_project(write_project(tmp_path, SETTINGS, APP)).warnings
    assert (warning.field, "matches no tool" in warning.message) == ("rules[1].tool", True)


async def test_its_lead_runs_to_the_end(system, client, plain, server, receiver, name):
    server.script = lambda request: f"Read {request.user_text}"
    brief = {"task": "Go", "evidence": [{"source_id": "policy", "revision": "r3"}]}
    await plain.publish("retinue.delegate.lead", json.dumps(brief).encode(), {"Retinue-Session": name})
    [approval] = await open_requests(client, name)
    lasts = datetime.fromisoformat(approval.deadline) - datetime.fromisoformat(approval.opened)
    assert (approval.args, round(lasts.total_seconds())) == ({"order": "7", "amount": 50}, 3600)
    await until(lambda: {post.path for post in receiver.posts} == {"/hook", "/slack"})
    await client.approve(approval.id)
    await client.answer((await open_requests(client, name))[0].id, "North")
    assert (await client.result(name)).result == {"ok": ["Read First", "Read Second"], "read": "Be fair."}
    assert {(request.model, "messages" in request.body) for request in server.requests} == {("my-model", True)}


async def test_the_projects_limits_hold_for_each_session(client, server):
    server.script = lambda request: "Fine"
    for _ in range(2):
        result = await client.run("crowd", "x" * 200)
        assert (result.result.count(None), result.result.count("budget"), result.usage.requests) == (4, 2, 4)
    assert len(server.requests) == 8
    with pytest.raises(retinue.RetinueError, match="oversized"):
        await client.delegate("crowd", "x" * 201)


async def test_an_agent_of_a_version_that_no_worker_has_is_visibly_blocked(system, client, name):
    await run_on_changed_agent(system, client, "numbered", name, version="2")

    async def blocked():
        return [task for task in await client.describe(name, [1]) if task.blocked]

    [task] = await until(blocked)
    assert ("No live worker has the agent numbered" in task.blocked, task.attempts) == (True, 0)
    await client.abort(name)


async def test_a_fault_of_a_phase_handler_is_not_taken_for_a_failure(system, client, name):
    await run_on_changed_agent(system, client, "reviewer", name, tools=("not_in_the_catalog",))
    assert (await client.result(name)).status == "faulted"


async def test_a_python_agent_with_no_handler_refuses_questions(client):
    assert (await client.run("nosy", "Go")).error.code == "colleague_refuses"


async def test_a_read_call_runs_again_after_a_crash_and_nobody_is_asked(client, name):
    assert (await client.run("reader", "Go", session=name)).result == "Read"
    assert ((await client.describe(name, [2]))[0].attempts, (await client.audit(name)).entries) == (2, [])


async def test_a_prune_forgets_closed_sessions_and_keeps_live_ones(system, client, name):
    over = (await client.run("numbered", "Go")).session
    await client.delegate("lead", "Go", session=name)
    [request] = await open_requests(client, name)
    assert json.loads(system.command("prune", "--older-than", "0s", "--json").stdout)["sessions"] >= 1

    async def is_forgotten():
        return over not in [summary.session for summary in (await client.sessions()).sessions]

    await until(is_forgotten)
    await client.reject(request.id)
    assert (await client.result(name)).error.code == "rejected"


@pytest.mark.slow
async def test_an_abort_with_no_code_for_its_handler_orphans_the_task(system, client, name):
    await client.delegate("lead", "Go", session=name)
    await open_requests(client, name)
    with system.down("worker"):
        await client.abort(name)
        assert (await client.result(name)).status == "orphaned"
    await system.ready()
