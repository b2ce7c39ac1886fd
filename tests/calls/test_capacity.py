"""Shared limits, 429s and fallbacks, with the real kernel and engines in one process."""

import asyncio

import pytest

from retinue.testing import ScriptedFailure
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import NO_USAGE
from retinue_proto.commands import Pause

HELD = """
gates = {}

async def hold(name):
    ran.append(name)
    await gates.setdefault(name, asyncio.Event()).wait()
"""
CALLER = """
@app.tool(effect="read", %s)
async def work(name: str):
    await hold(name)

@app.agent
async def caller(ctx, brief):
    await ctx.call(work, name=brief.task)
"""
THINKER = {"agents_thinker": "{prompt: Think.}"}


def release(world, name):
    world.app["gates"].setdefault(name, asyncio.Event()).set()


def queued(world):
    """The sessions of the tasks that wait for a permit."""
    return [session for limiter in world.limiters.values() for queue in limiter.queues.values() for session in queue]


def models(**entries):
    address = {"provider": "openai-compatible", "base_url": "http://127.0.0.1:9/v1"}
    return {"models": {name: {**address, "model": name, **entry} for name, entry in entries.items()}}


@pytest.mark.parametrize("ending", ["returns", "is aborted"])
async def test_a_call_over_its_concurrency_starts_when_another_ends(project, ending):
    async with project(HELD + CALLER % "concurrency=2") as world:
        sessions = [await world.delegate("caller", name) for name in "abc"]
        await world.run_until(lambda: len(world.ran) == 2 and queued(world) == sessions[2:])
        release(world, "a") if ending == "returns" else world.abort(sessions[0])
        await world.run_until(lambda: world.ran == ["a", "b", "c"])


async def test_a_once_call_that_waits_for_a_person_after_a_crash_holds_no_permit(project):
    async with project(HELD + CALLER.replace("read", "once") % "concurrency=1") as world:
        sessions = [await world.delegate("caller", name) for name in "ab"]
        await world.run_until(lambda: world.ran and queued(world) == sessions[1:])
        world.kill_worker()
        await world.run_until(lambda: world.ran == ["a", "b"])
        assert [request.kind for request in world.requests.values()] == ["unknown_outcome"]


async def test_a_paused_session_gives_up_its_place(project):
    async with project(HELD + CALLER % "concurrency=1") as world:
        sessions = [await world.delegate("caller", name) for name in "abc"]
        await world.run_until(lambda: world.ran and queued(world) == sessions[1:])
        world.send(Pause(sessions[1], True))
        release(world, "a")
        await world.run_until(lambda: world.ran == ["a", "c"])
        world.send(Pause(sessions[1], False))
        assert queued(world) == [sessions[1]]


async def test_each_value_of_a_label_has_its_own_limit(project):
    async with project(HELD + CALLER % 'concurrency={"limit": 1, "per": "tenant"}') as world:
        tenants = [{"tenant": "x"}, {"tenant": "y"}, {}, {"tenant": "x"}, {"other": "x"}]
        sessions = [await world.delegate("caller", str(n), labels=labels) for n, labels in enumerate(tenants)]
        await world.run_until(lambda: len(world.ran) == 3 and sorted(queued(world)) == sessions[3:])


async def test_a_rate_counts_every_attempt(project):
    code = """
    @app.tool(effect="read", rate="2/m", retry={"attempts": 5, "backoff": "1s"})
    async def work(call: retinue.ToolCall):
        raise OSError

    @app.agent
    async def caller(ctx, brief):
        await ctx.call(work)
    """
    async with project(code) as world:
        await world.outcome(await world.delegate("caller", "Go"))
        claims = [c.at for c in world.commits for e in c.events if isinstance(e, ev.TaskClaimed) and e.task == 2]
        assert [later - claims[0] for later in claims[::2]] == [0, 60, 120] and claims[3] >= claims[1] + 60


async def test_max_parallel_runs_children_in_order(project):
    code = """
@app.agent
async def child(ctx, brief):
    await ctx.step(hold, brief.task)

@app.agent(delegation={"allow": ["child"], "max_parallel": 2})
async def lead(ctx, brief):
    return len(await ctx.join([ctx.delegate("child", name) for name in "abcd"]))
"""
    async with project(HELD + code) as world:
        session = await world.delegate("lead", "Go")
        await world.run_until(lambda: len(world.ran) == 2)
        release(world, "b")
        await world.run_until(lambda: len(world.ran) == 3)
        assert (world.ran, queued(world)) == (["a", "b", "c"], [session])
        for name in "acd":
            release(world, name)
        assert await world.result(session) == 4


async def test_an_agent_keeps_its_place_while_it_waits(project):
    code = """
    @app.agent(concurrency=1)
    async def sleeper(ctx, brief):
        await ctx.sleep("1h")
    """
    async with project(code) as world:
        began = world.now
        await world.result([await world.delegate("sleeper", "Go") for _ in range(3)][-1])
        assert world.now - began == 3 * limits.HOUR


@pytest.mark.parametrize("partner", ["ping", "pong"])
async def test_agents_that_delegate_in_a_circle_do_not_deadlock(project, partner):
    code = f"""
    for name, other in (("ping", "{partner}"), ("pong", "ping")):
        @app.agent(name, concurrency=1, delegation={{"allow": [other], "max_depth": 3}})
        async def play(ctx, brief, other=other):
            await ctx.sleep("1s")
            return 1 + (await ctx.delegate(other, brief.task[1:]) if brief.task[1:] else 0)
    """
    async with project(code) as world:
        sessions = [await world.delegate(name, "xxxx") for name in ("ping", "pong", "ping")]
        assert [await world.result(session) for session in sessions] == [4, 4, 4]


async def test_a_child_that_cannot_close_a_circle_is_counted(project):
    code = """
    @app.agent(concurrency=1)
    async def child(ctx, brief):
        await ctx.sleep("1h")

    @app.agent(concurrency=1, delegation={"allow": ["child"]})
    async def lead(ctx, brief):
        await ctx.join([ctx.delegate("child", name) for name in "ab"])
    """
    async with project(code) as world:
        began = world.now
        await world.result(await world.delegate("lead", "Go"))
        assert world.now - began == 2 * limits.HOUR


SDK_THINKER = 'import agents\napp.openai_agent(agents.Agent("thinker"), model="default")'


@pytest.mark.parametrize(("code", "files"), [("", THINKER), (SDK_THINKER, {})], ids=["model", "sdk"])
async def test_requests_keep_to_the_rate_of_their_model(project, server, code, files):
    async with project(code, settings=models(default={"rate": "2/m", "concurrency": 1}), **files) as world:
        began, times = world.now, []
        server.script = lambda _: times.append(world.now - began) or "Done"
        for session in [await world.delegate("thinker", "Go") for _ in range(5)]:
            assert await world.result(session) == "Done"
        assert times == [0, 0, 60, 60, 120]


async def test_a_429_pauses_every_caller_and_costs_no_budget(project, server):
    async with project("", agents_thinker="{prompt: Think., limits: {max_requests: 1}}") as world:
        began, times = world.now, []
        server.script = lambda _: (
            times.append(world.now - began) or (ScriptedFailure(429, retry_after=20) if len(times) < 9 else "Done")
        )
        first = await world.delegate("thinker", "Go")
        await world.settle()
        second = await world.delegate("thinker", "Go")
        await world.settle()
        assert (times, queued(world)) == ([0], [first, second])
        assert [await world.result(first), await world.result(second)] == ["Done", "Done"]
        assert sum((event.usage for event in world.events(ev.Spent)), NO_USAGE).requests == 2


@pytest.mark.parametrize(("retry_after", "waited"), [(None, 91), (25, 75), (100, 0)])
async def test_a_request_is_sent_again_for_as_long_as_its_patience(project, server, retry_after, waited):
    server.script = lambda _: ScriptedFailure(429, "Slow down.", retry_after)
    async with project("", settings=models(default={"patience": "90s"}), **THINKER) as world:
        began, error = world.now, (await world.outcome(await world.delegate("thinker", "Go"))).error
        assert (error.code, world.now - began) == ("model_rate_limit", waited)
        assert "Slow down." in error.message and "`patience`" in error.message


@pytest.mark.parametrize("retry_after", [None, 0])
async def test_an_outage_is_retried_for_two_minutes(project, server, retry_after):
    server.script = lambda _: ScriptedFailure(503, retry_after=retry_after)
    async with project("", **THINKER) as world:
        began, error = world.now, (await world.outcome(await world.delegate("thinker", "Go"))).error
        assert (error.code, len(server.requests)) == ("model_unavailable", 10)
        assert limits.MODEL_OUTAGE <= world.now - began < 2 * limits.MODEL_OUTAGE


@pytest.mark.parametrize(("status", "asked"), [(503, 3), (401, 3), (404, 3), (429, 3), (400, 1)])
async def test_fallbacks_are_tried_in_order_each_under_its_own_limits(project, server, status, asked):
    server.script = lambda request: "Done" if request.model == "third" else ScriptedFailure(status)
    second = {"concurrency": 1, "patience": "0s"}
    entries = models(default={"fallback": ["second", "third"], "patience": "0s"}, second=second, third={"rate": "1/s"})
    async with project("", settings=entries, **THINKER) as world:
        outcome = await world.outcome(await world.delegate("thinker", "Go"))
        assert [request.model for request in server.requests] == ["default", "second", "third"][:asked]
        assert outcome.status == ("completed" if asked == 3 else "failed")


async def test_when_every_fallback_fails_the_error_tells_of_each(project, server):
    server.script = lambda request: ScriptedFailure(404, f"No {request.model} here.")
    async with project("", settings=models(default={"fallback": "spare"}, spare={}), **THINKER) as world:
        message = (await world.outcome(await world.delegate("thinker", "Go"))).error.message
        assert "No default here." in message and "No spare here." in message


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("rate=5", "as in 300/m"),
        ('rate="0/s"', "as in 300/m"),
        ('rate="1.5/s"', "as in 300/m"),
        ('rate={"limit": "5/d"}', "as in 300/m"),
        ("concurrency=0", "at least 1"),
        ("concurrency=True", "not true or false"),
        ('concurrency={"limit": 2, "pre": "tenant"}', "limit, per"),
        ('concurrency={"per": "tenant"}', "required"),
    ],
)
def test_a_wrong_limit_is_refused_with_its_fix(load, option, advice):
    with pytest.raises(InvalidDefinitions, match=advice):
        load(CALLER % option)
