"""Ask a model to write a plan (`style: llm`) or to revise one (`react`). `planning` checks what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from retinue_core.missions.describe import describe_node
from retinue_core.missions.flow import Flow
from retinue_core.missions.guardrails import BUILT_IN_GUARDRAILS
from retinue_core.missions.prompts import ModelPrompt, Sections
from retinue_core.schemas.builders import TEXT, list_of, object_of, one_of
from retinue_proto.catalog import Catalog, Schema
from retinue_proto.missions import PHASES, Mission, MissionNode, Phase

_HOW_STEPS_WORK = """\
Each step has an `id` (unique; letters, digits and hyphens), a `phase`, an `action` and a `description`. Steps run by \
phase (gather, process, validate, deliver), and within a phase as listed. The actions:
- reasoning: a model does what the description says. It sees the goal, the input and the latest results, and may call \
the tools in `tools`. Write the description as a complete instruction that says what to reply with.
- tool_call: calls `toolName` once with `args`, which must fit its parameters. Use it when the arguments are known.
- delegate: hands the description to `agent` as its task. The agent sees nothing else.
- human_input: asks a person to approve the work so far. The description is the question. A rejection ends the mission.
- validation: runs the guardrails in `guardrailIds` on the work so far.
In descriptions and arguments, {{name}} stands for a field of the input and {{steps.ID}} for the result of an earlier \
step. Use these instead of copying values. To run steps side by side, give each `needs`: the ids of the earlier steps \
whose results it uses. A step without `needs` waits for all before it. Use only the tools and agents that are listed. \
The anchors are fixed steps that run in any case, so do not repeat them or use their ids."""
_WRITE = (
    "You plan a mission, and do not carry it out. Reply with the fewest steps that reach the goal. The result of the "
    "last reasoning, tool_call or delegate step is the mission's result."
)
_REVISE = (
    "You review the plan of a mission that is under way, and do not carry it out. Judge from the results so far "
    'whether the open steps still reach the goal. Usually they do: then reply {"steps": null}. If not, reply with the '
    'steps that replace all of the open ones, and write {"keep": ID} for each that stays as it is. Never repeat an '
    "action that has already been taken."
)


@dataclass(frozen=True)
class OpenSteps:
    """The run of `mission.nodes[start:stop]` that a revision replaces. At the mission's end, it may be empty."""

    start: int
    stop: int
    most: int  # How many steps may take their place.
    phases: tuple[Phase, ...]  # Those that keep the mission in order.


def open_steps(mission: Mission, started: Collection[str]) -> OpenSteps | None:
    """The steps behind every node that has started or been skipped, up to the next anchor. None: nothing to revise."""
    nodes = mission.nodes
    start = next((position + 1 for position in reversed(range(len(nodes))) if nodes[position].id in started), 0)
    stop = next((position for position in range(start, len(nodes)) if nodes[position].anchor), len(nodes))
    most = mission.planner.max_steps - sum(node.anchor is None for node in nodes) + stop - start
    # Nothing may come between a step and the anchor that is about to judge its result.
    if most == 0 or start == stop < len(nodes):
        return None
    first = PHASES.index(nodes[start - 1].phase) if start else 0
    last = PHASES.index(nodes[stop].phase) if stop < len(nodes) else len(PHASES)
    return OpenSteps(start, stop, most, PHASES[first : last + 1])


def plan_prompt(mission: Mission, input: Any, catalog: Catalog) -> ModelPrompt:
    """For a mission that `awaits_plan`. Send it to the model named `default`."""
    sections = _sections(mission, input, {}, catalog, mission.nodes)
    most = mission.planner.max_steps
    task = f"Write a plan of 1 to {most} steps."
    anchors = {node.id: node.anchor for node in mission.nodes if node.anchor}
    named = (id for anchor in anchors.values() for id in (anchor.after, anchor.before) if id and id not in anchors)
    if ids := ", ".join(dict.fromkeys(named)):
        task += f" Anchors are placed next to the steps with these ids, so include them: {ids}."
    steps = {"type": "array", "minItems": 1, "maxItems": most, "items": {"anyOf": _step_schemas(catalog, PHASES)}}
    return sections.prompt(f"{_WRITE}\n\n{_HOW_STEPS_WORK}", mission.goal, task, object_of({"steps": steps}))


def revision_prompt(
    flow: Flow, node: MissionNode, opening: OpenSteps, input: Any, results: Mapping[str, Any], catalog: Catalog
) -> ModelPrompt:
    """For after the reasoning step `node` has ended, with its result in `results`. Send it to that step's model."""
    mission = flow.mission
    open_nodes, later = mission.nodes[opening.start : opening.stop], mission.nodes[opening.stop :]
    sections = _sections(mission, input, results, catalog, [node for node in later if node.anchor])
    sections.add_work([*flow.work_shown_to(node, results), node.id])
    sections.data["ids of the steps before the open ones"] = [node.id for node in mission.nodes[: opening.start]]
    sections.data["open steps"] = [_outline(node) for node in open_nodes]
    if fixed := [_outline(node) for node in later if not node.anchor]:
        sections.data["later steps, which stay"] = fixed
    task = f"Keep or replace the open steps. Use at most {opening.most}, in the phases {', '.join(opening.phases)}."
    choices = _step_schemas(catalog, opening.phases)
    if open_nodes:
        choices.append(object_of({"keep": one_of([node.id for node in open_nodes])}))
    steps = {"anyOf": [{"type": "null"}, {"type": "array", "maxItems": opening.most, "items": {"anyOf": choices}}]}
    return sections.prompt(f"{_REVISE}\n\n{_HOW_STEPS_WORK}", mission.goal, task, object_of({"steps": steps}))


def _sections(
    mission: Mission, input: Any, results: Mapping[str, Any], catalog: Catalog, anchors: Sequence[MissionNode]
) -> Sections:
    sections = Sections(input, results)
    facts = {
        "fields of the input": mission.input_schema,
        "schema of the mission's result": mission.returns_schema,
        "tools": [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "effect": tool.effect}
            for tool in catalog.tools.values()
        ],
        "agents": {agent.name: agent.description for agent in catalog.agents.values()},
        "anchors": [_outline(node) for node in anchors],
    }
    sections.data |= {name: fact for name, fact in facts.items() if fact}
    return sections


def _outline(node: MissionNode) -> dict[str, Any]:
    described = describe_node(node)
    return {key: described[key] for key in ("id", "type", "phase", "executorConfig")}


def _step_schemas(catalog: Catalog, phases: Sequence[Phase]) -> list[Schema]:
    def step(action: str, required: Mapping[str, Schema], **optional: Schema) -> Schema:
        common = {"id": TEXT, "phase": one_of(phases), "action": one_of([action]), "description": TEXT}
        return object_of({**common, **required}, needs=list_of(TEXT), **optional)

    guardrails = list_of(one_of([*BUILT_IN_GUARDRAILS, *catalog.guardrails]))
    tool = one_of(catalog.tools)
    return [
        step("reasoning", {"tools": list_of(tool)} if catalog.tools else {}),
        *([step("tool_call", {"toolName": tool, "args": {"type": "object"}})] if catalog.tools else []),
        *([step("delegate", {"agent": one_of(catalog.agents)})] if catalog.agents else []),
        step("human_input", {}),
        step("validation", {"guardrailIds": guardrails}, onViolation=one_of(["warn", "sanitize", "block"])),
    ]
