"""The schemas agree with the loader: they accept all that it accepts, and flag the usual mistakes as it does."""

import copy
import json
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from retinue_core.catalog.briefs import read_brief
from retinue_core.generators.__main__ import SCHEMAS
from retinue_core.project.loader import load_project
from retinue_proto.base import RetinueError

CHECKOUT = Path(__file__).parents[2]
parse = YAML(typ="safe", pure=True).load
FILES = {"project": "retinue.yaml", "agent": "agents/lead.json", "mission": "missions/main.json"}
SETTINGS = parse("""
models: {default: {provider: openai, model: m, price: {input: 1, output: 2.5}}}
people: [ann]
mcp_servers: {files: {command: [serve], tools: {read: {effect: read}}}}
""")
# These set nearly every field.
FULL = {
    "project": """
        models:
          default: {provider: openai-compatible, model: m, base_url: "http://127.0.0.1:1/v1", api_key_env: KEY,
                    price: {input: 1, output: 2}, tool_calls: schema, max_tokens: 9, temperature: 1, timeout: 1m}
        sources: [{source_id: a, revision: r1, text: T, allowed_agents: [helper]},
                  {source_id: b, revision: r1, path: agents/helper.yaml}]
        people: {ann: {}}
        groups: {leads: [ann]}
        rules: [{tool: read, agent: helper, when: {type: object}, action: ask, to: [ann], deadline: 4h,
                 escalation: [{at: 1h, to: [leads]}]}, {action: ask, escalation: off, escalation_reason: Small}]
        limits: {max_requests: 1, max_tool_calls: 1, max_input_tokens: 1, max_output_tokens: 1, max_total_tokens: 1,
                 max_cost_usd: 1, timeout: 2d, on_exceed: ask, delegation_max_bytes: 99}
        mcp_servers:
          files: {command: [serve, x], pass_env: [HOME], tools: {read: {effect: read, approval: {to: [ann]}}}}
          web: {url: "http://127.0.0.1:1/mcp", token_env: KEY, tools: [fetch]}
        notify: [{webhook: "http://127.0.0.1:1/hook", secret_env: KEY}, {slack_env: SLACK}]
        schedules:
          nightly: {cron: "0 2 * * *", zone: Europe/Oslo, agent: helper, input: Review, overlap: queue, catch_up: 1h,
                    context: {a: 1}, labels: {team: ops}, priority: low}
          often: {every: 90s, agent: helper, input: {task: T}}
    """,
    "agent": """
        {name: lead, runtime: model, description: D, version: v1, prompt: P, model: default, tools: [read],
         output_schema: {type: object}, limits: {timeout: 1h}, limits.max_requests: 3, delegation_max_bytes: 9,
         delegation: {allow: [helper], max_depth: 2, max_children: 3, best_of.n: 2},
         delegation.best_of: {models: [default], judge: default, rubric: R},
         approvals: {deadline: 4h, escalation: [{at: 1h, to: [ann]}]}, ask_user: {timeout: 1h, on_timeout: fail},
         colleagues: {ask: [parent], answer: true, max_questions: 3, timeout: 1m}}
    """,
    "mission": """
        name: M
        goalTemplate: G
        input_schema: {properties: {refs: {}}}
        returnsSchema: {type: object}
        policyConfig:
          guardrails: {input: [pii], output: [pii], onViolation: block}
          memory: {consistency: live, scope: session, read: {maxTraces: 1, scope: mission}, write: {autoEncode: true}}
          discovery: {kind: any, fallback: error}
          personality: {mood: calm, adaptStyle: true, trait_routing: true, traits: {bold: 1}}
        plannerConfig:
          {strategy: linear, maxSteps: 9, maxIterationsPerNode: 2, parallelTools: true, style: qa, plan: {steps: [
            {id: a, action: reasoning, phase: gather, description: D, instructions: I, model: default, tools: [read],
             maxIterations: 2, temperature: 1, maxTokens: 9, timeout: 500, llm: {model: default}, effectClass: read,
             retryPolicy: {maxAttempts: 2, backoff: fixed, backoffMs: 5}, executionMode: react_bounded,
             checkpoint: both, guardrailPolicy: [pii], memoryPolicy: {}, discoveryPolicy: {}, personaPolicy: {}},
            {id: b, action: tool_call, phase: gather, toolName: read, args: {x: 1}, needs: [a]},
            {id: c, action: delegate, phase: process, agent: helper, task: T, constraints: [C], deliverable: D,
             stopConditions: [S], evidence: [{source_id: a, revision: r1}], bestOf: {n: 2, judge: default, rubric: R}},
            {id: d, action: human_input, phase: validate, prompt: P, to: [ann], deadline: 1h},
            {id: e, action: validation, phase: validate, guardrailIds: [pii], onViolation: warn},
            {id: h, action: receive, phase: deliver, name: paid, timeout: 1h}]}}
        anchors:
          - id: f
            node: {id: x, type: router, executorConfig: {type: router, routes: [{when: {type: object}, to: end}]}}
            constraints: {required: true, phase: validate, after: d, before: e}
          - {id: g, node: {type: gmi, executor_config: {maxInternalIterations: 1}}, constraints: {required: false}}
    """,
}
STEP = "{goalTemplate: G, plannerConfig: {plan: {steps: [{id: a, phase: gather, %s}]}}}"
ANCHOR = "{goalTemplate: G, anchors: [{id: a, node: {%s}}]}"
SPELLINGS = [
    *FULL.items(),
    ("project", "{$schema: project.schema.json, people: {ann: null}, groups: {leads: ann}, limits: null}"),
    ("project", "mcp_servers: {s: {command: [serve, 8080, true], tools: {t: {approval: yes}, u: null}}}"),
    ("project", "schedules: {a: {cron: '@daily', agent: helper, input: 7, catch_up: 0, labels: {n: 1}}}"),
    ("agent", "{$schema: agent.schema.json, version: 1.10, tools: read, description: null}"),
    ("agent", "{delegation.allow: helper, delegation.max_depth: '2', ask_user.timeout: 1h 30m, colleagues.answer: No}"),
    ("agent", "{approvals.escalation: off, approvals.escalation_reason: Small}"),
    ("agent", "approvals: {escalation: false, escalation_reason: Small}"),
    ("mission", "{$schema: mission.schema.json, goal_template: G, planner_config: {max_steps: 2, strategy: other}}"),
    ("mission", "{goalTemplate: G, policyConfig: {guardrails: pii, memory: {read: off, write: true}}}"),
    ("mission", STEP % "action: tool_call, tool_name: read, timeout: 30s, needs: []"),
    ("mission", STEP % "action: receive, signal: paid"),
    ("mission", "{goal: G, description: D, input: {a: {type: string, required: true}}, returns: {b: number}}"),
    ("mission", "{goal: G, goalTemplate: null, planner: {maxIterations: 2}, policy: {guardrails: [pii]}}"),
    ("mission", ANCHOR % "type: gmi, llm: default"),
    ("mission", ANCHOR % "type: receive, executorConfig: {signal: paid, timeout: 1h}"),
    ("agent", "tools: [wait_for_signal]"),
    ("brief", "Check it"),
    ("brief", "{task: T, constraints: C, stop_conditions: null, evidence: {source_id: a, revision: r1}}"),
]
MISTAKES = [
    ("project", "modles: {}"),
    ("project", "models: {default: {provider: open-ai, model: m}}"),
    ("project", "models: {default: {provider: openai}}"),
    ("project", "models: {default: {provider: openai, model: m, api_key: sk-1}}"),
    ("project", "models: {default: {provider: openai, model: m, api_key_env: sk-1}}"),
    ("project", "models: {default: {provider: openai, model: m, base_url: localhost}}"),
    ("project", "rules: [{tool: read, action: ask, deadline: 60}]"),
    ("project", "rules: {tool: read, action: deny}"),
    ("project", "mcp_servers: {s: {command: serve it, tools: [t]}}"),
    ("project", "schedules: {a: {every: 90, agent: helper, input: T}}"),
    ("project", "schedules: {a: {every: 1h, agent: helper, input: T, overlap: never}}"),
    ("project", "schedules: {a: {every: 1h, agent: helper, task: T}}"),
    ("agent", "promt: P"),
    ("agent", "name: my agent"),
    ("agent", "runtime: python"),
    ("agent", "output_schema.type: object"),
    ("agent", "delegation.alow: [helper]"),
    ("agent", "delegation: {max_depth: 0}"),
    ("agent", "ask_user.timeout: 2 hours"),
    ("agent", "colleagues: {max_questions: 101}"),
    ("agent", "colleagues.answer: 1"),
    ("agent", "approvals.escalation: true"),
    ("agent", "limits: {max_requests: many}"),
    ("mission", "gaol: G"),
    ("mission", "{goal: G, input: [topic]}"),
    ("mission", "{goal: G, planner: {style: reserch}}"),
    ("mission", "name: M"),
    ("mission", "{goalTemplate: G, plannerConfig: {style: reserch}}"),
    ("mission", "{goalTemplate: G, policyConfig: {guardrails: {onViolation: stop}}}"),
    ("mission", STEP % "action: think"),
    ("mission", STEP % "action: tool_call"),
    ("mission", STEP % "action: reasoning, toolName: read"),
    ("mission", STEP % "action: reasoning, maxInternalIterations: 2"),
    ("mission", ANCHOR % "type: loop"),
    ("mission", ANCHOR % "type: tool"),
    ("mission", ANCHOR % "type: human, executorConfig: {promt: P}"),
    ("brief", "{task: ' '}"),
    ("brief", "{task: T, constraint: C}"),
    ("brief", "{task: T, evidence: [policy]}"),
    ("brief", f"{{task: T, constraints: {['C'] * 65}}}"),
]


@cache
def validator(kind):
    return jsonschema_rs.Draft7Validator(json.loads((SCHEMAS / f"{kind}.schema.json").read_bytes()), offline=True)


def objections(kind, data):
    return [f"{error.instance_path}: {error.message[:200]}" for error in validator(kind).iter_errors(data)]


@pytest.fixture
def loads(tmp_path):
    for folder in ("agents", "missions"):
        (tmp_path / folder).mkdir()
    (tmp_path / "retinue.yaml").write_text(json.dumps(SETTINGS))
    (tmp_path / "agents/helper.yaml").write_text("prompt: Help")

    def loads(kind, data):
        try:
            if kind == "brief":
                return bool(read_brief(json.dumps(data).encode()))
            if kind == "project":
                data = {"models": SETTINGS["models"]} | data
            (tmp_path / FILES[kind]).write_text(json.dumps(data))
            return bool(load_project(tmp_path))
        except RetinueError:
            return False

    return loads


@pytest.mark.parametrize(("kind", "text"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_spelling_is_accepted_by_both(kind, text, loads):
    assert objections(kind, parse(text)) == []
    assert loads(kind, parse(text))


@pytest.mark.parametrize(("kind", "text"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_flagged_by_both(kind, text, loads):
    assert objections(kind, parse(text))
    assert not loads(kind, parse(text))


@pytest.mark.parametrize(
    ("kind", "pattern"), [("project", "retinue.yaml"), ("agent", "agents/*.yaml"), ("mission", "missions/*.yaml")]
)
def test_the_examples_fit(kind, pattern):
    found = {path: objections(kind, parse(path)) for path in (CHECKOUT / "examples").rglob(pattern)}
    assert found
    assert not any(found.values()), found


def test_the_conformance_cases_fit():
    cases = map(json.loads, (CHECKOUT / "tests/missions/conformance/missions.jsonl").read_bytes().splitlines())
    found = {case["name"]: objections("mission", case["config"]) for case in cases if not case["expect"].get("error")}
    assert found
    assert not any(found.values()), found


def changed(data):
    """`data` with each of its values in turn replaced by one of another form."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        value = data[key]
        lone = value[:1] if isinstance(value, list) else [[value], str(value)]
        for other in (None, True, False, "off", 0, 2, 1.5, "2", "90s", "{{refs}}", "", [], {}, *lone, *changed(value)):
            variant = copy.copy(data)
            variant[key] = other
            yield variant


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", FULL)
def test_whatever_the_loader_accepts_fits(kind, loads):
    flagged = [(found, data) for data in changed(parse(FULL[kind])) if (found := objections(kind, data))]
    assert flagged
    assert [found for found, data in flagged if loads(kind, data)] == []
