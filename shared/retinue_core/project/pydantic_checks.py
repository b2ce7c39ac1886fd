"""Check each agent of pydantic-ai against its definition. Importing this module imports that library."""

from pydantic_ai.capabilities import ModelFallback

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted
from retinue_core.project.library_agents import check_answers, warn_of_hosted_search
from retinue_core.project.pydantic_agents import (
    HOSTED_SEARCHES,
    OWNED,
    PydanticAgentCode,
    PydanticToolCode,
    capabilities_of,
    static_settings,
)
from retinue_core.project.registry import Registry
from retinue_proto.catalog import Agent, Catalog
from retinue_proto.missions import ToolExecutor

# What a model of retinue.yaml takes from an agent's model settings.
PORTABLE_SETTINGS = {"temperature", "max_tokens", "parallel_tool_calls", "timeout"}


def check_pydantic_agents(registry: Registry, catalog: Catalog, findings: Findings) -> None:
    for agent in catalog.agents.values():
        code = registry.agents.get(agent.name)
        own = code.tools if isinstance(code, PydanticAgentCode) else {}
        for name in (name for name in agent.tools if name not in own):
            _refuse_borrowing(name, f"the `tools` of {quoted(agent.name)}", registry, findings)
        if isinstance(code, PydanticAgentCode):
            _check_model(code, agent, findings)
            check_answers(code, agent, catalog, findings)
    for name, mission in catalog.missions.items():
        for executor in (node.executor for node in mission.nodes):
            if isinstance(executor, ToolExecutor):
                _refuse_borrowing(executor.tool_name, f"the mission {quoted(name)}", registry, findings)


def _refuse_borrowing(name: str, where: str, registry: Registry, findings: Findings) -> None:
    if isinstance(tool := registry.tools.get(name), PydanticToolCode):
        findings.refuse(tool.place, f"This tool {OWNED} Remove it from {where}.")


def _check_model(code: PydanticAgentCode, agent: Agent, findings: Findings) -> None:
    place, root = code.place, code.function.root_capability
    searches = [type(tool).__name__ for tool in root.get_native_tools() if isinstance(tool, HOSTED_SEARCHES)]
    settings = {name for layer in static_settings(code.function) for name in layer}
    if "max_retries" in settings:
        findings.warn(place, "Retinue retries model requests itself, within the budget. Remove `max_retries`.")
    if not agent.model:
        for search in searches:
            warn_of_hosted_search(search, place, findings)
        return
    choosers = (c for c in capabilities_of(code.function) if isinstance(c, ModelFallback) or c.get_model())
    for name in (*searches, *(type(capability).__name__ for capability in choosers)):
        findings.refuse(place.at("model"), f"{name} needs the agent's own model. Remove one of the two.")
    if lost := ", ".join(sorted(settings - PORTABLE_SETTINGS - {"max_retries"})):
        message = f"A model of retinue.yaml does not take these model settings: {lost}. Remove them, or `model`."
        findings.refuse(place.at("model"), message)
