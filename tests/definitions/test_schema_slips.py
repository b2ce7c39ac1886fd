"""JSON Schema ignores what it does not know, so lint points it out."""

import pytest

TOOL = "@app.tool\ndef refund(amount: int) -> str: ...\n"


def warnings(load, files):
    return [str(warning) for warning in load({"app.py": TOOL} | files).warnings]


def test_an_unknown_keyword_is_a_warning_at_its_line(load):
    agent = """
        output_schema:
          x-owner: me
          properties:
            requried: {type: string, default: {any: thing}}
            total: {anyOf: [{minimun: 1}]}
    """
    [warning] = warnings(load, {"agents/a.yaml": agent})
    assert warning.startswith("agents/a.yaml:5: output_schema.properties.total.anyOf[0].minimun: ")
    assert "Did you mean 'minimum'?" in warning


def test_the_schemas_of_a_mission_are_looked_at_too(load):
    mission = """
        goalTemplate: Why?
        input_schema: {requried: [a]}
        returnsSchema: {summary: string}
        anchors: [{id: r, node: {type: router, executorConfig: {routes: [{when: {propertes: {}}, to: end}]}}}]
    """
    assert [warning.split(": ")[1] for warning in warnings(load, {"missions/m.yaml": mission})] == [
        "input_schema.requried",
        "returnsSchema.summary",
        "anchors[0].node.executorConfig.routes[0].when.propertes",
    ]


def test_a_rule_whose_condition_misses_its_argument_is_a_warning(load):
    rules = """
        rules:
          - {tool: refund, action: deny, when: {amount: {minimum: 100}}}
          - {tool: refund, action: deny, when: {required: [amuont]}}
          - {tool: refund, action: deny, when: {properties: {amount: {minimum: 100}}}}
    """
    bare, misspelt = warnings(load, {"retinue.yaml": rules})
    assert bare.startswith("retinue.yaml:2: rules[0].when.amount: ")
    assert "goes under `properties`" in bare
    assert misspelt.endswith("rules[1].when: No tool of this rule has the parameter 'amuont'. Did you mean 'amount'?")


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ("{type: string, nullable: true}", 'To allow null, write `type: [string, "null"]`.'),
        ("{type: [integer, string], x-nullable: true}", 'To allow null, write `type: [integer, string, "null"]`.'),
        ("{type: string, enum: [a], nullable: true}", '`type: [string, "null"]` and add null to `enum`.'),
        ("{$ref: '#', nullable: true}", 'write `anyOf: [<this schema>, {type: "null"}]`.'),
        ("{type: string, nullable: false}", "Remove it."),
        ("{type: string, optional: true}", "in the object's `required`, beside `properties`."),
        ("{type: string, max: 3}", "Did you mean 'maxLength'?"),
        ("{type: integer, min: 3}", "Did you mean 'minimum'?"),
        ("{type: array, min_items: 3}", "Did you mean 'minItems'?"),
        ("{choices: [a]}", "Did you mean 'enum'?"),
        ("{regex: a}", "Did you mean 'pattern'?"),
    ],
)
def test_a_keyword_from_elsewhere_is_a_warning_that_gives_the_right_one(load, field, advice):
    [warning] = warnings(load, {"agents/a.yaml": f"output_schema: {{properties: {{note: {field}}}}}"})
    assert warning.endswith(advice)


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ("{type: string, required: true}", "beside `properties`: `required: [note]`."),
        ("{required: false}", "Remove properties.note.required. A field is optional by default."),
        ("{required: a}", "Write properties.note.required as a list, in [ and ]."),
        ("{type: [string, null]}", 'Set properties.note.type to exactly [string, "null"].'),
        ("{type: float}", "Set properties.note.type to exactly number."),
        ("{type: String}", "Set properties.note.type to exactly string."),
        ("{minimum: 1, exclusiveMinimum: true}", "to the bound itself, in place of `minimum`."),
        ("str", "Write properties.note as a schema: {type: string}."),
        ("{items: int}", "Write properties.note.items as a schema: {type: integer}."),
        ("{properties: {type: bool}}", "Write properties.note.properties.type as a schema: {type: boolean}."),
    ],
)
def test_a_slip_that_makes_a_schema_invalid_is_refused_with_the_fix(mistakes, field, advice):
    [mistake] = mistakes({"agents/a.yaml": f"output_schema: {{properties: {{note: {field}}}}}"})
    assert mistake.endswith(advice)
