"""Check the steps that a model wrote as a person's are checked, and make them part of a mission.

Both functions are pure, so a runner can store the model's answer and apply it again. They raise InvalidDefinitions,
whose message tells the model what to correct.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Place
from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.missions.compiler import as_warnings, known_names
from retinue_core.missions.drafts import Compilation, Draft
from retinue_core.missions.linking import link, with_unique_ids
from retinue_core.missions.node_options import NodeOptions
from retinue_core.missions.placement import place_anchors
from retinue_core.missions.plan_prompts import OpenSteps
from retinue_core.missions.references import References
from retinue_core.missions.steps import in_phase_order, read_step
from retinue_core.schemas.validation import data_defect
from retinue_proto import limits
from retinue_proto.catalog import Catalog
from retinue_proto.missions import WAIT_FOR_SIGNAL, Mission, ReasoningExecutor, ReceiveExecutor

_STEPS = Place().at("steps")


def with_plan(mission: Mission, answer: object, catalog: Catalog) -> Mission:
    """`mission` awaits its plan, and `answer` is the model's JSON answer to `plan_prompt`."""
    assert mission.awaits_plan
    compilation = Compilation(mission, known_names(catalog), catalog, Findings())
    listed = _listed(answer, 1, mission.planner.max_steps)
    steps = [_read(data, _STEPS.at(index), compilation) for index, data in enumerate(listed)]
    steps = with_unique_ids(in_phase_order(steps), {node.id for node in mission.nodes}, compilation.findings)
    declared = sorted(mission.nodes, key=lambda node: node.anchor.index if node.anchor else 0)
    anchors = [Draft.of_compiled(node) for node in declared]
    return _finished(place_anchors(steps, anchors, compilation.findings), compilation)


def with_revision(mission: Mission, opening: OpenSteps, answer: object, catalog: Catalog) -> Mission:
    """`answer` is the model's JSON answer to `revision_prompt`. Every node before `opening` keeps its position."""
    if answer == {"steps": None}:
        return mission
    compilation = Compilation(mission, known_names(catalog), catalog, Findings())
    findings = compilation.findings
    earlier, later = mission.nodes[: opening.start], mission.nodes[opening.stop :]
    open_nodes = {node.id: node for node in mission.nodes[opening.start : opening.stop]}
    steps = []
    for index, data in enumerate(_listed(answer, 0, opening.most)):
        place = _STEPS.at(index)
        if not (isinstance(data, dict) and list(data) == ["keep"]):
            steps.append(_read(data, place, compilation))
        elif (id := str(data["keep"])) in open_nodes:
            steps.append(Draft.of_compiled(open_nodes[id]))
        else:
            findings.refuse(place.at("keep"), f"{quoted(id)} is not an open step. {suggestion(id, open_nodes)}".strip())
    for step in steps:
        if step.node.phase not in opening.phases:
            message = f"This phase has passed, or lies beyond an anchor. Choose from: {', '.join(opening.phases)}."
            findings.refuse(step.place.at("phase"), message)
    steps = with_unique_ids(in_phase_order(steps), {node.id for node in (*earlier, *later)}, findings)
    return _finished([*map(Draft.of_compiled, earlier), *steps, *map(Draft.of_compiled, later)], compilation)


def _listed(answer: object, least: int, most: int) -> list[Any]:
    steps = answer.get("steps") if isinstance(answer, dict) else None
    if not isinstance(steps, list):
        problem = 'A plan is an object. Write {"steps": [...]}.'
    elif not least <= len(steps) <= most:
        problem = f"The plan has {len(steps)} steps. Write from {least} to {most}."
    elif defect := data_defect(steps):
        problem = defect
    else:
        return steps
    raise InvalidDefinitions([_STEPS.mistake(problem)])


def _read(data: object, place: Place, compilation: Compilation) -> Draft:
    """A model may not set a node's options: a policy of its own would switch the mission's guardrails off.

    Nor may it wait for a signal, since only the author knows which ones anybody will send.
    """
    if isinstance(data, dict):
        options = [key for key in data if NodeOptions.field_name(key) in NodeOptions.model_fields]
        for key in options:
            compilation.findings.refuse(place.at(key), "Only the mission's author sets this. Remove it.")
        data = {key: value for key, value in data.items() if key not in options}
    draft = read_step(data, place, compilation)
    executor = draft.node.executor
    tools = executor.tools or () if isinstance(executor, ReasoningExecutor) else ()
    if isinstance(executor, ReceiveExecutor) or WAIT_FOR_SIGNAL in set(tools).difference(compilation.catalog.tools):
        compilation.findings.refuse(place, "Only the mission's author can have a step wait for a signal. Do without.")
    return draft


def _finished(drafts: Sequence[Draft], compilation: Compilation) -> Mission:
    mission, findings = compilation.mission, compilation.findings
    nodes = link(drafts, References(mission.input_schema, findings), compilation)
    if findings.mistakes:
        raise InvalidDefinitions(findings.mistakes[: limits.MISSION_MISTAKES])
    warnings = dict.fromkeys((*mission.warnings, *as_warnings(findings.warnings)))
    return replace(mission, nodes=nodes, warnings=tuple(warnings))
