import copy
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue_core.catalog.sources import ProjectSource
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project
from retinue_proto.catalog import Catalog, McpServer, Model, Price, Rule, Tool
from retinue_proto.codec import pack, unpack
from retinue_proto.tasks import ApprovalPolicy, Budget, Escalation

APP = "@app.tool\ndef refund(amount: int): ...\n@app.agent\nasync def lead(ctx, brief): ..."
SECRET = "sk-live-4f9a8b7c"


def test_every_section_reaches_the_catalog(load):
    settings = """
        models:
          default: {provider: openai-compatible, model: m, base_url: "http://127.0.0.1:8080/v1", api_key_env: KEY,
                    price: {input: 1, output: 2.5}, tool_calls: schema, max_tokens: 9, temperature: 0, timeout: 1m}
        sources:
          - {source_id: policy, revision: r3, path: policy.md}
          - {source_id: policy, revision: 4, text: Newer, allowed_agents: lead}
        people: {support: {}, manager: }
        groups: {leads: [manager, owner]}
        rules:
          - {tool: refund, when: {required: [amount]}, action: ask, to: [support],
             deadline: 4h, escalation: [{at: 1h, to: [leads]}]}
          - {tool: "delete_*", agent: lead, action: deny}
        limits: {max_total_tokens: 100_000, delegation_max_bytes: 2048}
        mcp_servers:
          files: {command: [serve, --port, 80], pass_env: HOME,
                  tools: {read: {effect: read}, delete_file: {approval: on}}}
          web: {url: "http://127.0.0.1:9/mcp", token_env: TOKEN, tools: [fetch]}
    """
    project = load({"retinue.yaml": settings, "policy.md": "Older", "app.py": APP})
    catalog = project.catalog
    assert project.warnings == []
    assert project.sources == [ProjectSource("policy", "r3", "Older"), ProjectSource("policy", "4", "Newer", ["lead"])]
    assert catalog.models == {
        "default": Model("openai-compatible", "m", "http://127.0.0.1:8080/v1", "KEY", Price(1, 2.5), "schema", 9, 0, 60)
    }
    assert (catalog.people, catalog.groups) == (("owner", "support", "manager"), {"leads": ("manager", "owner")})
    assert catalog.rules == (
        Rule(
            "ask",
            "refund",
            "*",
            {"required": ["amount"]},
            ApprovalPolicy(("support",), 14400, (Escalation(3600, ("leads",)),)),
        ),
        Rule("deny", "delete_*", "lead"),
    )
    assert (catalog.limits, catalog.delegation_max_bytes) == (Budget(max_total_tokens=100_000), 2048)
    assert catalog.mcp_servers == {
        "files": McpServer(("serve", "--port", "80"), pass_env=("HOME",)),
        "web": McpServer(url="http://127.0.0.1:9/mcp", token_env="TOKEN"),
    }
    assert [catalog.tools[name] for name in ("read", "delete_file", "fetch")] == [
        Tool("read", {}, effect="read", server="files", declares_effect=True),
        Tool("delete_file", {}, approval=ApprovalPolicy(), server="files"),
        Tool("fetch", {}, effect="once", server="web"),
    ]
    assert unpack(pack(catalog), Catalog) == catalog


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("notify: [{secret_env: A}]", "notify[0]: An entry has one target"),
        ("notify: [{slack_env: A, secret_env: B}]", "notify[0].secret_env: Only a `webhook` is signed"),
        ("notify: [{slack_env: 'https://example.com/a'}]", "notify[0].slack_env: Write the name of an environment"),
        ("notify: [{webhook: 'https://hooks.slack.com/a'}]", "notify[0].webhook: A secret does not belong"),
        ("notify: [{webhook: 'http://a', secret: b}]", "notify[0].secret: A secret does not belong"),
        ("notify: [{slack_env: A}, {slack_env: A}]", "notify[1]: This target is already listed"),
        ("rule: []", "rule: Unknown key. Did you mean 'rules'?"),
        ("models: {a: {provider: openai, modle: m}}", "models.a.modle: Unknown key. Did you mean 'model'?"),
        ("models: {a: {provider: openai-compatible, model: m}}", "models.a.base_url: This provider needs an address"),
        ("models: {a: {provider: openai, model: m, base_url: localhost}}", "models.a.base_url: Write a whole address"),
        ("sources: [{source_id: a, revision: r}]", "sources[0]: A source has one text"),
        ("sources: [{source_id: a, revision: r, path: gone.md}]", "sources[0].path: There is no file"),
        ("sources: [&s {source_id: a, revision: r, text: t}, *s]", "sources[1]: The source 'a, revision r' is already"),
        ("groups: {leads: [boss]}", "groups.leads[0]: There is no person 'boss'"),
        ("groups: {owner: [owner]}", "groups.owner: A person has this name"),
        ("rules: [{tool: refnd, action: deny}]", "rules[0].tool: There is no tool 'refnd'. Did you mean 'refund'?"),
        ("rules: [{agent: leed, action: deny}]", "rules[0].agent: There is no agent 'leed'. Did you mean 'lead'?"),
        ("rules: [{action: deny, to: owner}]", "rules[0].to: Nobody is asked about a denied call"),
        ("rules: [{tool: refund}]", "rules[0].action: This field is required"),
        ("mcp_servers: {a: {tools: [t]}}", "mcp_servers.a: A server is started or reached"),
        ("mcp_servers: {a: {command: [s]}}", "mcp_servers.a.tools: Only listed tools are used"),
        ("mcp_servers: {a: {command: [s], tools: [refund]}}", "mcp_servers.a.tools.refund: The tool 'refund' is alr"),
        ("mcp_servers: {a: {command: [s], tools: [handoff]}}", "mcp_servers.a.tools.handoff: A built-in tool has"),
    ],
)
def test_a_mistake_gives_file_line_field_and_fix(mistakes, line, expected):
    [mistake] = mistakes({"retinue.yaml": f"# A comment\n{line}", "app.py": APP})
    assert mistake.startswith(f"retinue.yaml:2: {expected}")


@pytest.mark.parametrize(
    "field",
    [
        f"api_key: {SECRET}",
        f"api_key_env: {SECRET}",
        f"api_key_env: [{SECRET}",
        f"base_url: 'http://me:{SECRET}@127.0.0.1/v1'",
        f"base_url: 'http://127.0.0.1/v1?api_key={SECRET}'",
    ],
)
def test_a_literal_key_is_refused_and_never_repeated(mistakes, field):
    [mistake] = mistakes({"retinue.yaml": f"models: {{a: {{provider: openai, model: m, {field}}}}}", "app.py": APP})
    assert SECRET not in mistake


def test_all_mistakes_of_all_files_come_at_once_and_cause_no_others(mistakes):
    found = mistakes(
        {
            "retinue.yaml": """
                models: {default: {provider: opnai, model: m}}
                people: {support: {mail: x}}
                sources: [{source_id: a, revision: r, path: gone.md}]
                rules:
                  - {action: asks, to: support}
                  - {action: deny, tool: refnd}
            """,
            "app.py": "@app.tool(effect='raed')\ndef refund(): ...",
            "agents/a.yaml": "tools: [refund, nothing]\ndelegation: {allow: [b], max_depth: 0}",
            "agents/b.yaml": "prompt: [",
            "missions/bad name.yaml": """
                goalTemplate: "{{topic}}"
                plannerConfig: {plan: {steps: [{id: s, action: delegate, phase: gather, agent: b}]}}
            """,
        }
    )
    assert [mistake.split(": ")[0] for mistake in found] == [
        *("agents/a.yaml:1", "agents/a.yaml:2", "agents/b.yaml:1", "app.py:3"),
        *("missions/bad name.yaml", "missions/bad name.yaml:1"),
        *(f"retinue.yaml:{line}" for line in (1, 2, 3, 5, 6)),
    ]


LADDER = "[{'at': '2h', 'to': ['owner']}]"


@pytest.mark.parametrize(
    ("rule", "tool", "agent", "late"),
    [
        (None, f"{{'escalation': {LADDER}}}", "{}", None),
        (None, f"{{'escalation': {LADDER}, 'deadline': '2h'}}", "{}", "app.py:3: approval.escalation[0].at"),
        (None, f"{{'escalation': {LADDER}}}", "{'deadline': '1h'}", "app.py:3: approval.escalation[0].at"),
        ("deadline: 1h", "True", f"{{'escalation': {LADDER}}}", "app.py:5: approvals.escalation[0].at"),
        ("deadline: 3h", f"{{'escalation': {LADDER}, 'deadline': '1h'}}", "{}", None),
        (f"escalation: {LADDER}", "{'deadline': '1h'}", "{}", "retinue.yaml:1: rules[0].escalation[0].at"),
    ],
)
def test_a_step_past_the_deadline_in_force_warns(load, rule, tool, agent, late):
    app = f"@app.tool(approval={tool})\ndef pay(): ...\n@app.agent(approvals={agent})\nasync def lead(ctx, brief): ..."
    project = load({"app.py": app, "retinue.yaml": f"rules: [{{action: ask, {rule}}}]" if rule else ""})
    assert [str(warning).partition(": This step is dropped")[0] for warning in project.warnings] == [late] * bool(late)


def test_a_pattern_that_matches_nothing_warns(load):
    [warning] = load({"retinue.yaml": "rules: [{tool: 'drop_*', action: deny}]", "app.py": APP}).warnings
    assert "matches no tool" in warning.message


def test_an_empty_source_warns(load):
    [warning] = load(
        {"retinue.yaml": "sources: [{source_id: a, revision: r, path: a.md}]", "a.md": "", "app.py": APP}
    ).warnings
    assert "is empty" in warning.message


def test_a_cost_limit_on_a_model_with_no_price_warns(load):
    settings = "models: {default: {provider: openai-compatible, model: m, base_url: 'http://127.0.0.1:9'}}"
    [warning] = load({"retinue.yaml": settings, "agents/a.yaml": "limits.max_cost_usd: 1"}).warnings
    assert "has no price" in warning.message


TERMS = {"deadline": "2h", "escalation": [{"at": "1h", "to": ["g"]}]}
SOUND = {
    "retinue.yaml": {
        "models": {"default": {"provider": "openai", "model": "m", "price": {"input": 1, "output": 1}}},
        "sources": [{"source_id": "s", "revision": "r", "path": "retinue.yaml", "allowed_agents": ["a"]}],
        "people": {"p": {}},
        "groups": {"g": ["p"]},
        "rules": [{"action": "ask", "tool": "t", "when": {"type": "object"}, **TERMS}],
        "mcp_servers": {"m": {"command": ["c"], "tools": {"t": {"approval": dict(TERMS)}}}},
    },
    "agents/a.json": {
        "name": "a",
        "runtime": "model",
        "tools": ["t"],
        "delegation.allow": ["a"],
        "delegation": {"best_of": {"n": 2, "judge": "a", "rubric": "r"}},
        "limits": {"timeout": "1m"},
    },
    "missions/m.json": {
        "goalTemplate": "{{x.y}}",
        "inputSchema": {"properties": {"x": {"anyOf": [{"properties": {"y": {}}}]}}},
        "plannerConfig": {
            "plan": {
                "steps": [
                    {"id": "t", "action": "tool_call", "phase": "gather", "toolName": "t", "args": {"a": "{{x}}"}},
                    {"id": "h", "action": "human_input", "phase": "process", **TERMS},
                    {
                        "id": "d",
                        "action": "delegate",
                        "phase": "deliver",
                        "agent": "a",
                        "constraints": ["c"],
                        "evidence": [{"sourceId": "s", "revision": "r"}],
                    },
                ]
            }
        },
    },
}
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    " ",
    "a",
    "\0",
    "{{x}}",
    "a.b",
    [],
    [None],
    [1],
    [[]],
    [{}],
    {},
    {"": 1},
]


def slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from slots(inner)


@settings(max_examples=150)
@given(st.data())
def test_any_value_in_any_field_gives_mistakes_or_a_catalog_that_can_be_stored(data):
    files = copy.deepcopy(SOUND)
    container, key = data.draw(st.sampled_from(list(slots(files))))
    container[key] = data.draw(st.sampled_from(ODD_VALUES))
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).parent.mkdir(exist_ok=True)
            Path(directory, name).write_text(json.dumps(content))
        try:
            catalog = load_project(Path(directory)).catalog
        except InvalidDefinitions as error:
            assert all(mistake.file in files and mistake.line for mistake in error.mistakes)
        else:
            assert unpack(pack(catalog), Catalog) == catalog
