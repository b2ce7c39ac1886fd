"""Check each agent of the OpenAI Agents SDK against its definition. Importing this module imports the SDK."""

import dataclasses

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted
from retinue_core.project.library_agents import check_answers, warn_of_hosted_search
from retinue_core.project.registry import Registry
from retinue_core.project.sdk_agents import (
    GUARDED,
    HOSTED_SEARCHES,
    SdkAgentCode,
    SdkToolCode,
    handoff_target,
    handoffs_of,
)
from retinue_proto.catalog import Agent, Catalog

# What a model of retinue.yaml takes from an agent's ModelSettings. `retry` has a warning of its own.
_PORTABLE_SETTINGS = ("temperature", "max_tokens", "parallel_tool_calls", "timeout", "retry")


def check_sdk_agents(registry: Registry, catalog: Catalog, findings: Findings) -> None:
    for agent in catalog.agents.values():
        _check_borrowed_tools(agent, registry, findings)
    for name, code in registry.agents.items():
        if isinstance(code, SdkAgentCode) and name in catalog.agents:
            _check_handoffs(code, catalog.agents[name], registry, findings)
            _check_model(code, catalog.agents[name], findings)
            check_answers(code, catalog.agents[name], catalog, findings)


def _check_borrowed_tools(agent: Agent, registry: Registry, findings: Findings) -> None:
    code = registry.agents.get(agent.name)
    own = {tool.name for tool in code.function.tools} if isinstance(code, SdkAgentCode) else set()
    for tool in (registry.tools.get(name) for name in agent.tools if name not in own):
        if isinstance(tool, SdkToolCode) and tool.is_guarded:
            findings.refuse(tool.place, f"This tool {GUARDED} Remove it from the `tools` of {quoted(agent.name)}.")


def _check_handoffs(code: SdkAgentCode, agent: Agent, registry: Registry, findings: Findings) -> None:
    place, unused = code.place.at("handoffs"), list(agent.handoffs)
    for handoff in handoffs_of(code.function):
        target = handoff_target(handoff, (*agent.handoffs, *registry.agents), registry)
        unused = [name for name in unused if name != target]
        if target not in agent.handoffs:
            fix = f"Add {quoted(target)} to" if target else "Register that agent, and add it to"
            message = f"The SDK's hand-off to {quoted(handoff.agent_name)} will be refused."
            findings.warn(place, f"{message} {fix} `handoffs` and `delegation.allow`.")
    for name in unused:
        if isinstance(registry.agents.get(name), SdkAgentCode):
            findings.refuse(place, f"The SDK's agent has no hand-off to {quoted(name)}. Add one, or remove this entry.")


def _check_model(code: SdkAgentCode, agent: Agent, findings: Findings) -> None:
    settings, place = code.function.model_settings, code.place
    if settings.retry is not None:
        findings.warn(place, "Retinue retries model requests itself, within the budget. Remove ModelSettings.retry.")
    for search in (type(tool).__name__ for tool in code.function.tools if isinstance(tool, HOSTED_SEARCHES)):
        if agent.model:
            findings.refuse(place.at("model"), f"{search} needs the SDK's own model. Remove one of the two.")
        else:
            warn_of_hosted_search(search, place, findings)
    if agent.model and not code.function._uses_implicit_model_settings():
        given = (field.name for field in dataclasses.fields(settings) if getattr(settings, field.name) is not None)
        if lost := ", ".join(name for name in given if name not in _PORTABLE_SETTINGS):
            message = f"A model of retinue.yaml does not take these ModelSettings: {lost}. Remove them, or `model`."
            findings.refuse(place.at("model"), message)
