"""Check one node against the tools, agents and models that it would use."""

from typing import Any

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import closest, quoted, suggestion
from retinue_core.missions.drafts import Compilation
from retinue_core.missions.effects import RUNS_AGAIN
from retinue_core.missions.sections import written
from retinue_core.parsing.approvals import warn_of_late_steps
from retinue_core.parsing.best_of import warn_of_candidate
from retinue_core.schemas.slips import warn_of_unknown_keywords
from retinue_proto import limits
from retinue_proto import missions as compiled


def check_node(node: compiled.MissionNode, fields: object, place: Place, compilation: Compilation) -> None:
    """`fields` and `place` are those of the node's executor."""
    catalog, findings = compilation.catalog, compilation.findings
    match node.executor:
        case compiled.HumanExecutor(terms=terms):
            warn_of_late_steps(terms, terms.seconds, place, findings)
        case compiled.GuardrailExecutor(guardrails=()):
            findings.warn(place, "This checks nothing. Name guardrails in `guardrailIds` or `policyConfig.guardrails`.")
        case compiled.ReasoningExecutor(model=model) if str(written(fields, place, "model")[0] or model) != model:
            findings.warn(place.at("model"), "The node's `llm` names another model, so this is not read. Remove one.")
        case compiled.RouterExecutor(routes):
            for index, route in enumerate(routes):
                if len(findings.warnings) < limits.MISSION_MISTAKES:
                    warn_of_unknown_keywords(route.when, place.at("routes", index, "when"), findings)
        case compiled.ToolExecutor(name, args) if name in catalog.tools:
            tool = catalog.tools[name]
            check_argument_names(args, tool.parameters, f"The tool {quoted(name)}", place.at("args"), findings)
            if node.repeatable and tool.effect == "once":
                findings.warn(place, f"The tool {quoted(name)} {RUNS_AGAIN}")
        case compiled.AgentExecutor(name, _, best_of, model) if name in catalog.agents:
            if best_of:
                warn_of_candidate(
                    catalog.agents[name], best_of, catalog, written(fields, place, "best_of")[1], findings
                )
            if model and catalog.agents[name].runtime == "python":
                findings.warn(place, f"{quoted(name)} is a Python agent, so it uses no model. Remove the node's `llm`.")


def check_argument_names(
    args: dict[str, Any], schema: dict[str, Any], receiver: str, place: Place, findings: Findings
) -> None:
    """Values may be placeholders, so they are checked when the node runs."""
    parameters = schema.get("properties", {})
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    unknown = [name for name in args if closed and name not in parameters][: limits.MISSION_MISTAKES]
    for name in unknown:
        fix = suggestion(name, parameters, "" if parameters else "Remove it.")
        findings.refuse(place.at(name), f"{receiver} has no such parameter. {fix}")
    misspelt = {closest(name, parameters) for name in unknown}
    for name in schema.get("required", ()):
        if name not in args and name not in misspelt:
            findings.refuse(place, f"{receiver} needs the argument {quoted(name)}. Add it.")
