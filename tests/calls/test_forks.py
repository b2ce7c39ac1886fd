"""What a fork keeps, for each kind of agent, and which repeats it leaves to a person."""

import contextlib

import pytest

from retinue.testing import ScriptedReply
from retinue_proto import events as ev
from retinue_proto.base import RetinueError
from support.scripts import calls, delegate, told, who

TOOLS = """
prices = {"now": 5}

@app.tool(effect="read")
def price(item: str):
    ran.append("price")
    return prices["now"]

@app.tool(effect="read")
def stock(item: str):
    ran.append("stock")
    return 9

@app.tool(effect="once")
def charge(amount: int):
    ran.append(f"charge {amount}")
    return amount

@app.tool
def unsure():
    ran.append("unsure")

def stamp(name):
    ran.append(name)

@app.agent
async def pricer(ctx, brief):
    await ctx.step(stamp, "pricing")
    return await ctx.call(price, brief.task)
"""
PYTHON = f"""{TOOLS}
@app.agent(delegation={{"allow": ["pricer"]}})
async def shop(ctx, brief):
    await ctx.step(stamp, "opening")
    amount = await ctx.delegate("pricer", brief.task)
    left = await ctx.call(stock, "tea")
    charged = await ctx.call(charge, amount)
    return [left, charged]

@app.agent
async def vague(ctx, brief):
    await ctx.call(stock, "tea")
    await ctx.call(unsure)
"""
MODEL = f"""{TOOLS}
team = {{"allow": ["pricer", "closer"]}}
app.model_agent("shop", "shop", tools=[stock, charge], delegation=team, handoffs=["closer"])
app.model_agent("closer", "closer", tools=[price])
"""
SDK = f"""{TOOLS}
import agents
tools = [agents.function_tool(stock, name_override="look"), agents.function_tool(charge, name_override="pay")]
effects = {{"look": {{"effect": "read"}}, "pay": {{"effect": "once"}}}}
shop = agents.Agent("shop", instructions="shop", tools=tools)
app.openai_agent(shop, model="default", tools=effects, delegation={{"allow": ["pricer"]}})
"""
MISSION = """
name: shop
goalTemplate: Sell {{item}}
inputSchema: {type: object, properties: {item: {type: string}}, required: [item]}
plannerConfig:
  plan:
    steps:
      - {id: cost, phase: gather, action: delegate, agent: pricer, task: "{{item}}"}
      - {id: left, phase: process, action: tool_call, toolName: stock, args: {item: tea}}
      - {id: pay, phase: deliver, action: tool_call, toolName: charge, args: {amount: "{{steps.cost}}"}}
"""
KINDS = [
    pytest.param(PYTHON, id="python"),
    pytest.param(MODEL, id="model"),
    pytest.param(SDK, id="sdk", marks=pytest.mark.xdist_group("agents_sdk")),
    pytest.param(TOOLS, id="mission"),
]


def script(request):
    look, pay = ("look", "pay") if "look" in request.tools else ("stock", "charge")
    match request.turn:
        case 0:
            return calls(delegate("pricer", "coffee" if "coffee" in request.user_text else "tea"))
        case 1:
            return calls((look, {"item": "tea"}))
        case 2:
            return calls((pay, {"amount": int(told(request)[0])}))
    return "Sold"


def approve(request):
    assert "may have taken effect" in request.question
    return "approve", {}


@pytest.fixture
def sold(project, server):
    """Gives a world in which the shop has sold tea, and that session. `ran` and the model's requests are cleared."""

    @contextlib.asynccontextmanager
    async def sell(code):
        server.script = script
        async with project(code, missions_sale=MISSION) as world:
            is_mission = code is TOOLS
            session = (
                world.start_mission("sale", {"item": "tea"}) if is_mission else await world.delegate("shop", "tea")
            )
            await world.result(session)
            world.ran.clear()
            server.requests.clear()
            yield world, session

    return sell


def task_of(world, session, *names):
    events = (event for commit in world.commits if commit.session == session for event in commit.events)
    return next(e.task for e in events if isinstance(e, ev.TaskCreated) and e.spec.name in names)


@pytest.mark.parametrize("code", KINDS)
async def test_each_kind_of_fork(sold, server, code):
    async with sold(code) as (world, session):

        async def forked(person=None, **fields):
            world.ran.clear()
            server.requests.clear()
            await world.result(await world.fork(session, **fields), person)
            turns = [request.turn for request in server.requests]
            return [name for name in world.ran if name != "opening"], turns if code in (MODEL, SDK) else None

        def expected(ran, turns):
            return ran, turns if code in (MODEL, SDK) else None

        assert await forked() == expected([], [3])
        looked = task_of(world, session, "stock", "look")
        assert await forked(approve, at=looked) == expected(["stock", "charge 5"], [2, 3])
        everything = ["pricing", "price", "stock", "charge 5"]
        assert await forked(approve, at=1) == expected(everything, [0, 1, 2, 3])

        world.app["prices"]["now"] = 7
        ran, turns = await forked(redo="price")
        # An SDK's calls go by the ids that the model gave them, so its later ones are made again.
        assert (ran, turns) == expected(["price", *["stock"] * (code is SDK), "charge 7"], [1, 2, 3])
        assert (await forked(redo="pricer"))[0][:2] == ["pricing", "price"]
        ran, turns = await forked(input={"item": "coffee"} if code is TOOLS else "coffee")
        assert (ran, turns) == expected(["pricing", "price", *["stock"] * (code is SDK), "charge 7"], [0, 1, 2, 3])


async def test_a_completed_once_call_runs_again_only_if_a_person_says_so(sold):
    async with sold(PYTHON) as (world, session):
        for fields in ({"redo": "charge"}, {"redo": "shop"}, {"at": task_of(world, session, "charge")}):
            outcome = await world.outcome(await world.fork(session, **fields), lambda request: ("reject", {}))
            assert outcome.error.code == "rejected"
        assert "charge 5" not in world.ran


async def test_so_does_one_that_only_a_later_retry_made(project):
    async with project(PYTHON.replace("    charged =", '    1 / prices.pop("divisor", 1)\n    charged =')) as world:
        world.app["prices"]["divisor"] = 0
        failed = await world.delegate("shop", "tea")
        await world.outcome(failed)
        await world.result(world.retry(failed))
        await world.outcome(await world.fork(failed), lambda request: ("reject", {}))
        assert world.ran.count("charge 5") == 1


async def test_naming_a_tool_that_declares_no_effect_is_consent_enough(project):
    async with project(PYTHON) as world:
        await world.result(session := await world.delegate("vague", "Go"))
        await world.result(await world.fork(session, redo="unsure"))
        assert not world.events(ev.RequestOpened)
        await world.result(await world.fork(session, at=task_of(world, session, "stock")), approve)
        assert (world.ran.count("unsure"), len(world.events(ev.RequestOpened))) == (3, 1)


async def test_steps_are_kept_only_up_to_the_cut(sold):
    async with sold(PYTHON) as (world, session):
        await world.result(await world.fork(session, redo="price"))
        assert world.ran == ["price"]
        await world.result(await world.fork(session, input="tea, please"))
        assert world.ran == ["price", "opening", "pricing", "price"]


@pytest.mark.parametrize("code", [PYTHON, MODEL], ids=["python", "model"])
async def test_work_that_a_fork_had_only_taken_over_can_be_redone(sold, code):
    async with sold(code) as (world, session):
        await world.result(first := await world.fork(session, redo="stock"))
        world.ran.clear()
        world.app["prices"]["now"] = 7
        await world.result(second := await world.fork(first, redo="price"))
        assert world.ran == ["price", "charge 7"]
        reused = [(work.session, work.name, work.is_whole) for work in await world.reused(second)]
        assert (first, "stock", True) in reused and (session, "stock", True) not in reused


async def test_a_retry_of_a_fork_keeps_its_cut(sold):
    async with sold(PYTHON) as (world, session):
        del world.app["prices"]["now"]
        assert (await world.outcome(fork := await world.fork(session, redo="price"))).status == "failed"
        world.app["prices"]["now"] = 7
        assert await world.result(world.retry(fork)) == [9, 7]
        assert world.ran == ["price", "price", "charge 7"]


async def test_an_agent_that_was_handed_the_job_is_redone_from_there(project, server):
    def handing_off(request):
        if who(request) == "shop":
            return calls(("stock", {"item": "tea"}) if not request.turn else ("handoff", {"agent": "closer"}))
        return calls(("price", {"item": "tea"})) if request.turn == 2 else told(request)[-1]

    server.script = handing_off
    async with project(MODEL) as world:
        assert await world.result(session := await world.delegate("shop", "tea")) == "5"
        world.app["prices"]["now"] = 7
        server.requests.clear()
        assert await world.result(await world.fork(session, redo="closer")) == "7"
        assert (world.ran, [who(each) for each in server.requests]) == (["stock", "price", "price"], ["closer"] * 2)


async def test_a_fork_of_a_turn_sees_the_turns_before_it_and_adds_none(project, server):
    server.script = lambda request: ScriptedReply(request.user_text.replace("\n", " "))
    async with project(MODEL) as world:
        turns = [await world.post("closer", word) for word in ("one", "two", "three")]
        await world.result(turns[-1])
        fork = await world.fork(turns[1], input="other")
        await world.result(fork)
        again = await world.result(await world.fork(fork))
        assert [word in again for word in ("one", "two", "three", "other")] == [True, False, False, True]
        assert [row.session for row in await world.history.threads.turns("chat")] == turns


async def test_a_cut_that_names_nothing_is_refused(sold):
    async with sold(PYTHON) as (world, session):
        with pytest.raises(RetinueError, match=r"no work of an agent, tool or step 'prise'\. Did you mean"):
            await world.fork(session, redo="prise")
        with pytest.raises(RetinueError, match="has no task 99"):
            await world.fork(session, at=99)


async def test_a_prune_keeps_the_origin_for_as_long_as_its_fork(sold):
    async with sold(PYTHON) as (world, session):
        world.pass_time(world.now + 100)
        await world.result(await world.fork(session))
        assert await world.history.pruning.forget(world.now - 50) == 0
        assert await world.history.pruning.forget(world.now + 50) == 2
