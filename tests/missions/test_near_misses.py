"""Text that was meant as a placeholder."""

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission

INPUT = {"topic": "string", "who": {"name": "string"}}
MISSES = (
    "{topic}|{ topic }|${topic}|$topic|{{topic}|{topic}}|{{{topic}}}|{ {topic} }|{{'topic'}}|{topic!r}|{topic:>9}|"
    "#{topic}|%{topic}|%(topic)s|%topic%|$(topic)|<topic>|<<topic>>|<%= topic %>|[[topic]]|{% topic %}|｛｛topic｝｝|"
    "{input.topic}|${inputs.topic}"
)


def warnings(goal, **more):
    return compile_mission({"name": "m", "goal": goal, "input": INPUT, **more}).warnings


@pytest.mark.parametrize("miss", MISSES.split("|"))
def test_a_near_miss_is_a_warning_that_gives_the_placeholder(miss):
    [warning] = warnings(f"Survey {miss}. Keep to {miss}, {{{{who.name}}}}.")
    assert warning == f"goal: {miss!r} is not a placeholder. To fill in its value, write {{{{topic}}}}."


@pytest.mark.parametrize(
    "text",
    ["{{topic}} {{ topic }}", "${{topic}}", "{other} $HOME $5 {who.age}", '{"topic": {{topic}}}', "<topic>a</topic>"],
)
def test_other_braces_and_dollars_are_left_alone(text):
    assert warnings(f"Survey {text}") == ()


def test_every_template_is_looked_at():
    steps = [
        {"id": "a", "action": "tool_call", "phase": "gather", "toolName": "t", "args": {"q": ["{who.name}"]}},
        {"id": "b", "action": "reasoning", "phase": "process", "instructions": "Use ${steps.a.title}, not {steps.z}"},
    ]
    anchors = [{"id": "c", "node": {"type": "human", "executorConfig": {"prompt": "Send {topic}?"}}}]
    found = warnings("G", planner={"plan": {"steps": steps}}, anchors=anchors)
    assert [(warning.split(": ")[0], warning.split()[-1]) for warning in found] == [
        ("planner.plan.steps[0].args.q[0]", "{{who.name}}."),
        ("planner.plan.steps[1].instructions", "{{steps.a.title}}."),
        ("anchors[0].node.executorConfig.prompt", "{{topic}}."),
    ]


def test_a_placeholder_with_a_prefix_is_refused_with_the_right_one():
    with pytest.raises(InvalidDefinitions, match=r"Write \{\{topic\}\}"):
        warnings("Survey {{input.topic}}")
