"""Compile a MissionConfig into the nodes that run. The same config always gives the same mission."""

from typing import Any, get_args

from msgspec.structs import replace

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Mistake, Place
from retinue_core.errors.suggestions import closest, quoted, suggestion
from retinue_core.missions.anchors import read_anchor
from retinue_core.missions.config import MissionConfig
from retinue_core.missions.drafts import Compilation, Draft
from retinue_core.missions.linking import link, require_default_model, with_unique_ids
from retinue_core.missions.placement import place_anchors
from retinue_core.missions.references import References
from retinue_core.missions.sections import SHORT_KEYS, spellings, written
from retinue_core.missions.short_schemas import lists_fields, object_schema
from retinue_core.missions.steps import in_phase_order, read_step
from retinue_core.missions.styles import classify, template_steps
from retinue_core.missions.subgraphs import check_subgraphs
from retinue_core.parsing.sections import Known, validate
from retinue_core.schemas.slips import warn_of_unknown_keywords
from retinue_core.schemas.validation import data_defect
from retinue_proto import limits
from retinue_proto.catalog import OWNER, Catalog
from retinue_proto.missions import Mission, Planner, Strategy, Style

_STRATEGIES: dict[str, Strategy] = {name: name for name in get_args(Strategy)}
_STYLES: dict[str, Style] = {name: name for name in get_args(Style)}


def compile_mission(config: object, catalog: Catalog | None = None, place: Place | None = None) -> Mission:
    """Raises InvalidDefinitions. With a catalog, every name that the mission uses is looked up too."""
    findings, place = Findings(), place or Place()
    mission = check_and_compile(config, place, known_names(catalog) if catalog else {}, catalog or Catalog(), findings)
    if mission and catalog:
        # It runs under its own name, in place of any mission of the catalog that has the same.
        check_subgraphs(mission.name, catalog.missions | {mission.name: mission}, config, place, findings)
    if mission is None or findings.mistakes:
        raise InvalidDefinitions(findings.mistakes)
    return mission


def known_names(catalog: Catalog) -> Known:
    """Every name in the catalog that a definition can refer to, by kind."""
    return {
        "tool": catalog.tools,
        "agent": catalog.agents,
        "model": catalog.models,
        "mission": catalog.missions,
        "guardrail": catalog.guardrails,
        "grader": catalog.graders,
        "person": {OWNER, *catalog.people},
        "caller": [name for name, access in catalog.access.items() if access.role == "caller"],
        "agent or model": {*catalog.agents, *catalog.models},
        "agent or mission": {*catalog.agents, *catalog.missions},
        "person or group": {OWNER, *catalog.people, *catalog.groups},
    }


def check_and_compile(
    config: object, place: Place, known: Known, catalog: Catalog, findings: Findings
) -> Mission | None:
    """The mission, or None once its mistakes are in `findings`."""
    if not isinstance(config, dict):
        findings.refuse(place, "A mission is a mapping. Write at least `goalTemplate`.")
        return None
    if defect := data_defect(config):
        findings.refuse(place, defect)
        return None
    own = Findings()
    config = _with_schemas(_with_one_key_each(config, place, own), place, own)
    fields = validate(MissionConfig, config, place, known, own)
    # Steps and anchors are read even when the rest is wrong, so that one run reports everything.
    compilation = Compilation(_without_nodes(fields, config, place, own), known, catalog, own)
    schema = written(config, place, "input_schema")[0] or {}
    references = References(schema if isinstance(schema, dict) else None, own)
    references.check(*written(config, place, "goal_template"), _no_step_yet)
    ids: set[str] = set()
    steps = with_unique_ids(in_phase_order(_steps(config, place, compilation)), ids, own)
    anchors = with_unique_ids(_anchors(config, place, compilation), ids, own)
    nodes = link(place_anchors(steps, anchors, own), references, compilation)
    references.warn_of_near_misses(*written(config, place, "goal_template"), ())
    for draft in (*steps, *anchors):
        references.warn_of_near_misses(draft.fields, draft.fields_place, ids)

    findings.mistakes += own.mistakes[: limits.MISSION_MISTAKES]
    findings.warnings += own.warnings
    if own.mistakes:
        return None
    return replace(compilation.mission, nodes=nodes, warnings=as_warnings(own.warnings))


def as_warnings(warnings: list[Mistake]) -> tuple[str, ...]:
    """Without the file and line, so that moving either leaves the catalog's digest as it was."""
    return tuple(f"{warning.field}: {warning.message}" for warning in warnings)


def _with_one_key_each(config: dict[str, Any], place: Place, findings: Findings) -> dict[str, Any]:
    kept = dict(config)
    for field in MissionConfig.model_fields:
        first, *others = [key for key in dict.fromkeys(spellings(field)) if config.get(key) is not None] or [""]
        for key in others:
            findings.refuse(
                place.at(key), f"This field is already set under its other spelling, `{first}`. Remove one."
            )
            del kept[key]
    return kept


def _with_schemas(config: dict[str, Any], place: Place, findings: Findings) -> dict[str, Any]:
    """Under a short key, a list of fields stands for an object's schema."""
    for field in ("input_schema", "returns_schema"):
        schema, here = written(config, place, field)
        if not isinstance(schema, dict):
            continue
        if here.path[-1] == SHORT_KEYS[field] and lists_fields(schema):
            config = config | {SHORT_KEYS[field]: object_schema(schema, here, findings)}
        else:
            warn_of_unknown_keywords(schema, here, findings)
    return config


def _no_step_yet(id: str) -> str:
    return f"The step {quoted(id)} has not run by then. A goal can use only the input."


def _without_nodes(fields: MissionConfig | None, config: object, place: Place, findings: Findings) -> Mission:
    style = _style(config, place, findings)
    if fields is None:
        return Mission("", "", (), planner=Planner(style=style))
    given = fields.planner_config
    if given.strategy not in _STRATEGIES:
        message = (
            f"There is no such strategy, so the mission runs as `linear`. {suggestion(given.strategy, _STRATEGIES)}"
        )
        findings.warn(written(config, place, "planner_config", "strategy")[1], message)
    listed = len(given.plan.steps) if given.plan else 0
    planner = Planner(
        strategy=_STRATEGIES.get(given.strategy, "linear"),
        style=style,
        max_steps=min(given.max_steps or listed + limits.MODEL_STEPS, limits.PLAN_STEPS),
        max_iterations=given.max_iterations_per_node or None,
        parallel_tools=given.parallel_tools,
    )
    if listed > planner.max_steps:
        message = f"The plan has {listed} steps. Raise this, or remove steps."
        findings.refuse(written(config, place, "planner_config", "max_steps")[1], message)
    return Mission(
        fields.name,
        fields.goal_template,
        (),
        fields.input_schema,
        fields.returns_schema,
        planner,
        fields.policy_config.policies(),
        description=fields.description,
        # Under `inputSchema`, a default has always been only a note.
        fills_defaults=written(config, place, "input_schema")[1].path[-1] == SHORT_KEYS["input_schema"],
    )


def _style(config: object, place: Place, findings: Findings) -> Style | None:
    style, here = written(config, place, "planner_config", "style")
    if written(config, place, "planner_config", "plan")[0] is not None:
        if style is not None:
            findings.warn(here, "A given plan is used as it is, so the style is not read. Remove it.")
        return None
    if style is None:
        return classify(str(written(config, place, "goal_template")[0]))
    if str(style) not in _STYLES:
        findings.refuse(here, f"There is no such style. {suggestion(str(style), _STYLES)}")
    return _STYLES[closest(str(style), _STYLES) or "research"]


def _steps(config: object, place: Place, compilation: Compilation) -> list[Draft]:
    mission = compilation.mission
    if mission.planner.style is None:
        listed, here = _listed(config, place, limits.PLAN_STEPS, "planner_config", "plan", "steps")
        return [read_step(data, here.at(index), compilation) for index, data in enumerate(listed)]
    here = written(config, place, "planner_config")[1]
    if mission.planner.style == "llm":
        require_default_model("writing the plan", here.at("style"), compilation)
        return []
    listed, shed = template_steps(mission.planner.style, mission.planner.max_steps)
    if shed:
        message = f"To fit, the template goes without {', '.join(map(quoted, shed))}. Raise this to keep every step."
        compilation.findings.warn(written(config, place, "planner_config", "max_steps")[1], message)
    drafts = [read_step(data, here, compilation) for data in listed]
    for draft in drafts:
        # A template's words are the same for every goal, so they say nothing about which tool or note is wanted.
        draft.node = replace(draft.node, topic=mission.goal)
    return drafts


def _anchors(config: object, place: Place, compilation: Compilation) -> list[Draft]:
    listed, here = _listed(config, place, limits.MISSION_ANCHORS, "anchors")
    return [
        read_anchor(data, index, here.at(index), compilation)
        for index, data in enumerate(listed)
        if not compilation.has_given_up
    ]


def _listed(config: object, place: Place, most: int, *fields: str) -> tuple[list[Any], Place]:
    """Empty for anything but a list of a size that may be read, which has been reported already."""
    listed, here = written(config, place, *fields)
    return list(listed) if isinstance(listed, list | tuple) and len(listed) <= most else [], here
