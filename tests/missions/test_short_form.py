"""Missions with the short keys, and fields listed by name."""

import pytest
from ruamel.yaml import YAML

import retinue
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.project.mission_file import load_mission_file
from retinue_core.schemas.defaults import with_defaults

parse = YAML(typ="safe", pure=True).load
TEXT = {"type": "string"}


def compiled(text):
    return compile_mission({"name": "m"} | parse(text))


def fields(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def test_short_keys_give_the_mission_that_long_ones_do():
    short = compiled("""
        goal: Compare {{port}}
        input: {port: {type: string, required: true}}
        returns: {verdict: string}
        planner: {style: qa, maxIterations: 3}
        policy: {guardrails: [pii]}
    """)
    long = compiled("""
        goalTemplate: Compare {{port}}
        inputSchema: {type: object, properties: {port: {type: string}}, required: [port]}
        returnsSchema: {type: object, properties: {verdict: {type: string}}}
        plannerConfig: {style: qa, maxIterationsPerNode: 3}
        policyConfig: {guardrails: [pii]}
    """)
    assert short.fills_defaults and not long.fills_defaults
    for part in ("goal", "nodes", "input_schema", "returns_schema", "planner", "policies", "warnings"):
        assert getattr(short, part) == getattr(long, part)


LISTS = {
    "{a: {type: string, required: yes}, b: {type: string, required: false}}": fields("a", a=TEXT, b=TEXT),
    "{a: {enum: [x, y], default: x, description: D, required: true}}": fields(
        a={"enum": ["x", "y"], "default": "x", "description": "D"}
    ),
    "{a: {required: true}, b: {default: {}}}": fields("a", a={}, b={"default": {}}),
    "{a: {type: array, items: string}}": fields(a={"type": "array", "items": TEXT}),
    "{a: {type: array, items: {b: {type: string, required: true}}}}": fields(
        a={"type": "array", "items": fields("b", b=TEXT)}
    ),
    "{a: {type: object, required: true, properties: {b: {type: string, required: true}}}}": fields(
        "a", a=fields("b", b=TEXT)
    ),
    "{a: {type: object, required: [b], properties: {b: string}}}": fields(a=fields("b", b=TEXT)),
    "{a: {required: true, b: string, title: string}}": fields("a", a=fields(b=TEXT, title=TEXT)),
    "{a: {type: {type: string, required: true}}}": fields(a=fields("type", type=TEXT)),
    "{type: {type: string, required: true}}": fields("type", type=TEXT),
    "{type: string, topic: string}": fields(type=TEXT, topic=TEXT),
    "{properties: {type: string, required: true}}": fields("properties", properties=TEXT),
    "{type: {type: string}, properties: {type: object}}": fields(type=TEXT, properties={"type": "object"}),
    "{required: {type: string}, items: string, title: string}": fields(required=TEXT, items=TEXT, title=TEXT),
    "{description: string}": fields(description=TEXT),
}
SCHEMAS = [
    "{}",
    "{type: string}",
    "{type: array, items: {type: string}}",
    "{properties: {type: {type: string}}}",
    "{required: [a]}",
    "{additionalProperties: {type: string}}",
    "{description: Anything at all}",
]


@pytest.mark.parametrize(("text", "schema"), [*LISTS.items(), *((text, parse(text)) for text in SCHEMAS)])
def test_a_file_and_the_builder_read_fields_and_schemas_alike(text, schema):
    mission = compiled(f"{{goal: G, input: {text}, returns: {text}}}")
    assert (mission.input_schema, mission.returns_schema, mission.warnings) == (schema, schema, ())
    built = retinue.mission("m").goal("G").input(parse(text)).returns(parse(text)).compile()
    assert (built["inputSchema"], built["returnsSchema"]) == (schema, schema)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("goalTemplate: G", "goal: This field is already set under its other spelling, `goalTemplate`."),
        ("input: {}, input_schema: {}", "input: This field is already set under its other spelling, `input_schema`."),
        ("planner: {maxIterations: 1, maxIterationsPerNode: 2}", "planner.maxIterations: This field is already set"),
        ("planner: {maxSteps: many}", "planner.maxSteps: Write a whole number"),
        ("imput: {}", "imput: Unknown key. Did you mean 'input'?"),
        ("input: {a: int}", "input.a: A field is a type's name or a mapping, as in {type: integer,"),
        ("input: {a: [string]}", "input.a: A field is a type's name or a mapping, as in {type: array, items:"),
        ("input: {a: {type: str}}", "input.a: This is not a valid JSON Schema. Set type to exactly string."),
        ("input: {a: {type: string, required: maybe}}", "input.a.required: Write true or false"),
        ("input: {a: {type: string, default: 1.10}}", "input.a.default: The default does not fit"),
        ("input: {a: {enum: [x], default: z}}", "input.a.default: The default does not fit"),
        ("returns: {a: {properties: {b: {type: int}}}}", "returns.a.properties.b: This is not a valid"),
    ],
)
def test_a_mistake_is_named_as_it_was_written(text, expected):
    with pytest.raises(InvalidDefinitions) as caught:
        compiled(f"{{goal: G, {text}}}")
    [mistake] = caught.value.mistakes
    assert str(mistake).startswith(expected)


def test_a_file_has_its_name_description_and_lines(tmp_path):
    path = tmp_path / "ports.mission.yaml"
    path.write_text("description: D\ngoal: G\ninput:\n  a:\n    type: string\n    requried: true\n")
    mission = load_mission_file(path)
    assert (mission.name, mission.description) == ("ports", "D")
    assert mission.warnings[0].startswith("input.a.requried: ")


def test_defaults_fill_only_what_is_absent():
    schema = compiled("""
        goal: G
        input:
          tone: {default: dry}
          options: {depth: {type: integer, default: 2}}
          who: {name: {type: string, required: true}, title: {default: Dr}}
          rows: {type: array, items: {unit: {default: kg}}}
    """).input_schema
    assert with_defaults(schema, {}) == {"tone": "dry", "options": {"depth": 2}}
    assert with_defaults(schema, {"tone": None, "options": {"depth": 0}, "who": {"name": "N"}, "rows": [{}]}) == {
        "tone": None,
        "options": {"depth": 0},
        "who": {"name": "N", "title": "Dr"},
        "rows": [{"unit": "kg"}],
    }
