"""Compile a MissionConfig into the nodes that run. The same config always gives the same mission."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic.alias_generators import to_camel

from retinue_core.definitions.durations import format_duration
from retinue_core.definitions.fields import Known, validate
from retinue_core.definitions.mistakes import Findings, InvalidDefinitions, Place, closest, quoted, suggestion
from retinue_core.definitions.schemas import data_defect
from retinue_core.definitions.terms import warn_of_late_steps
from retinue_core.missions.config import MissionConfig, written
from retinue_core.missions.references import References
from retinue_core.missions.steps import HumanInput, Step, ToolCall, read_step
from retinue_proto import limits
from retinue_proto.catalog import OWNER, Catalog, Tool
from retinue_proto.missions import AgentExecutor, HumanExecutor, Mission, MissionNode, Phase, ToolExecutor
from retinue_proto.tasks import Terms

_PHASES: tuple[Phase, ...] = get_args(Phase)


def compile_mission(config: object, catalog: Catalog | None = None) -> Mission:
    """Raises InvalidDefinitions. With a catalog, the names of tools, agents and people are checked too."""
    findings = Findings()
    known: Known = {}
    if catalog is not None:
        deciders = {OWNER, *catalog.people, *catalog.groups}
        known = {"tool": catalog.tools, "agent": catalog.agents, "person or group": deciders}
    mission = check_and_compile(config, Place(), known, catalog.tools if catalog else {}, findings)
    if mission is None:
        raise InvalidDefinitions(findings.mistakes)
    return mission


def check_and_compile(
    config: object, place: Place, known: Known, tools: Mapping[str, Tool], findings: Findings
) -> Mission | None:
    """The mission, or None once its mistakes are in `findings`."""
    if not isinstance(config, dict):
        findings.refuse(place, "A mission is a mapping. Write at least `goalTemplate` and `plannerConfig`.")
        return None
    if defect := data_defect(config):
        findings.refuse(place, defect)
        return None
    own = Findings()
    fields = validate(MissionConfig, config, place, known, own)
    # The plan is read even when the rest is wrong, so that one run reports everything.
    steps = _planned_steps(config, place, known, tools, own)
    if fields is not None:
        _check_planner(fields, config, place, own)
    findings.mistakes += own.mistakes[: limits.MISSION_MISTAKES]
    findings.warnings += own.warnings
    if fields is None or own.mistakes:
        return None
    return Mission(
        name=fields.name,
        goal=fields.goal_template,
        nodes=tuple(MissionNode(step.id, step.phase, step.executor(fields.goal_template)) for step in steps),
        input_schema=fields.input_schema,
        returns_schema=fields.returns_schema,
        # Without the file and line, so that moving either leaves the catalog's digest as it was.
        warnings=tuple(f"{warning.field}: {warning.message}" for warning in own.warnings),
    )


def _check_planner(fields: MissionConfig, config: object, place: Place, findings: Findings) -> None:
    planner = fields.planner_config
    if planner.plan and len(planner.plan.steps) > planner.max_steps:
        message = f"The plan has {len(planner.plan.steps)} steps. Raise this, or remove steps."
        findings.refuse(written(config, place, "planner_config", "max_steps")[1], message)
    if planner.style is not None:
        message = "A given plan is used as it is, so the style is not read. Remove it."
        findings.warn(written(config, place, "planner_config", "style")[1], message)


def _planned_steps(
    config: object, place: Place, known: Known, tools: Mapping[str, Tool], findings: Findings
) -> list[Step]:
    """The steps that have no mistake of their own, in the order in which they run."""
    listed, steps_place = written(config, place, "planner_config", "plan", "steps")
    if not isinstance(listed, list | tuple) or len(listed) > limits.PLAN_STEPS:
        listed = []
    schema = written(config, place, "input_schema")[0] or {}
    references = References(schema if isinstance(schema, dict) else None, set(map(_id, listed)), findings)
    references.check(*written(config, place, "goal_template"), earlier=())
    steps = []
    earlier: set[str] = set()
    for index, data in sorted(enumerate(listed), key=lambda entry: _phase_rank(entry[1])):
        if len(findings.mistakes) >= limits.MISSION_MISTAKES:
            break
        here = steps_place.at(index)
        if step := read_step(data, here, known, findings):
            steps.append(step)
            _check_step(step, data, here, tools, findings)
        references.check(data, here, earlier)
        if (name := _id(data)) in earlier:
            findings.refuse(here.at("id"), f"Another step has the id {quoted(name)}. Rename one.")
        elif name:
            earlier.add(name)
    return steps


def _id(step: object) -> str:
    name = step.get("id") if isinstance(step, dict) else None
    return "" if name is None else str(name)


def _phase_rank(step: object) -> int:
    """A step with a wrong phase goes where it was probably meant to, so that it causes no further mistakes."""
    phase = step.get("phase") if isinstance(step, dict) else None
    if phase not in _PHASES:
        phase = closest(str(phase), _PHASES) or _PHASES[0]
    return _PHASES.index(phase)


def _check_step(step: Step, data: object, place: Place, tools: Mapping[str, Tool], findings: Findings) -> None:
    if step.max_iterations:
        message = "Only a reasoning step iterates, so this is not read. Remove it."
        findings.warn(written(data, place, "max_iterations")[1], message)
    if isinstance(step, HumanInput):
        terms = step.terms()
        warn_of_late_steps(terms, terms.seconds, place, findings)
    if isinstance(step, ToolCall) and step.tool_name in tools:
        _check_argument_names(step.args, tools[step.tool_name], place.at("args"), findings)


def _check_argument_names(args: dict[str, Any], tool: Tool, place: Place, findings: Findings) -> None:
    """Values may be placeholders, so they are checked when the step runs."""
    parameters = tool.parameters.get("properties", {})
    closed = tool.parameters.get("additionalProperties") is False
    unknown = [name for name in args if closed and name not in parameters][: limits.MISSION_MISTAKES]
    for name in unknown:
        fix = suggestion(name, parameters, "" if parameters else "Remove it.")
        findings.refuse(place.at(name), f"The tool {quoted(tool.name)} has no such parameter. {fix}")
    misspelt = {closest(name, parameters) for name in unknown}
    for name in tool.parameters.get("required", ()):
        if name not in args and name not in misspelt:
            findings.refuse(place, f"The tool {quoted(tool.name)} needs the argument {quoted(name)}. Add it.")


def describe_mission(mission: Mission) -> dict[str, Any]:
    """The mission as JSON data, with each node as a GraphNode."""
    return {
        "name": mission.name,
        "order": [node.id for node in mission.nodes],
        "nodes": {node.id: _graph_node(node) for node in mission.nodes},
        "inputSchema": mission.input_schema,
        "returnsSchema": mission.returns_schema,
        "warnings": list(mission.warnings),
    }


def _graph_node(node: MissionNode) -> dict[str, Any]:
    config: dict[str, Any]
    match node.executor:
        case ToolExecutor(tool_name, args):
            config = {"toolName": tool_name, "args": args}
        case HumanExecutor(prompt, terms):
            config = {"prompt": prompt, **_approval_fields(terms)}
        case AgentExecutor(agent, brief):
            config = {"agent": agent, **{to_camel(field): value for field, value in brief.items()}}
    return {"id": node.id, "type": node.executor.__struct_config__.tag, "phase": node.phase, "executorConfig": config}


def _approval_fields(terms: Terms) -> dict[str, Any]:
    ladder = [{"at": format_duration(step.at), "to": list(step.to)} for step in terms.escalation or ()]
    return {"to": list(terms.to), "deadline": format_duration(terms.seconds), "escalation": ladder}
