import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue_core.missions.templates import fill, fill_text
from retinue_proto.base import RetinueError

INPUT = {"n": 3, "who": {"name": "Zoë"}, "none": None, "विषय": "tides", "steps": 2}
STEPS = {"list-all": {"rows": [{"id": 7}], "ok": True}}


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{{n}}", 3),
        ("{{ who.name }}", "Zoë"),
        ("{{विषय}}", "tides"),
        ("{{steps}}", 2),
        ("{{steps.list-all}}", STEPS["list-all"]),
        ("{{steps.list-all.rows.0.id}}", 7),
        ("{{n}} {{who}} {{none}} {{steps.list-all.ok}}", '3 {"name":"Zoë"} null true'),
        ({"{{n}}": [{"a": "{{n}}"}, 1, None]}, {"{{n}}": [{"a": 3}, 1, None]}),
        ("{{absent}}", None),
        ("[{{absent.field}}]", "[]"),
        ('{{"json": 1}}', '{{"json": 1}}'),
    ],
)
def test_fill(template, filled):
    assert fill(template, INPUT, STEPS) == filled


def test_fill_text_always_gives_text():
    assert [fill_text(text, INPUT, STEPS) for text in ("{{n}}", "{{absent}}")] == ["3", ""]


@given(st.lists(st.sampled_from(["{{", "}}", "a", "b", "steps.s", "\\1", " "])).map("".join))
def test_what_is_filled_in_stays_data(text):
    given_input, steps = {"a": text, "b": "secret"}, {"s": [text]}
    assert fill(["{{a}}", "<{{a}}{{a}}>", "{{steps.s}}"], given_input, steps) == [text, f"<{text}{text}>", [text]]


@pytest.mark.parametrize("name", ["steps.other", "steps.list-all.cols", "steps.list-all.rows.1", "steps.list-all.ok.x"])
def test_a_missing_part_of_a_result_is_invalid(name):
    with pytest.raises(RetinueError) as caught:
        fill(f"See {{{{{name}}}}}", INPUT, STEPS)
    assert caught.value.code == "invalid"
    assert name in caught.value.message


@pytest.mark.parametrize("template", ["{{a}}" * 100_000, ["{{a}}"] * 100_000, ["<{{ a }}>"] * 100_000], ids=range(3))
def test_a_template_cannot_multiply_a_large_value(template):
    with pytest.raises(RetinueError, match="oversized"):
        fill(template, {"a": "x" * 900_000}, {})


def test_large_results_can_each_be_named():
    steps = {"one": "x" * 9_000_000, "two": "y" * 9_000_000}
    assert len(fill("{{steps.one}}{{steps.two}}", {}, steps)) == 18_000_000
