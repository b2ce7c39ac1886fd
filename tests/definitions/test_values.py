import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue_core.auth.rules import judge_call
from retinue_core.errors.mistakes import Mistake
from retinue_core.formats.durations import format_duration, parse_duration
from retinue_core.schemas.validation import checking, quick_problems, schema_defect, schema_problems
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog, Rule, Tool


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("2d", 172_800),
        ("250ms", 0.25),
        ("1.5h", 5400),
        ("1m5ms", 60.005),
    ],
)
def test_a_duration_is_read_as_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "h", "-1s", "30m1h", "1h1h", "1M", "1 hour", "1e9s", "9" * 400 + "s"])
def test_a_wrong_duration_shows_how_to_write_one(text):
    with pytest.raises(ValueError, match="1h30m"):
        parse_duration(text)


@given(st.integers(0, 10**11))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


def test_schema_problems_are_few_and_short_and_give_the_path():
    schema = {"properties": {"rows": {"items": {"type": "integer"}}}}
    assert schema_problems(schema, {"rows": [1, 2]}) == []
    problems = schema_problems(schema, {"rows": [1, *["x" * 10_000] * 50]})
    assert len(problems) == 5
    assert problems[0].startswith("rows[1]: ")
    assert problems[0].endswith('is not of type "integer"')
    assert all(len(problem) < 250 for problem in problems)


def test_a_value_that_is_not_json_is_a_problem():
    assert "not JSON" in schema_problems({"type": "object"}, object())[0]


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    other = tmp_path / "other.json"
    other.write_text(json.dumps({"type": "string"}))
    assert "same schema" in schema_defect({"$ref": other.as_uri()})


def test_a_recursive_schema_is_fine():
    tree = {"type": "object", "properties": {"children": {"items": {"$ref": "#"}}}}
    assert schema_defect(tree) is None
    assert schema_problems(tree, {"children": [{"children": [3]}]})[0].startswith("children[0].children[0]: ")


def test_a_pattern_for_names_in_any_script_is_fine():
    assert schema_problems({"pattern": r"^\p{Lu}[\p{L} '-]{1,100}( \p{L}+)?$"}, "Zoë Ångström") == []


@pytest.mark.parametrize("reference", [{"$ref": "#"}, {"$ref": "#term"}])
def test_a_deep_misfit_of_a_recursive_union_is_refused_without_following_every_branch(reference):
    kinds = [{"type": "object", "properties": {"op": {"const": op}, "of": reference}} for op in "abcde"]
    schema, value = {"$anchor": "term", "anyOf": [*kinds, {"type": "string"}]}, 1
    for _ in range(30):
        value = {"of": value}
    assert schema_defect(schema) is None
    assert "too intricate" in schema_problems(schema, value)[0]


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": r"(a|aa)+\1(?=b)"},
        {"multipleOf": 1e-300},
        {"$ref": "#"},
        {"unevaluatedItems": False},
        {"const": "x" * 9000},
    ],
    ids=range(5),
)
def test_what_may_be_costly_is_not_checked_in_place(schema):
    assert quick_problems({"items": schema}, [1] * 10_000) is None


def test_an_ordinary_check_is_done_in_place():
    row = {"properties": {"id": {"type": "string", "pattern": r"^[a-z]\d{1,20}$"}}, "required": ["id"]}
    schema = {"$defs": {"Row": row}, "items": {"$ref": "#/$defs/Row"}}
    assert quick_problems(schema, [{"id": "a1"}] * 100) == []
    assert quick_problems(schema, [{}]) == ['[0]: "id" is a required property']


async def test_a_check_that_costs_too_much_is_neither_a_fit_nor_a_misfit(monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS", 0.1)
    when = {"properties": {"rows": {"items": {"allOf": [{"not": {"const": -n}} for n in range(3000)]}}}}
    catalog = Catalog(rules=(Rule("deny", when=when),))
    check = asyncio.create_task(checking(judge_call, catalog, Tool("pay", {}), {"rows": [1] * 400_000}, ()))
    await asyncio.sleep(0)
    assert not check.done()  # The loop goes on meanwhile.
    with pytest.raises(RetinueError, match="oversized: Checking this value"):
        await check


def doubling_references(levels, twice=lambda part: {"allOf": [part, part]}):
    parts = {f"d{n}": twice({"$ref": f"#/$defs/d{n + 1}"}) for n in range(levels)}
    return {"$defs": parts | {f"d{levels}": {"type": "string"}}, "properties": {"a": {"$ref": "#/$defs/d0"}}}


def chained_references(length):
    parts = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(length)}
    return {"$defs": parts | {f"d{length}": {}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"type": "text"}}}, "properties.a.type"),
        ({"pattern": "("}, "pattern is malformed"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "repeats too much"),
        ({"properties": {f"p{n}": {"pattern": rf"(\p{{L}}{{100}}){{2}}{n}"} for n in range(200)}}, "repeats too much"),
        ({"patternProperties": {f"^p{n}": {} for n in range(201)}}, "more than 200 patterns"),
        (doubling_references(40, lambda part: {"dependentSchemas": {"a": part, "b": part}}), "references"),
        ({"$ref": "#/$defs/nothing"}, "same schema"),
        ({"enum": list(range(20_000))}, "too many values"),
        ({"const": float("nan")}, "JSON cannot carry"),
        (doubling_references(40), "references"),
        (chained_references(4000), "references"),
    ],
)
def test_a_schema_that_cannot_be_used_says_why(schema, words):
    assert words in schema_defect(schema)


def test_a_mistake_stays_on_one_line_whatever_the_user_wrote():
    assert str(Mistake("a.yaml", 3, "x\n\x1b[2J", "Unknown key.")) == r"a.yaml:3: x\n\x1b[2J: Unknown key."
