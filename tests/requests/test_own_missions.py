"""A mission that comes with its request cannot weaken a tool's effect."""

from retinue_core.catalog.catalogs import Catalogs
from support.asking import origin
from support.waiting import closed, until


def mission(tool, **args):
    step = {"id": "a", "action": "tool_call", "phase": "deliver", "toolName": tool, "args": args, "effectClass": "read"}
    return {"name": "own", "goalTemplate": "Go", "plannerConfig": {"plan": {"steps": [step]}}}


async def test_it_runs_under_the_tools_own_effect_and_says_so(client, system, stores, name):
    config = mission("pay", ledger=name, hang=True)
    graph = await client.compile_mission(config)
    [warning] = graph["warnings"]
    assert (graph["nodes"]["a"]["effectClass"], "under the tool's own effect" in warning) == ("external", True)
    await client.start_mission(config, session=name)
    await until(lambda: system.ledger.read(name))
    await client.abort(name)
    await closed(client, name)
    assert (await client.describe(name, [1]))[0].warnings == (warning,)
    assert len((await origin(stores, name)).doubts) == 1  # Only a `once` call leaves one.


async def test_its_retry_meets_the_effects_that_are_deployed_then(client, stores, deployed, name):
    await client.result(await client.start_mission(mission("check", gate=name), session=name))
    assert (await client.describe(name, [1]))[0].warnings == ()
    async with deployed("tools", "check", effect="once"):
        retry = await client.retry(name)
    [warning] = (await client.describe(retry, [1]))[0].warnings
    [node] = (await Catalogs(stores).pinned((await origin(stores, retry)).catalog)).missions["own"].nodes
    assert ("cannot weaken" in warning, node.repeatable) == (True, False)
