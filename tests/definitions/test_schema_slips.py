"""JSON Schema ignores what it does not know, so lint points it out."""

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
