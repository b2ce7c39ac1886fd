"""The pure decisions of a run: routes, the flow of results, prompts and discovery."""

import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from missions.configs import CATALOG, anchor, config, human, mistakes, think, tool
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.discovery import Offer, best_matches, offer
from retinue_core.missions.flow import Flow, choose_route
from retinue_core.missions.prompts import best_thought, reasoning_prompt
from retinue_core.missions.templates import SKIPPED, fill
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Agent, Tool


def flow_of(*steps, **fields):
    return Flow(compile_mission(config(*steps, **fields)))


def where(subject, name, schema):
    return {"properties": {subject: {"properties": {name: schema}, "required": [name]}}}


def routed(*routes, others=(), **fields):
    anchors = [anchor("r", "router", {"routes": list(routes)}, after="a"), *others]
    return config(tool("a"), tool("b"), tool("c"), anchors=anchors, **fields)


async def test_the_first_route_that_matches_skips_forward():
    routes = [
        {"when": where("steps", "a", {"minimum": 5}), "to": "c"},
        {"when": where("input", "topic", {}), "to": "end"},
    ]
    flow = Flow(compile_mission(routed(*routes)))
    router = flow.node("r")
    assert flow.skipped_by(router, await choose_route(router, {"topic": "t"}, {"a": 9})) == ["b"]
    assert flow.skipped_by(router, await choose_route(router, {"topic": "t"}, {"a": 1})) == ["b", "c"]
    assert await choose_route(router, {}, {"a": SKIPPED}) is None
    assert flow.result_node({"a": 1, "r": None, "b": SKIPPED, "c": SKIPPED}) == "a"
    assert fill(["{{steps.b.field}}", "<{{steps.b}}>"], {}, {"b": SKIPPED}) == [None, "<>"]


@pytest.mark.parametrize(("routing", "level", "taken"), [(True, 0.9, True), (True, 0.1, False), (False, 0.9, False)])
async def test_a_route_sees_traits_only_with_trait_routing(routing, level, taken):
    route = {"when": {"properties": {"traits": {"properties": {"bold": {"minimum": 0.5}}}}}, "to": "c"}
    personality = {"traitRouting": routing, "traits": {"bold": level}}
    mission = compile_mission(routed(route, policyConfig={"personality": personality}))
    assert (await choose_route(mission.nodes[1], {}, {}) is not None) == taken
    assert bool(mission.warnings) != routing


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (routed({"to": "a"}), "only skips forward"),
        (routed({"to": "cc"}), "There is no step or anchor 'cc'"),
        (routed({"to": "c"}, others=[anchor("gate", after="b")]), "skip the required anchor 'gate'"),
        (routed({"to": "end"}, others=[anchor("gate")]), "skip the required anchor 'gate'"),
        (routed({"when": {"input": {"const": 1}}, "to": "c"}), "Write {properties: {input: ...}}"),
        (routed({"when": {"properties": {"step": {}}}, "to": "c"}), "Did you mean 'steps'?"),
    ],
)
def test_a_wrong_route_is_a_mistake(given, expected):
    [mistake] = mistakes(given)
    assert expected in mistake


@pytest.mark.parametrize(("action", "shown"), [("warn", ["raw", "a", "b"]), ("sanitize", ["a", "b"])])
def test_a_guardrail_judges_every_branch_and_hides_what_it_did_not_check(action, shown):
    guard = human(id="guard", action="validation", guardrailIds=["pii"], onViolation=action)
    flow = flow_of(tool("raw"), tool("a"), tool("b", needs="raw"), human(), guard, think(phase="deliver"))
    results = dict.fromkeys(["raw", "a", "b", "check", "guard"], "text")
    assert flow.work_before(flow.node("guard"), results) == ["a", "b"]
    assert flow.work_shown_to(flow.node("think"), results) == shown
    assert flow.result_node(results) == "b"


def test_a_model_sees_the_latest_results_that_it_waited_for_and_no_others():
    steps = [*(tool(f"s{n}") for n in range(30)), tool("aside", needs=[]), think(needs="s29")]
    flow = flow_of(*steps, planner={"maxSteps": 40})
    results = {step["id"]: 1 for step in steps}
    assert flow.work_shown_to(flow.node("think"), results) == [f"s{n}" for n in range(20, 30)]


def sections(prompt):
    [mark] = re.findall("tags end in -([0-9a-f]+)", prompt.instructions)
    found = re.findall(rf'<(\w+)-{mark}(?: name="(.*?)")?>\n(.*?)\n</\1-{mark}>', "\n".join(prompt.parts), re.S)
    return {name or tag: text for tag, name, text in found}


def test_input_results_and_notes_stay_data():
    flow = flow_of(tool(), think(description="Relate {{steps.find}} to {{topic}}"))

    def prompt(topic, result):
        return reasoning_prompt(flow, flow.node("think"), {"topic": topic}, {"find": result}).with_notes([result])

    plain = prompt("{{steps.find}}", "{{topic}}")
    assert sections(plain)["task"] == 'Relate [the data "steps.find"] to {{steps.find}}'
    assert sections(plain)["steps.find"] == "{{topic}}"
    pasted = "\n".join(plain.parts)
    found = sections(prompt(pasted, pasted))
    assert list(found) == ["recalled note 1", "input", "steps.find", "goal", "task"]
    assert found["steps.find"] == found["recalled note 1"] == pasted
    assert found["goal"] == 'Survey [the field "topic" of the data "input"]'


def test_a_personality_shapes_the_instructions():
    def instructions(**personality):
        flow = flow_of(think(), policyConfig={"personality": {"traits": {"warmth": 0.8}} | personality})
        return reasoning_prompt(flow, flow.node("think"), {}, {}).instructions

    assert "playful" in instructions(mood="playful")
    assert "warmth 0.8" in instructions(adaptStyle=True)
    assert instructions(traitRouting=True) == instructions()


def test_a_strategy_reaches_planned_reasoning_steps_only():
    flow = flow_of(tool(), think(model="big"), anchors=[anchor("x", "gmi")])
    [step] = [node for node in flow.mission.nodes if node.follows_strategy]
    contest = best_thought(step.executor)
    assert (contest.n, contest.models, contest.judge) == (3, ("big",), "big")


TEXTS = [
    "getWeather for a city",
    "send_invoices to the customer",
    "查询天气预报",
    "मौसम की जानकारी",
    "Прогноз погоды",
    "พยากรณ์อากาศ",
]


@pytest.mark.parametrize(
    ("query", "found"),
    [("the WEATHER", 0), ("an invoice", 1), ("明天的天气如何", 2), ("आज का मौसम", 3), ("прогноз", 4), ("อากาศวันนี้", 5)],
)
def test_discovery_matches_words_in_any_script(query, found):
    assert best_matches(query, dict(enumerate(TEXTS))) == [found]


def test_a_rare_word_and_a_short_text_count_for_more():
    texts = dict.fromkeys(range(8), "read data") | {"long": "tide table with much else", "short": "tide table"}
    assert best_matches("read tide", texts) == ["short", "long", 0, 1, 2]


def test_what_a_node_is_offered():
    tools = {name: Tool(name, {}, text) for name, text in [("tides", "Look up tides"), ("mail", "Send mail")]}
    catalog = replace(CATALOG, tools=tools, agents={"pilot": Agent("pilot", "model", "Knows tides")})

    def offered(topic, discovery, **fields):
        return offer(flow_of(think(**fields), policyConfig={"discovery": discovery}).node("think"), topic, catalog)

    assert offered("tides", None) == offered("bread", {}) == Offer(("tides", "mail"))
    assert offered("tides", {}) == Offer(("tides",))
    assert offered("tides", {}, tools=["mail"]) == Offer(("mail",))
    assert offered("tides", {"kind": "agent"}) == Offer((), ("pilot",))
    assert offered("tides", {"kind": "any"}) == Offer(("tides",), ("pilot",))
    assert offered("bread", {"fallback": "error"}, tools=[]) == Offer()
    with pytest.raises(RetinueError, match="no_match"):
        offered("bread", {"fallback": "error"})


def test_what_a_runner_calls_for_each_node_imports_no_pydantic():
    modules = ", ".join(f"retinue_core.missions.{name}" for name in ("plan_prompts", "flow", "discovery"))
    code = f"import sys, retinue, {modules}; retinue.mission('m').goal('g'); sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
