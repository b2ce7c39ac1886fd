"""The types of node, their order, and their timeouts and retries."""

import json
from datetime import datetime

import pydantic
import pytest

import retinue
from mission_runs.plans import anchor, check, echo, effect, mission, sections, step, tasks, think
from support.waiting import open_requests, until

TWICE = {"maxAttempts": 2, "backoffMs": 0}


def lasted(task):
    return (datetime.fromisoformat(task.ended) - datetime.fromisoformat(task.created)).total_seconds()


async def test_every_type_of_node_is_a_task_that_names_its_step(client, system, server, name):
    server.script = ["Thought", "Piloted"]
    config = mission(
        echo("find", "{{topic}}", phase="gather"),
        think(),
        step("ask", "delegate", agent="pilot", task="Judge {{steps.think}}", llm="big"),
        check("check", "pii", phase="validate"),
        step("sign", "human_input", phase="validate", prompt="Send {{steps.ask}}?", to=["editor"]),
        anchors=[
            anchor("pick", "router", {"routes": [{"to": "send"}]}),
            anchor(
                "send", "subgraph", {"graphId": "child", "inputMapping": {"ledger": name, "value": "{{steps.ask}}"}}
            ),
        ],
    )
    await client.start_mission(config, {"topic": "Brest"}, session=name)
    [request] = await open_requests(client, name)
    assert (request.question, request.args, request.to) == ("Send Piloted?", {"result": "Piloted"}, ("editor",))
    assert (await client.graph(name)).value["tasks"]["1"]["state"]["phase"] == "validate"
    await client.approve(request.id)
    assert ((await client.result(name)).result, system.ledger.read(name)) == ("Piloted", ["Piloted"])
    assert [(task.step, task.kind, task.reused) for task in await tasks(client, name)] == [
        ("find", "tool", False),
        ("think", "agent", False),
        ("ask", "agent", False),
        ("check", "guardrail", False),
        ("sign", "approval", False),
        ("pick", "guardrail", False),
        ("send", "mission", False),
        ("inner", "tool", False),
    ]
    thought, delegated = server.requests
    assert (sections(thought)["steps.find"], delegated.user_text, delegated.model) == (
        "Brest",
        "Judge Thought",
        "large",
    )


async def test_a_step_starts_as_soon_as_what_it_needs_has_ended(client, system, name):
    config = mission(
        effect("slow", name, gate=name),
        effect("quick", name, needs=[]),
        effect("next", name, gate=name, needs=["quick"]),
        echo("join", ["{{steps.slow}}", "{{steps.next}}"]),
    )
    await client.start_mission(config, {}, session=name)
    await until(lambda: sorted(system.ledger.read(name)) == ["next", "quick", "slow"])
    assert (await client.graph(name)).value["tasks"]["1"]["state"]["on"] == [2, 4]
    system.ledger.open_gate(name)
    assert (await client.result(name)).result == ["slow", "next"]


async def test_a_failed_step_fails_the_mission_without_waiting_for_the_others(client, run, name):
    result = await run(mission(step("sign", "human_input"), effect("bad", name, fails=1, needs=[]), echo("end", 1)))
    assert (result.error.code, result.error.message) == ("exception", "Step bad: ValueError: Not yet.")
    assert [task.status for task in await tasks(client, name)] == ["aborted", "failed"]


@pytest.mark.parametrize(
    ("topic", "personality", "expected"),
    [
        ("skip", {}, [None, "b"]),
        ("stop", {}, "stop"),
        ("go", {"traits": {"haste": 1}}, ["a", "b"]),
        ("go", {"traits": {"haste": 1}, "traitRouting": True}, [None, "b"]),
        ("go", {"traits": {"haste": 0.1}, "traitRouting": True}, ["a", "b"]),
    ],
)
async def test_a_router_skips_forward(run, topic, personality, expected):
    def when(subject, field, schema):
        return {"properties": {subject: {"properties": {field: schema}, "required": [field]}}}

    routes = [
        {"when": when("input", "topic", {"const": "skip"}), "to": "b"},
        {"when": when("steps", "first", {"const": "stop"}), "to": "end"},
        {"when": when("traits", "haste", {"minimum": 0.5}), "to": "b"},
    ]
    steps = echo("first", "{{topic}}"), echo("a", "a"), echo("b", ["{{steps.a}}", "b"])
    router = anchor("pick", "router", {"routes": routes}, after="first")
    result = await run(mission(*steps, anchors=[router], policies={"personality": personality}), topic=topic)
    assert result.result == expected


async def test_a_retry_policy_pauses_and_gives_up(client, run, name):
    policy = {"maxAttempts": 3, "backoff": "linear", "backoffMs": 50}
    assert (await run(mission(effect("a", name, fails=2, retryPolicy=policy)))).result == "a"
    assert [task.name for task in await tasks(client, name)] == ["effect", "retry after exception"] * 2 + ["effect"]
    first, second = (lasted(task) for task in await tasks(client, name) if task.kind == "timer")
    assert first >= 0.049 and second >= 0.099
    assert "Tried 3 times" in (await run(mission(effect("b", name, fails=3, retryPolicy=policy)))).error.message


async def test_a_retried_node_repeats_no_call_that_had_finished(system, run, name):
    result = await run(mission(step("pay", "delegate", agent="clerk", task=name, retryPolicy=TWICE)))
    assert (result.result, system.ledger.read(name)) == ("filed", ["paid", "filed", "filed"])


@pytest.mark.parametrize(("effect_class", "tries"), [("external", 1), ("read", 1), ("read, and deployed", 2)])
async def test_a_call_that_timed_out_is_tried_again_only_if_that_is_safe(
    client, system, run, name, effect_class, tries
):
    if effect_class == "read, and deployed":
        result = await run("repeatable", ledger=name)
    else:
        slow = effect("slow", name, gate=name, timeout=100, retryPolicy=TWICE, effectClass=effect_class)
        result = await run(mission(slow))
    system.ledger.open_gate(name)
    assert (result.error.code, "may have taken effect" in result.error.message) == ("timeout", tries == 1)
    calls = [task for task in await tasks(client, name) if task.kind == "tool"]
    assert (len(calls), any(task.blocked for task in calls)) == (tries, False)


async def test_a_pure_node_runs_a_once_tool(run, name):
    assert (await run(mission(effect("a", name, effectClass="pure")))).result == "a"


async def test_a_rejection_fails_the_mission(client, system, name):
    config = mission(step("sign", "human_input"), effect("a", name))
    await client.start_mission(config, {}, session=name)
    await client.reject((await open_requests(client, name))[0].id)
    assert ((await client.result(name)).error.code, system.ledger.read(name)) == ("rejected", [])


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([effect("no", "unused", "forbidden", retryPolicy=TWICE)], "denied"),
        ([echo("a", "Go!"), check("no", "calm", "block", retryPolicy=TWICE)], "blocked"),
        ([echo("a", {}), echo("no", "{{steps.a.lost}}", retryPolicy=TWICE)], "invalid"),
    ],
)
async def test_a_refusal_is_not_retried(client, run, name, steps, code):
    assert (await run(mission(*steps))).error.code == code
    assert [task.step for task in await tasks(client, name)].count("no") == 1


async def test_a_subgraph_gets_the_missions_input_unless_it_is_mapped(run, name):
    config = mission(echo("a", 1), anchors=[anchor("sub", "subgraph", {"graphId": "child"})])
    assert (await run(config, ledger=name, value="whole")).result == "whole"
    assert "Step sub: The input does not fit the mission child" in (await run(config, ledger=name)).error.message


async def test_a_delegate_step_can_be_a_best_of(run, server):
    server.script = lambda request: '{"scores": [1, 2]}' if "Score how" in request.user_text else request.model
    best_of = {"n": 2, "models": ["default", "big"], "judge": "default", "rubric": "Be right"}
    assert (await run(mission(step("ask", "delegate", agent="pilot", bestOf=best_of)))).result == "large"


@pytest.mark.parametrize(
    ("config", "input", "problem"),
    [
        (mission(echo("a", "{{lost}}")), {}, "lost"),
        (mission(echo("a", 1), policies={"guardrails": ["clam"]}), {}, "Did you mean 'calm'"),
        (mission(echo("a", 1), inputSchema={"required": ["topic"]}), {}, "inputSchema"),
    ],
)
async def test_a_broken_mission_or_input_is_refused_before_anything_runs(client, name, config, input, problem):
    with pytest.raises(retinue.RetinueError, match=problem):
        await client.start_mission(config, input, session=name)
    with pytest.raises(retinue.RetinueError, match="unknown_session"):
        await client.summary(name)


async def test_a_builders_mission_runs(run, server):
    class Topic(pydantic.BaseModel):
        topic: str

    class Answer(pydantic.BaseModel):
        answer: str

    server.script = lambda request: json.dumps({"answer": sections(request)["goal"]})
    built = retinue.mission("built").input(Topic).goal("What is {{topic}}?").returns(Answer).planner(max_steps=1)
    assert (await run(built.compile(), topic="ebb")).result == {"answer": "What is ebb?"}


async def test_more_steps_than_fit_one_commit_run_side_by_side(run):
    steps = [echo(f"s{number}", number, needs=[]) for number in range(510)]
    assert (await run(mission(*steps, echo("end", ["{{steps.s0}}", "{{steps.s509}}"])))).result == [0, 509]
