"""Nodes whose `effectClass` says less than their tool's `effect`. Only a project's own missions may mean that."""

from msgspec.structs import replace

from retinue_core.errors.suggestions import quoted
from retinue_proto.catalog import Catalog
from retinue_proto.missions import Mission, ToolExecutor

RUNS_AGAIN = (
    "has the effect `once`, but this node's effectClass lets it run again after a crash. Correct one of the two."
)
_OVERRULED = (
    "has the effect `once`, and a mission that comes with its request cannot weaken that. "
    "The node runs under the tool's own effect. Remove its effectClass."
)


def under_tools_effects(mission: Mission, catalog: Catalog) -> Mission:
    nodes, warnings = list(mission.nodes), [text for text in mission.warnings if not text.endswith(RUNS_AGAIN)]
    for place, node in enumerate(nodes):
        tool = catalog.tools.get(node.executor.tool_name) if isinstance(node.executor, ToolExecutor) else None
        if tool and tool.effect == "once" and node.repeatable:
            nodes[place] = replace(node, effect_class="external")
            warnings.append(f"Step {quoted(node.id)}: The tool {quoted(tool.name)} {_OVERRULED}")
    return replace(mission, nodes=tuple(nodes), warnings=tuple(warnings))


def overruled(mission: Mission) -> tuple[str, ...]:
    """The warnings that `under_tools_effects` has added."""
    return tuple(text for text in mission.warnings if text.endswith(_OVERRULED))
