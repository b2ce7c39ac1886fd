"""A `once` call that may have taken effect runs again only if a person says so, whoever asks for it."""

import json
import textwrap

import pytest

from retinue.testing import ScriptedFailure
from retinue_proto import events as ev
from retinue_proto.base import failure
from retinue_proto.doubts import format_1_doubt, may_have_taken_effect
from retinue_proto.tasks import TaskSpec
from support.scripts import calls, told

PAY = """
ends = []

@app.tool({options})
async def pay(amount: int, note: str = ""):
    end = ends.pop(0) if ends else "paid"
    if end == "declined":
        raise retinue.NotDone("The card was declined.")
    ran.append(amount)
    if end == "raises":
        raise TimeoutError("The bank did not answer.")
    if end == "hangs":
        await asyncio.Event().wait()
    return object() if end == "unrecordable" else end

@app.agent
async def clerk(ctx, brief):
    return await ctx.call(pay, amount=900)

@app.agent(delegation=dict(allow=["clerk"]))
async def lead(ctx, brief):
    for attempt in range(3):
        try:
            return await ctx.delegate("clerk", f"Try {{attempt}}")
        except retinue.TaskFailed as error:
            if error.code == "rejected":
                raise
"""
ONCE, UNDECLARED = PAY.format(options='effect="once"'), PAY.format(options="")


def mission(step):
    step = {"id": "a", "phase": "deliver", "retryPolicy": {"maxAttempts": 3}} | step
    return json.dumps({"goalTemplate": "Pay", "plannerConfig": {"plan": {"steps": [step]}}})


async def held(world):
    """The one request that the session comes to rest on."""
    await world.settle()
    while not world.requests:
        world.pass_time()
        await world.settle()
    [(key, request)] = world.requests.items()
    return key, request


@pytest.mark.parametrize(
    ("code", "end", "error"),
    [(ONCE, "raises", "exception"), (ONCE, "unrecordable", "invalid"), (UNDECLARED, "unrecordable", "invalid")],
)
async def test_a_retry_of_the_session_asks_first_and_a_no_is_remembered(project, code, end, error):
    async with project(code) as world:
        world.app["ends"].append(end)
        first = await world.delegate("clerk", "Go")
        assert (await world.outcome(first)).error.code == error

        second = world.retry(first)
        key, request = await held(world)
        assert (request.kind, request.tool, world.ran) == ("approval", "pay", [900])
        assert f"session {first}, and may have taken effect" in request.question
        world.decide(key, "reject")
        assert (await world.outcome(second)).error.code == "rejected"

        third = world.retry(second)
        world.decide((await held(world))[0], "approve")
        assert (await world.result(third), world.ran) == ("paid", [900, 900])
        assert world.events(ev.SessionClosed)[-1].doubts == ()


@pytest.mark.parametrize(("code", "end", "ran"), [(ONCE, "declined", [900]), (UNDECLARED, "raises", [900, 900])])
async def test_a_retry_asks_nobody_after_not_done_or_for_a_tool_that_declares_nothing(project, code, end, ran):
    async with project(code) as world:
        world.app["ends"].append(end)
        first = await world.delegate("clerk", "Go")
        assert (await world.outcome(first)).error.code == "exception"
        assert (await world.result(world.retry(first)), world.ran) == ("paid", ran)


async def test_an_effect_that_is_declared_only_before_the_retry_counts(project, load):
    async with project(UNDECLARED) as world:
        world.app["ends"].append("raises")
        first = await world.delegate("clerk", "Go")
        await world.outcome(first)
        world.catalog, _ = load(ONCE)
        world.retry(first)
        assert ((await held(world))[1].kind, world.ran) == ("approval", [900])


async def test_a_retry_asks_though_the_call_has_moved_in_the_tree(project):
    code = ONCE + (
        "\n@app.agent(delegation=dict(allow=['clerk']))"
        "\nasync def moody(ctx, brief):"
        "\n    return await (ctx.delegate('clerk', 'Go') if ran else ctx.call(pay, amount=900))"
    )
    async with project(code) as world:
        world.app["ends"].append("raises")
        first = await world.delegate("moody", "Go")
        await world.outcome(first)
        world.retry(first)
        assert ((await held(world))[1].path, world.ran) == (("moody", "clerk"), [900])


@pytest.mark.parametrize(
    "step",
    [
        {"action": "tool_call", "toolName": "pay", "args": {"amount": 900}},
        {"action": "delegate", "agent": "clerk", "task": "Go"},
        {"action": "reasoning", "tools": ["pay"]},
    ],
    ids=lambda step: step["action"],
)
async def test_a_retry_policy_asks_first(project, server, step):
    server.script = lambda request: ScriptedFailure(400) if request.turn else calls(("pay", {"amount": 900}))
    async with project(ONCE, missions_bill=mission(step)) as world:
        world.app["ends"].append("raises")
        world.start_mission("bill", {})
        if step["action"] == "reasoning":  # The model has heard of the failure, which stands. So it asks again itself.
            server.script = lambda request: (
                ScriptedFailure(400) if len(server.requests) == 2 else calls(("pay", {"amount": 900}))
            )
        assert ((await held(world))[1].tool, world.ran) == ("pay", [900])


async def test_code_that_tries_again_through_another_job_asks_first(project):
    async with project(ONCE) as world:
        world.app["ends"].append("raises")
        session = await world.delegate("lead", "Go")
        world.decide((await held(world))[0], "reject")
        assert ((await world.outcome(session)).error.code, world.ran) == ("rejected", [900])


async def test_a_model_that_tries_again_asks_first_and_another_call_does_not(project, server):
    same, other = '{"note": "x",  "amount": 900.0}', {"amount": 5, "note": "x"}
    server.script = [calls(("pay", {"amount": 900, "note": "x"})), calls(("pay", other)), calls(("pay", same)), "Done"]
    async with project(ONCE, agents_payer="prompt: Pay.\ntools: [pay]") as world:
        world.app["ends"].append("raises")
        session = await world.delegate("payer", "Go")
        key, _ = await held(world)
        assert world.ran == [900, 5]
        world.decide(key, "approve")
        assert (await world.result(session), told(server.requests[-1])[-1]) == ("Done", "paid")


@pytest.mark.parametrize("end", ["hangs", "declined"])
async def test_a_retry_shows_and_pays_what_a_person_edited(project, end):
    async with project(PAY.format(options='effect="once", approval=True')) as world:
        world.app["ends"].append(end)
        first = await world.delegate("clerk", "Go")
        world.decide((await held(world))[0], "approve", args={"amount": 90})
        if end == "hangs":
            await world.run_until(lambda: world.ran)
            world.kill_worker()
            assert json.loads((await held(world))[1].args) == {"amount": 90}
            world.abort(first)
        await world.outcome(first)
        world.ran.clear()

        second = world.retry(first)
        key, request = await held(world)
        assert json.loads(request.args) == {"amount": 90}
        world.decide(key, "approve")
        assert (await world.result(second), world.ran) == ("paid", [90])


async def test_a_retry_policy_of_the_tool_goes_on_only_after_not_done(project):
    async with project(PAY.format(options='effect="once", retry=dict(attempts=5)')) as world:
        world.app["ends"] += ["declined", "declined", "raises"]
        error = (await world.outcome(await world.delegate("clerk", "Go"))).error
        assert (error.code, error.message.endswith("Tried 3 times."), world.ran) == ("exception", True, [900])


@pytest.mark.parametrize("effect", ['effect="once", ', ""])
async def test_a_timeout_goes_to_a_person_and_is_not_retried(project, effect):
    async with project(PAY.format(options=f'{effect}timeout="10ms", retry=dict(attempts=5)')) as world:
        world.app["ends"].append("hangs")
        session = await world.delegate("clerk", "Go")
        key, request = await held(world)
        assert (request.kind, "timeout of 10ms" in request.question, world.ran) == ("unknown_outcome", True, [900])
        world.decide(key, "done", answer="checked")
        assert (await world.result(session), world.ran) == ("checked", [900])


async def test_a_call_that_was_never_entered_just_runs_after_a_crash(project):
    code = """
    gate = asyncio.Event()

    @app.resource
    async def bank():
        ran.append("opening")
        await gate.wait()

    @app.tool(effect="once")
    async def pay(_: Annotated[None, retinue.Use(bank)]):
        ran.append("paid")

    @app.agent
    async def clerk(ctx, brief):
        await ctx.call(pay)
    """
    async with project(code) as world:
        session = await world.delegate("clerk", "Go")
        await world.run_until(lambda: world.ran)
        world.kill_worker()
        world.app["gate"].set()
        await world.result(session)
        assert (world.ran, world.events(ev.RequestOpened)) == (["opening", "opening", "paid"], [])


def with_agent(body, options='effect="once"'):
    return PAY.format(options=options) + "\n@app.agent\nasync def twice(ctx, brief):\n" + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("amount=900", "amount=900, note=''"),
        ("amount=900, note=''", "amount=900.0"),
        ("amount=900, note='x' * 100_000", "note='x' * 100_000, amount=900"),
    ],
)
async def test_the_same_call_is_known_however_it_is_written(project, first, second):
    async with project(with_agent(f"await ctx.join([ctx.call(pay, {first})])\nawait ctx.call(pay, {second})")) as world:
        world.app["ends"].append("raises")
        await world.delegate("twice", "Go")
        assert ((await held(world))[1].kind, world.ran) == ("approval", [900])


async def test_a_call_that_a_person_has_yet_to_decide_on_holds_back_the_same_call(project):
    body = "ctx.call(pay, 900)\nawait ctx.sleep('1m')\nawait ctx.call(pay, 900)"
    async with project(with_agent(body, 'effect="once", timeout="200ms"')) as world:
        world.app["ends"].append("hangs")
        await world.delegate("twice", "Go")
        await world.run_until(lambda: world.requests)
        world.pass_time()
        await world.settle()
        assert ([each.kind for each in world.requests.values()], world.ran) == (["unknown_outcome", "approval"], [900])


@pytest.mark.parametrize(("then", "requests"), [("pass", 1), ("await call", 0)])
async def test_a_call_that_completed_but_lost_a_race_is_not_repeated_unasked(project, then, requests):
    body = (
        "timer = ctx.sleep(1)\nawait timer\ncall = ctx.call(pay, 900)\nawait ctx.sleep('1m')\n"
        f"assert (await ctx.first([call, timer]))[0] == 1\n{then}\nawait ctx.call(pay, 900)"
    )
    async with project(with_agent(body)) as world:
        await world.delegate("twice", "Go")
        for _ in range(2):
            await world.settle()
            world.pass_time()
        await world.settle()
        assert (len(world.requests), world.ran) == (requests, [900] * (2 - requests))


CALL = {"action": "tool_call", "toolName": "pay", "args": {"amount": 900}}


async def test_an_effect_class_lets_no_policy_repeat_a_declared_call(project):
    async with project(ONCE, missions_bill=mission(CALL | {"effectClass": "read"})) as world:
        world.app["ends"].append("raises")
        world.start_mission("bill", {})
        assert ((await held(world))[1].kind, world.ran) == ("approval", [900])


async def test_a_policy_keeps_an_edit_after_a_failure_that_left_no_doubt(project):
    async with project(PAY.format(options='effect="once", approval=True'), missions_bill=mission(CALL)) as world:
        world.app["ends"].append("declined")
        session = world.start_mission("bill", {})
        world.decide((await held(world))[0], "approve", args={"amount": 90})
        world.decide((await held(world))[0], "approve")
        assert (await world.result(session), world.ran) == ("paid", [90])


async def test_the_workers_own_declaration_counts_in_a_session_whose_catalog_has_none(project, load):
    files = {"missions_bill": mission(CALL)}
    undeclared, _ = load(UNDECLARED, **files)
    async with project(ONCE, **files) as world:
        world.catalog = undeclared
        world.app["ends"].append("raises")
        world.start_mission("bill", {})
        assert ((await held(world))[1].kind, world.ran) == ("approval", [900])


@pytest.mark.parametrize(
    ("code", "message", "is_in_doubt"),
    [
        ("invalid", "The result cannot be recorded (object has no JSON form).", True),
        ("oversized", "The value is 9000000 bytes as JSON, and the limit is 8388608.", True),
        ("invalid", "The arguments do not fit pay.", False),
        ("exception", "TimeoutError", True),
        ("rejected", "Rejected by ops.", False),
    ],
)
def test_a_failure_of_format_1_is_judged_by_its_error(code, message, is_in_doubt):
    call = TaskSpec("tool", "pay", once=True, declared_once=True)
    assert may_have_taken_effect(call, failure(code, message)) == is_in_doubt


@pytest.mark.parametrize(("code", "requests"), [(ONCE, 1), (UNDECLARED, 0)])
async def test_a_call_that_raised_under_format_1_holds_back_only_a_declared_one(project, code, requests):
    call = TaskSpec("tool", "pay", input=b'{"amount":900}', once=True)
    async with project(code) as world:
        await world.delegate("clerk", "Go", doubts=(format_1_doubt("old", call, failure("exception", "It broke.")),))
        await world.settle()
        assert (len(world.requests), len(world.ran)) == (requests, 1 - requests)
