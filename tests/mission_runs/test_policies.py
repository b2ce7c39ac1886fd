"""Guardrails and memory."""

import pytest

from mission_runs.plans import check, echo, effect, mission, sections, step, tasks, think
from support.scripts import calls, repeat_results, told
from support.waiting import open_requests, until

RAW, CLEAN = "tides from ann@example.com", "tides from [EMAIL]"


def notes(request):
    return [text for section, text in sections(request).items() if section.startswith("recalled note")]


@pytest.fixture
def recall(run, server, name):
    """What a later session of the mission `name` finds."""

    async def recall(topic="tides", mission_name=name, **policy):
        server.script = ["Done"]
        await run(mission(think(task=topic), name=mission_name, policies={"memory": {"write": False} | policy}))
        return notes(server.requests[-1])

    return recall


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize(("on_violation", "left"), [("warn", RAW), ("sanitize", CLEAN), ("block", None)])
async def test_only_what_a_guardrail_left_goes_on(client, system, run, recall, name, as_node, on_violation, left):
    policy = {} if as_node else {"guardrails": {"output": ["pii"], "onViolation": on_violation}}
    guard = [check("guard", "pii", on_violation)] if as_node else []
    later = effect("later", name, "{{steps.find}}", guardrailPolicy={}, memoryPolicy={"write": False})
    result = await run(mission(echo("find", RAW), *guard, later, name=name, policies=policy | {"memory": {}}))
    passed = [left] if left else []
    assert (result.result, system.ledger.read(name), await recall()) == (left, passed, passed)
    if left is None:
        assert result.error.code == "blocked"
        return
    [warning] = (await tasks(client, name))[1].warnings
    assert "personal data (EMAIL)" in warning
    assert warning in [event.detail for event in (await client.history(name)).events if event.event == "warned"]
    await until(lambda: any(warning in line and name in line for line in system.output.splitlines()))


async def test_from_behind_a_guardrail_node_only_checked_work_is_seen_or_kept(run, server, recall, name):
    server.script = ["Done"]
    steps = echo("a", f"early {RAW}"), echo("b", RAW), check("guard", "pii"), think(task="tides")
    await run(mission(*steps, name=name, policies={"memory": {}}))
    assert ("ann@" in server.requests[0].user_text, notes(server.requests[0])) == (False, [CLEAN])
    assert await recall() == [CLEAN]


async def test_guardrail_nodes_side_by_side_both_take_effect(run):
    steps = echo("a", f"{RAW}!"), check("one", "pii", needs=["a"]), check("two", "calm", needs=["a"])
    assert (await run(mission(*steps))).result == f"{CLEAN}."


async def test_input_guardrails_cover_what_each_node_is_given(client, system, server, name):
    server.script = ["Done"]
    steps = effect("a", name, "{{topic}}"), think(task="See {{topic}}"), step("sign", "human_input", prompt="{{topic}}")
    policy = {"input": ["pii"], "output": ["calm"], "onViolation": "sanitize"}
    config = mission(*steps, echo("end", "{{steps.sign.note}}", guardrailPolicy={}), policies={"guardrails": policy})
    await client.start_mission(config, {"topic": RAW}, session=name)
    [request] = await open_requests(client, name)
    await client.approve(request.id, note="Go!")
    assert (request.question, system.ledger.read(name), (await client.result(name)).result) == (CLEAN, [CLEAN], "Go.")
    assert ("ann@" in server.requests[0].user_text, sections(server.requests[0])["task"]) == (False, f"See {CLEAN}")


@pytest.mark.parametrize(("on_violation", "left"), [("warn", RAW), ("sanitize", CLEAN), ("block", None)])
async def test_output_guardrails_check_the_arguments_of_a_models_calls(
    client, system, run, server, name, on_violation, left
):
    server.script = [calls(("effect", {"ledger": name, "value": RAW})), "Done"]
    result = await run(mission(think(), policies={"guardrails": {"output": ["pii"], "onViolation": on_violation}}))
    assert system.ledger.read(name) == ([left] if left else [])
    assert ("ann@" in str(await client.transcript(name, 2))) is (left == RAW)
    if left:
        [warning] = (await tasks(client, name))[0].warnings
        assert (result.result, "personal data (EMAIL)" in warning) == ("Done", True)
    else:
        assert (result.error.code, result.usage.requests, result.usage.total_tokens > 0) == ("blocked", 1, True)


@pytest.mark.parametrize("strategy", ["linear", "tree-of-thought"])
async def test_input_guardrails_check_what_a_models_calls_give_back(run, server, strategy):
    def script(request):
        if not request.tools:
            return '{"scores": [1, 2, 3]}'
        return repeat_results(request) or calls(("echo", {"value": {"said": f"{RAW}!"}}), ("ann@example.com", {}))

    def config(on_violation):
        policy = {"input": ["pii", "calm"], "onViolation": on_violation}
        return mission(think(), planner={"strategy": strategy}, policies={"guardrails": policy})

    server.script = script
    found, refused = (await run(config("sanitize"))).result.split(" | ")
    assert (found, "no tool '[EMAIL]'" in refused) == (f'{{"said":"{CLEAN}."}}', True)
    server.requests.clear()
    assert ((await run(config("block"))).error.code, any(map(told, server.requests))) == ("blocked", False)


async def test_a_repaired_result_meets_the_guardrails_again(run, server):
    server.script = [f'["{RAW}"]']
    result = await run(mission(echo("a", RAW), check("guard", "pii"), returnsSchema={"type": "array"}))
    assert (result.result, sections(server.requests[0])["result"]) == ([CLEAN], CLEAN)


@pytest.mark.parametrize(
    ("consistency", "during", "seen", "kept_on_failure"),
    [
        ("live", True, ["before", "meanwhile", "own"], True),
        ("snapshot", False, ["before"], True),
        ("journaled", False, ["before", "own"], False),
    ],
)
async def test_consistency_says_when_notes_are_read_and_written(
    client, run, server, recall, name, consistency, during, seen, kept_on_failure
):
    def config(*steps, consistency="live"):
        return mission(*steps, name=name, policies={"memory": {"consistency": consistency}})

    await run(config(echo("a", "tides before")))
    steps = echo("a", "tides own"), step("sign", "human_input"), think(task="tides")
    session = await client.start_mission(config(*steps, consistency=consistency), {})
    [request] = await open_requests(client, session)
    assert ("tides own" in await recall()) is during
    await run(config(echo("a", "tides meanwhile")))
    server.script = ["Done"]
    await client.approve(request.id)
    await client.result(session)
    assert sorted(notes(server.requests[-1])) == [f"tides {word}" for word in seen]
    assert "tides own" in await recall()
    await run(config(echo("a", "tides doomed"), effect("b", name, fails=1), consistency=consistency))
    assert ("tides doomed" in await recall()) is kept_on_failure


@pytest.mark.parametrize(("scope", "reach"), [("session", 1), ("mission", 2), ("namespace", 3)])
async def test_a_scope_says_who_shares_a_note(run, server, recall, name, scope, reach):
    server.script = ["Done"]
    await run(mission(echo("a", name), think(task=name), name=name, policies={"memory": {"scope": scope}}))
    found = [notes(server.requests[0]), await recall(name), await recall(name, "another", scope="namespace")]
    assert found == [[name]] * reach + [[]] * (3 - reach)
    assert await recall(name, scope="session") == await recall(name, "another") == []


async def test_recall_ranks_limits_and_reads_any_text_as_words(run, recall, name):
    texts = ["tides", "spring tides at Brest", "明日の潮汐は高い", "ज्वार भाटा", "NEAR miss"]
    silent = echo("silent", "tides at Brest", memoryPolicy={"write": {"autoEncode": False}})
    await run(mission(*(echo(f"s{n}", t) for n, t in enumerate(texts)), silent, name=name, policies={"memory": {}}))
    assert await recall("Brest tides") == [texts[1], texts[0]]
    assert await recall("Brest tides", read={"maxTraces": 1}) == [texts[1]]
    assert await recall(read=False) == []
    assert sorted(await recall("潮汐 ज्वार")) == sorted(texts[2:4])
    assert await recall('" NEAR( * text:x ^ -') == [texts[4]]
