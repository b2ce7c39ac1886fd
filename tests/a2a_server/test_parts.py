"""What needs no system: reading parts, writing results, the card, and a missing extra."""

import sys

import msgspec
import pytest
from a2a.utils.errors import ContentTypeNotSupportedError
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict

from retinue_console.a2a.artifacts import Outputs
from retinue_console.a2a.card import card_of
from retinue_console.a2a.messages import Piece, answer_of, brief_of, input_of
from retinue_console.extras import Extra
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError
from retinue_proto.finding import MissionSummary

SCAN = {"name": "scan.pdf", "file_id": "0" * 64}
FIELDS = {"title": {"type": "string"}, "memo": {"type": "string"}, "scan": {"type": "object"}}


def mission(fields=FIELDS, required=("title",)):
    return MissionSummary("file", "File it", {"properties": fields, "required": list(required)}, {})


def pieces(*parts):
    return [Piece(kind, value, next(iter(field), None)) for kind, value, *field in parts]


def test_a_brief_has_all_the_parts():
    given = pieces(("text", "One"), ("data", 1), ("raw", SCAN), ("text", "Two"), ("data", None))
    assert brief_of(given) == {"task": "One\n\nTwo", "data": [1, None], "files": [SCAN]}
    with pytest.raises(RetinueError, match="Add a text part"):
        brief_of(pieces(("data", {})))


def test_an_answer_is_an_object_only_if_its_parts_are_of_several_kinds():
    assert answer_of(pieces(("data", False))) is False
    assert answer_of(pieces(("text", "Here"), ("raw", SCAN))) == {"text": "Here", "files": [SCAN]}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([("text", "T"), ("raw", SCAN)], {"title": "T", "scan": SCAN}),
        ([("text", "M"), ("data", {"title": "T"})], {"title": "T", "memo": "M"}),
        ([("text", "M"), ("text", "T", "title"), ("data", 2, "n")], {"title": "T", "memo": "M", "n": 2}),
    ],
)
def test_a_part_fills_the_field_that_it_names_or_the_only_one_left(parts, expected):
    assert input_of(mission(), pieces(*parts)) == expected


@pytest.mark.parametrize(
    ("offer", "parts", "told"),
    [
        (mission(required=()), [("text", "T")], "any of: title, memo"),
        (mission({}), [("text", "T")], "no field left"),
        (mission(), [("data", [1])], "must be an object"),
        (mission(), [("text", "T", 7)], "a field's name"),
        (mission(), [("data", {"title": "T"}), ("text", "U", "title")], "Two parts give the field 'title'"),
    ],
)
def test_no_part_is_dropped_or_guessed_at(offer, parts, told):
    with pytest.raises((RetinueError, ContentTypeNotSupportedError), match=told):
        input_of(offer, pieces(*parts))


def test_a_missions_card_has_the_modes_that_its_input_can_take():
    validate_proto_required_fields(card := card_of(mission(), "https://example.com/a2a/file"))
    assert card.default_input_modes == ["application/json", "text/plain", "*/*"]
    assert '"required":["title"]' in card.skills[0].description
    assert card_of(mission({"n": {"type": "integer"}}), "").default_input_modes == ["application/json"]


@pytest.mark.parametrize("value", [{"id": 2**53 + 1}, msgspec.json.decode('{"a":' * 40 + "1" + "}" * 40)])
async def test_a_result_that_protobuf_would_spoil_is_json_in_a_text(value):
    [artifact] = await Outputs(None, "").artifacts_of(value)
    assert (msgspec.json.decode(artifact.parts[0].text), artifact.parts[0].media_type) == (value, "application/json")


@pytest.mark.parametrize(
    ("value", "modes", "part"),
    [
        (None, [], {"data": None, "mediaType": "application/json"}),
        ([1], ["text/*"], {"text": "[1]", "mediaType": "text/plain"}),
        ("Hi", ["application/json"], {"data": "Hi", "mediaType": "application/json"}),
    ],
)
async def test_a_result_comes_in_a_mode_that_the_client_accepts(value, modes, part):
    [artifact] = await Outputs(None, "", modes).artifacts_of(value)
    assert MessageToDict(artifact.parts[0]) == part


async def test_without_the_sdk_the_refusal_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("a2a.", "retinue_console.a2a"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(RetinueError, match=r"pip install 'retinue\[a2a\]'"):
        await Extra("a2a", Settings())({}, None, None)
