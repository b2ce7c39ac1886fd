"""Ask for an `effect` wherever a policy could repeat a tool that declares none."""

from collections.abc import Iterator

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted
from retinue_core.parsing.best_of import may_call
from retinue_core.project.cross_checks import Places
from retinue_proto.catalog import Catalog
from retinue_proto.missions import AgentExecutor, MissionNode, ReasoningExecutor, SubgraphExecutor, ToolExecutor

_FIX = "Declare `effect`: `once` if a person must be asked first, and otherwise `read` or `idempotent`."


def ask_for_effects(catalog: Catalog, places: Places, findings: Findings) -> None:
    undeclared = {tool.name for tool in catalog.tools.values() if not tool.declares_effect}
    for name in undeclared:
        if (retry := catalog.tools[name].retry) and retry.attempts > 1:
            findings.warn(places["tool", name].at("retry"), f"This runs {quoted(name)} again after it raised. {_FIX}")
    for name, mission in catalog.missions.items() if undeclared else ():
        for node in (node for node in mission.nodes if node.retry.max_attempts > 1):
            if tools := ", ".join(map(quoted, sorted(undeclared.intersection(_tools_below(node, catalog, set()))))):
                message = f"The retryPolicy of {quoted(node.id)} can run {tools} again after an exception. {_FIX}"
                findings.warn(places["mission", name], message)


def _tools_below(node: MissionNode, catalog: Catalog, seen: set[tuple[str, str]]) -> Iterator[str]:
    match node.executor:
        case ToolExecutor(tool_name=tool):
            yield tool
        case ReasoningExecutor(tools=tools):
            yield from catalog.tools if tools is None else tools
            if node.policies.discovery and node.policies.discovery.kind != "tool":
                yield from (tool for agent in catalog.agents for tool in _tools_of(agent, catalog, seen))
        case AgentExecutor(agent=agent):
            yield from _tools_of(agent, catalog, seen)
        case SubgraphExecutor(mission=name) if name in catalog.missions and ("mission", name) not in seen:
            seen.add(("mission", name))
            yield from (tool for below in catalog.missions[name].nodes for tool in _tools_below(below, catalog, seen))


def _tools_of(name: str, catalog: Catalog, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The tools of that agent, and of every agent that it may delegate to."""
    frontier = [name]
    while frontier:
        if (agent := catalog.agents.get(frontier.pop())) and ("agent", agent.name) not in seen:
            seen.add(("agent", agent.name))
            yield from (tool.name for tool in catalog.tools.values() if may_call(agent, tool))
            frontier += agent.delegation.allow
