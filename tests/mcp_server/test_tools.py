"""The names and schemas of the tools."""

import re

import pytest
from jsonschema import Draft202012Validator

from retinue_console.mcp.tools import OWN_TOOLS, by_tool_name, tool_of
from retinue_proto.finding import AgentSummary, MissionSummary


def mission(name="m", takes=None, gives=None):
    return MissionSummary(name, "", takes or {}, gives or {})


def test_every_name_becomes_one_that_clients_take_and_no_two_are_the_same():
    derived = next(iter(by_tool_name([mission("größe")])))
    names = ["plain-name", "größe", "grüße", "会計", "a/b", "a_b", "7up", "x" * 100, "x" * 101, derived, *OWN_TOOLS]
    offers = [AgentSummary("a_b", "", "python", {}, None), *map(mission, names)]
    named = by_tool_name(offers)
    assert list(named.values()) == offers
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) and name not in OWN_TOOLS for name in named)
    assert (named["plain-name"].name, named["a_b"], named[derived].name) == ("plain-name", offers[0], "größe")


@pytest.mark.parametrize(
    ("schema", "fitting", "unfitting"),
    [
        ({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}, [1], ["1"]),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]], [{}]),
        ({"$id": "urn:own", "$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}, 1, "1"),
        ({"anyOf": [{"const": {"$ref": "#/text"}}]}, {"$ref": "#/text"}, {}),
    ],
)
def test_a_schema_means_the_same_inside_the_arguments_and_the_result(schema, fitting, unfitting):
    tool = tool_of("m", mission(takes=schema, gives=schema))
    for field, outer in (("input", tool.input_schema), ("result", tool.output_schema)):
        assert outer["type"] == "object"
        assert Draft202012Validator(outer).is_valid({field: fitting})
        assert not Draft202012Validator(outer).is_valid({field: unfitting})


def test_a_missions_fields_are_the_arguments_and_each_has_an_object_for_its_schema():
    tool = tool_of("m", mission(takes={"properties": {"any": True, "none": False}, "required": ["any"]}))
    assert tool.input_schema == {"type": "object", "properties": {"any": {}, "none": {"not": {}}}, "required": ["any"]}
    assert tool.output_schema is None
