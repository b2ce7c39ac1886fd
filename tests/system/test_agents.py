"""Python agents on a real system. The brief of the agent `script` is its body."""

import asyncio
import json
from textwrap import dedent

import pytest

import retinue
from support.waiting import closed, open_requests, until


async def run(client, body, agent="script", session=None):
    return await client.run(agent, dedent(body).strip(), session=session)


async def result_of(client, body, **options):
    result = await run(client, body, **options)
    assert result.status == "completed", result.error
    return result.result


async def test_steps_calls_and_children_give_their_results(client, system, name):
    body = """
        first = await ctx.step(write, me, (1, 2))
        second = await ctx.call(note, me, value=first)
        cited = {"source_id": "policy", "revision": "r1"}
        third = await ctx.delegate("echo", retinue.DelegationInput("Read", "Be brief", cited))
        return [first, second, third]
    """
    result = await run(client, body, session=name)
    echoed = {"task": "Read", "constraints": ["Be brief"], "evidence": ["Refunds up to 100."]}
    assert result.result == [[1, 2], {"value": [1, 2]}, echoed]
    assert result.usage.tool_calls == 1
    assert len(system.ledger.read(name)) == 2


async def test_a_join_gives_outcomes_in_order(client):
    body = """
        calls = [ctx.delegate("helper", "return 1"), ctx.delegate("helper", "1 / 0"), ctx.delegate("nobody", "Go")]
        return [[o.status, o.result, o.error and o.error.code] for o in await ctx.join(calls)]
    """
    assert await result_of(client, body) == [
        ["completed", 1, None],
        ["failed", None, "exception"],
        ["failed", None, "unknown_agent"],
    ]


async def test_a_join_of_more_children_than_fit_one_step(client):
    body = 'return [o.result["task"] for o in await ctx.join(ctx.delegate("echo", str(n)) for n in range(1200))]'
    assert await result_of(client, body) == [str(n) for n in range(1200)]


async def test_fail_fast_withdraws_a_siblings_approval(client, system, name):
    body = """
        calls = [ctx.call(refund, me, 5), ctx.delegate("helper", f"await ctx.step(gate, me); 1 / 0")]
        return [o.status for o in await ctx.join(calls, policy="failFast")]
    """
    await client.delegate("script", dedent(body), session=name)
    [request] = await open_requests(client, name)
    system.ledger.open_gate(name)
    assert (await client.result(name)).result == ["aborted", "failed"]
    with pytest.raises(retinue.RetinueError, match="withdrawn"):
        await client.approve(request.id)
    assert system.ledger.read(name) == []


async def test_gather_runs_steps_and_calls_side_by_side(client, name):
    body = """
        opener = lambda: (FOLDER / f"{me}.gate").touch()
        return await asyncio.gather(ctx.step(gate, me), ctx.step(opener), ctx.call(repeat, "a", 2), ctx.sleep(0.01))
    """
    assert await result_of(client, body, session=name) == [None, None, "aa", None]


@pytest.mark.parametrize(
    "body",
    [
        "async def branch(): await ctx.sleep(0)\nawait asyncio.gather(branch(), branch())",
        "async def inner(): await ctx.sleep(0)\nawait ctx.step(inner)",
        "await ctx.step(lambda: ctx.sleep(0))",
    ],
)
async def test_calls_that_a_replay_could_not_order_are_refused(client, body):
    result = await run(client, body)
    assert result.status == "failed"
    assert "ctx.join" in result.error.message


@pytest.mark.parametrize(
    ("call", "code", "says"),
    [
        ("ctx.step(lambda: 1 / 0)", "exception", "ZeroDivisionError"),
        ("ctx.step(object)", "invalid", "cannot be recorded"),
        ('ctx.call(misbehave, "raise")', "exception", "ValueError"),
        ('ctx.call(misbehave, "exit")', "exception", "SystemExit"),
        ('ctx.call(misbehave, "base")', "exception", "BaseException"),
        ('ctx.call(misbehave, "stop")', "exception", "StopIteration"),
        ('ctx.call(misbehave, "object")', "invalid", "cannot be recorded"),
        ('ctx.call(repeat, "a", "many")', "invalid", "times"),
        ('ctx.call("repaet")', "unknown_tool", "repeat"),
        ("ctx.call(delete_everything, me)", "denied", "rule"),
        ('ctx.delegate("helper", "await ctx.call(delete_everything, me)")', "denied", "rule"),
        ('ctx.delegate("typed", "1")', "not_allowed", "Choose from"),
        ('ctx.delegate("typed", "1", background=True)', "not_allowed", "Choose from"),
        ('ctx.delegate("echo", " ")', "invalid", "blank"),
        ('ctx.delegate("echo", "x" * 70_000)', "oversized", "delegation_max_bytes"),
        ('ctx.delegate("echo", {"task": "Go", "evidence": {"source_id": "policy", "revision": "r0"}})', "stale", "r1"),
        ('ctx.delegate("helper", {"task": "1", "evidence": {"source_id": "secret", "revision": "r1"}})', "missing", ""),
        ("ctx.sleep(-1)", "invalid", "sleep"),
        ('ctx.ask_user("")', "invalid", "blank"),
    ],
)
async def test_a_call_that_does_not_complete_raises_task_failed(client, call, code, says):
    body = f"try:\n    await {call}\nexcept retinue.TaskFailed as error:\n    return [error.code, error.message]"
    got, message = await result_of(client, body)
    assert got == code
    assert says in message


async def test_depth_stops_an_agent_that_always_delegates_and_names_the_chain(client):
    result = await client.run("recursive", "Go")
    assert (result.status, result.error.code) == ("failed", "max_depth")
    assert " > ".join(["recursive"] * 5) in result.error.message


async def test_max_children_refuses_the_rest_and_records_them(client, name):
    body = 'return [o.error and o.error.code for o in await ctx.join([ctx.delegate("echo", "Go") for _ in range(3)])]'
    assert await result_of(client, body, agent="thrifty", session=name) == [None, None, "max_children"]
    [refused] = await client.describe(name, [4])
    assert (refused.status, refused.name, refused.attempts) == ("refused", "echo", 0)


async def test_a_result_is_checked_against_the_output_schema(client):
    assert (await client.run("typed", "7")).result == 7
    assert (await client.run("typed", '"seven"')).error.code == "invalid_output"


async def test_large_values_go_through_the_object_store(client):
    body = """
        text = await ctx.call(repeat, "aé", 3_000_000)
        return await ctx.step(lambda: text + "!")
    """
    assert await result_of(client, body) == "aé" * 3_000_000 + "!"


async def test_an_agent_is_completing_until_its_children_end(client, system, name):
    await client.delegate("script", 'ctx.call(note, me, 1, then_wait_for=me)\nreturn "early"', session=name)
    await until(lambda: system.ledger.read(name))
    assert (await client.graph(name)).value["tasks"]["1"]["state"] == {"status": "completing", "outcome": "completed"}
    assert (await client.get(name)).status == "live"
    system.ledger.open_gate(name)
    assert (await client.result(name)).result == "early"


async def test_background_work_outlives_its_caller_and_the_result(client, system, name):
    body = (
        'return await ctx.delegate("helper", "await ctx.step(gate, me); await ctx.step(write, me, 1)", background=True)'
    )
    assert await result_of(client, body, session=name) == 2
    [node] = (await client.graph(name)).value["tasks"].values()
    assert (node["background"], node["conversationId"], "owner" in node) == (True, 1, False)
    system.ledger.open_gate(name)
    await closed(client, name)
    assert system.ledger.read(name) == [1]


async def test_an_abort_cancels_every_leaf_and_runs_handlers_bottom_up(client, system, name):
    def with_handler(who, body):
        return f"try:\n    {body}\nexcept asyncio.CancelledError:\n    await ctx.step(write, me, {who!r})\n    raise"

    looping = with_handler("leaf", "await ctx.step(write, me + '-loop', 1); await ctx.step(gate, 'never')")
    middle = with_handler(
        "middle", f"await ctx.join([ctx.delegate('helper', {looping!r}), ctx.call(refund, me, 5), ctx.sleep('1d')])"
    )
    top = with_handler(
        "top",
        "await ctx.delegate('echo', 'kept'); ctx.delegate('helper', 'await ctx.sleep(9999)', background=True); "
        f"await ctx.delegate('helper', {middle!r})",
    )
    await client.delegate("script", top, session=name)
    await open_requests(client, name)
    await until(lambda: system.ledger.read(f"{name}-loop"))
    await client.abort(name)
    assert (await client.result(name)).status == "aborted"
    await closed(client, name)
    assert system.ledger.read(name) == ["leaf", "middle", "top"]
    assert system.ledger.read(f"{name}-loop") == [1]
    assert await client.inbox(name) == []
    assert (await client.describe(name, [2]))[0].result["task"] == "kept"


async def test_an_aborted_once_call_says_that_it_may_have_happened(client, system, name):
    await client.delegate("script", 'await ctx.call(send, me, 1, then_wait_for="never")', session=name)
    await until(lambda: system.ledger.read(name))
    await client.abort(name)
    await closed(client, name)
    [call] = await client.describe(name, [2])
    assert call.status == "aborted"
    assert "may have taken effect" in call.error.message


async def test_a_sleep_lasts_and_a_waiting_task_holds_no_worker(client, name):
    body = """
        before = await ctx.step(time.time)
        await ctx.sleep("300ms")
        return await ctx.step(time.time) - before
    """
    assert await result_of(client, body, session=name) >= 0.3
    assert [task.attempts for task in await client.describe(name, [1, 2])] == [2, 0]


async def test_describe_sums_spend_up_the_tree(client, name):
    await result_of(client, """await ctx.delegate("helper", "await ctx.call(repeat, 'a', 1)")""", session=name)
    tasks = await client.describe(name, [1, 2, 3])
    assert [(t.name, t.parent, t.usage.tool_calls) for t in tasks] == [
        ("script", None, 1),
        ("helper", 1, 1),
        ("repeat", 2, 1),
    ]
    assert all(task.created <= task.started <= task.ended for task in tasks)


async def test_results_can_be_listed_from_a_cursor(client):
    page = await client.results()
    while page.results:
        page = await client.results(page.cursor)
    sessions = [(await client.run("echo", f"Number {n}")).session for n in range(3)]
    later = await client.results(page.cursor)
    assert [result.session for result in later.results if result.session in sessions] == sessions


async def test_the_blocking_client(system, name):
    def script():
        with system.blocking_client() as client:
            session = client.delegate("script", "return await ctx.ask_user('Which?')", session=name)
            for frame in client.watch(session):
                if any(node["kind"] == "question" for node in frame.value["tasks"].values()) and client.inbox(session):
                    client.answer(client.inbox(session)[0].id, "This one")
            return client.result(session).result

    assert await asyncio.to_thread(script) == "This one"


async def test_a_mission_passes_results_on_in_the_order_of_its_phases(client, system, name):
    topic = "{{ledger}} & <b>"
    await client.start_mission("review", {"topic": topic, "ledger": name}, session=name)
    [request] = await open_requests(client, name)
    assert (request.question, request.args["result"]["task"]) == (f"Publish {topic}?", f"Read {topic}")
    assert (await client.graph(name)).value["tasks"]["1"]["state"]["phase"] == "validate"
    await client.approve(request.id)
    assert (await client.result(name)).result == {"value": f"Read {topic}"}
    assert [line["value"] for line in system.ledger.read(name)] == [topic, f"Read {topic}"]


async def test_a_rejection_fails_a_mission(client, system, name):
    await client.start_mission("review", {"topic": "Fees", "ledger": name}, session=name)
    await client.reject((await open_requests(client, name))[0].id, note="Not yet")
    result = await client.result(name)
    assert (result.status, result.error.code) == ("failed", "rejected")
    assert "sign-off" in result.error.message
    assert len(system.ledger.read(name)) == 1


async def test_a_mission_can_come_with_its_request(client):
    step = {
        "id": "twice",
        "action": "tool_call",
        "phase": "gather",
        "toolName": "repeat",
        "args": {"text": "a", "times": 2},
    }
    config = {"name": "Own", "goalTemplate": "Go", "plannerConfig": {"maxSteps": 1, "plan": {"steps": [step]}}}
    assert (await client.compile_mission(config))["order"] == ["twice"]
    assert (await client.result(await client.start_mission(config))).result == "aa"
    with pytest.raises(retinue.RetinueError, match="repeat"):
        await client.start_mission(json.loads(json.dumps(config).replace("repeat", "repaet")))


async def test_a_fault_in_an_abort_handler_is_logged_and_changes_no_outcome(client, system, name):
    await client.delegate("script", "try: await ctx.ask_user('Well?')\nfinally: raise KeyError(me)", session=name)
    await open_requests(client, name)
    await client.abort(name)
    assert (await client.result(name)).status == "aborted"
    await until(lambda: f"KeyError: '{name}'" in (system.data / "logs" / "worker.log").read_text())
