"""Checks that need several definitions at once. One that failed its own checks is absent here, and is skipped."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.parsing.approvals import warn_of_late_steps
from retinue_core.parsing.best_of import may_call, warn_of_candidate
from retinue_core.parsing.fields import ADD_A_MODEL, unknown_name
from retinue_core.parsing.sections import Known
from retinue_core.project.tools import BUILT_IN_TOOLS
from retinue_core.schemas.slips import warn_of_unknown_keywords
from retinue_core.schemas.walks import field_names
from retinue_proto import limits
from retinue_proto.catalog import Agent, Catalog, Rule
from retinue_proto.missions import DEFAULT_MODEL, WAIT_FOR_SIGNAL
from retinue_proto.providers import SELF_HOSTED
from retinue_proto.tasks import ApprovalPolicy

Places = Mapping[tuple[str, str | int], Place]  # By kind, and by name or position.
_Layer = tuple[ApprovalPolicy, Place]

_PROVIDER_TOOL_NAME = re.compile("[A-Za-z0-9_-]{1,64}")


def cross_check(catalog: Catalog, places: Places, known: Known, findings: Findings) -> None:
    for agent in catalog.agents.values():
        place = places["agent", agent.name]
        _check_tools(agent, place, findings)
        _check_handoffs(agent, catalog, place, findings)
        _check_best_of(agent, catalog, place, findings)
        _check_price(agent, catalog, place, findings)
        warn_of_unknown_keywords(agent.output_schema or {}, place.at("output_schema"), findings)
    _check_default_model(catalog, places, known, findings)
    for name, model in catalog.models.items():
        if name in model.fallback:
            here = places["model", name].at("fallback", model.fallback.index(name))
            findings.refuse(here, "A model cannot be its own fallback. Name another, or remove this entry.")
    built_in = {*BUILT_IN_TOOLS, *{WAIT_FOR_SIGNAL}.difference(known.get("tool", [WAIT_FOR_SIGNAL]))}
    for index, rule in enumerate(catalog.rules):
        place = places["rule", index]
        if rule.tool in built_in and rule.action == "ask":
            message = "A rule can only deny a built-in tool. Write `action: deny`, or ask about the tools that act."
            findings.refuse(place.at("action"), message)
        elif "tool" in known and rule.tool not in built_in:
            _check_pattern("tool", rule.tool, known["tool"], place, findings)
        if "agent" in known:
            _check_pattern("agent", rule.agent, known["agent"], place, findings)
        _check_condition(rule, catalog, place.at("when"), findings)
    _check_ladders(catalog, places, findings)


def _check_tools(agent: Agent, place: Place, findings: Findings) -> None:
    if "delegate" in agent.tools and not agent.delegation.allow:
        findings.refuse(place.at("tools"), "There is nobody to delegate to. List agents in `delegation.allow`.")
    if "handoff" in agent.tools and not agent.handoffs:
        findings.refuse(place.at("tools"), "There is nobody to hand over to. List agents in `handoffs`.")
    for tool in agent.tools:
        if agent.runtime != "python" and not _PROVIDER_TOOL_NAME.fullmatch(tool):
            message = f"A provider may refuse the name {quoted(tool)}. Use up to 64 ASCII letters, digits, _ and -."
            findings.warn(place.at("tools"), message)


def _check_handoffs(agent: Agent, catalog: Catalog, place: Place, findings: Findings) -> None:
    for index, name in enumerate(agent.handoffs):
        here = place.at("handoffs", index)
        target = catalog.agents.get(name)
        if name == agent.name:
            findings.refuse(here, "An agent cannot hand over to itself. Remove this entry.")
        elif name not in agent.delegation.allow:
            findings.refuse(here, f"A hand-off is a delegation too. Add {quoted(name)} to `delegation.allow`.")
        if target is None:
            continue
        if target.runtime != agent.runtime:
            findings.refuse(
                here,
                f"{quoted(name)} has the runtime {target.runtime!r}, so it cannot take over a conversation of "
                f"the runtime {agent.runtime!r}. Remove it here, and delegate to it instead.",
            )
        elif target.output_schema not in (None, agent.output_schema):
            findings.warn(
                here,
                f"{quoted(name)} has another output_schema, but after a hand-off it answers with that of the agent "
                "on which the job started. Give both the same.",
            )
        if unchecked := _input_guardrails(target) - _input_guardrails(agent):
            findings.warn(
                here,
                f"{quoted(name)} would read this conversation unchecked by its guardrail {quoted(min(unchecked))}. "
                "Add that to `guardrails.input` here.",
            )


def _input_guardrails(agent: Agent) -> set[str]:
    return set(agent.policies.guardrails.input if agent.policies.guardrails else ())


def _check_best_of(agent: Agent, catalog: Catalog, place: Place, findings: Findings) -> None:
    if agent.best_of is None:
        return
    here = place.at("delegation", "best_of")
    if not agent.delegation.allow:
        findings.refuse(here, "There is nobody to run as a candidate. List agents in `delegation.allow`.")
    for candidate in (catalog.agents[name] for name in agent.delegation.allow if name in catalog.agents):
        warn_of_candidate(candidate, agent.best_of, catalog, here, findings)


def _check_price(agent: Agent, catalog: Catalog, place: Place, findings: Findings) -> None:
    own = agent.model or (DEFAULT_MODEL if agent.runtime == "model" else "")
    if own not in catalog.models or (agent.limits.max_cost_usd is None and catalog.limits.max_cost_usd is None):
        return
    for name in dict.fromkeys((own, *catalog.models[own].fallback)):
        # A self-hosted model is in no list of prices.
        if (model := catalog.models.get(name)) and not model.price and model.provider in SELF_HOSTED:
            whose = quoted(name) if name == own else f"its fallback {quoted(name)}"
            message = f"A cost limit applies, but {whose} has no price. Add `price: {{input, output}}` to the model."
            findings.warn(place.at("model"), message)


def _check_default_model(catalog: Catalog, places: Places, known: Known, findings: Findings) -> None:
    without = [agent.name for agent in catalog.agents.values() if agent.runtime == "model" and agent.model is None]
    if not without or DEFAULT_MODEL in known.get("model", [DEFAULT_MODEL]):
        return
    if known["model"]:
        fix = f"Add `model: {min(known['model'])}` to the agent, or name a model `default` in retinue.yaml."
    else:
        fix = ADD_A_MODEL
    message = f"No model is configured for {', '.join(map(quoted, without))}. {fix}"
    findings.refuse(places["agent", without[0]].at("model"), message)


def _check_pattern(kind: str, pattern: str, names: Collection[str], place: Place, findings: Findings) -> None:
    """A rule that matches nothing guards nothing, and nothing at run time would show that."""
    if pattern == "*" or any(fnmatchcase(name, pattern) for name in names):
        return
    if set(pattern) & set("*?["):
        findings.warn(place.at(kind), f"This pattern matches no {kind}. Correct it, or remove the rule.")
    else:
        findings.refuse(place.at(kind), unknown_name(kind, pattern, names))


def _check_condition(rule: Rule, catalog: Catalog, place: Place, findings: Findings) -> None:
    """A schema says nothing about an argument that is absent, so with a wrong name a rule holds always, or never."""
    when = rule.when or {}
    warn_of_unknown_keywords(when, place, findings)
    schemas = [tool.parameters for tool in catalog.tools.values() if fnmatchcase(tool.name, rule.tool)]
    if schemas and all(schema.get("additionalProperties") is False for schema in schemas):
        parameters = {name for schema in schemas for name in field_names(schema)}
        if unknown := field_names(when) - parameters:
            name = min(unknown)
            message = f"No tool of this rule has the parameter {quoted(name)}. {suggestion(name, parameters)}"
            findings.warn(place, message.strip())


def _check_ladders(catalog: Catalog, places: Places, findings: Findings) -> None:
    """A ladder and its deadline may come from different definitions, so look at each way that they can meet."""
    shortest: dict[int, tuple[float, str]] = {}  # By the identity of the ladder's terms.
    for layers, of in _requests(catalog):
        ladder = next((terms for terms in layers if terms.escalation is not None), None)
        deadline = next((terms.deadline for terms in layers if terms.deadline), limits.DEFAULT_DEADLINE)
        if ladder is not None:
            shortest[id(ladder)] = min(shortest.get(id(ladder), (deadline, of)), (deadline, of))
    for terms, place in _layers(catalog, places):
        deadline, of = shortest.get(id(terms), (terms.seconds, ""))
        warn_of_late_steps(terms, deadline, place, findings, "" if deadline == terms.deadline else of)


def _requests(catalog: Catalog) -> Iterator[tuple[list[ApprovalPolicy], str]]:
    """The terms of each kind of request that can open, in order of precedence."""
    for tool in catalog.tools.values():
        callers = [(agent.name, agent.approvals) for agent in catalog.agents.values() if may_call(agent, tool)]
        asking = [rule for rule in catalog.rules if rule.action == "ask" and fnmatchcase(tool.name, rule.tool)]
        for caller, approvals in callers or [("", ApprovalPolicy())]:
            rules = [rule for rule in asking if fnmatchcase(caller, rule.agent)]
            below = [tool.approval or ApprovalPolicy(), approvals]
            of = f" for {quoted(tool.name)}"
            yield from (([rule.terms, *below], of) for rule in rules)
            if tool.approval is not None and all(rule.when is not None for rule in rules):
                yield below, of
    for agent in catalog.agents.values():
        if "ask_user" in agent.tools:
            yield [ApprovalPolicy(deadline=agent.ask_user.timeout), agent.approvals], " for its questions"


def _layers(catalog: Catalog, places: Places) -> Iterator[_Layer]:
    yield from ((rule.terms, places["rule", index]) for index, rule in enumerate(catalog.rules))
    yield from ((t.approval, places["tool", t.name].at("approval")) for t in catalog.tools.values() if t.approval)
    yield from ((a.approvals, places["agent", a.name].at("approvals")) for a in catalog.agents.values())
