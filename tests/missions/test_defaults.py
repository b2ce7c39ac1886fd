"""The style that a goal gets when none is set, and settings that are the same as none."""

import pytest

from missions.configs import anchor, config
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.styles import classify


@pytest.mark.parametrize(
    "options", [{"id": "its-own"}, *({"checkpoint": c} for c in ("before", "after", "both", "none"))]
)
def test_the_anchors_id_wins_and_every_checkpoint_is_already_met(options):
    plain, given = (compile_mission(config(anchors=[anchor("x", options=each)])) for each in ({}, options))
    assert (given.nodes, given.warnings) == (plain.nodes, ())


def test_an_iteration_cap_of_zero_is_no_cap():
    unset, zero = (compile_mission(config(planner={"plan": None} | cap)) for cap in ({}, {"maxIterationsPerNode": 0}))
    assert zero.nodes == unset.nodes


OPENINGS = {
    "qa": "What is, Who was, When did, Where are, Why does, How can, How to, Is, Are, Can, Could, Should, Would, Does, "
    "Explain, Define, Describe, Summarise, Clarify",
    "creative": "Write a, Draft an, Design the, Craft a, Pen a, Compose, Imagine, Invent",
    "research": "What, How many, Write, Craft, Pen, Survey",
}


@pytest.mark.parametrize("style", OPENINGS)
def test_opening_words_choose_the_style(style):
    openings = OPENINGS[style].split(", ")
    assert {words: classify(f"{words} tides") for words in openings} == dict.fromkeys(openings, style)
