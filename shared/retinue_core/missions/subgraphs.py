"""Check a mission against the missions that it runs as subgraphs."""

from collections.abc import Iterator, Mapping

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import quoted
from retinue_core.missions.node_checks import check_argument_names
from retinue_core.missions.sections import written
from retinue_proto.missions import Mission, SubgraphExecutor


def check_subgraphs(
    name: str, missions: Mapping[str, Mission], config: object, place: Place, findings: Findings
) -> None:
    """`config` is what `missions[name]` was compiled from. A mission that is absent has been reported already."""
    anchors, anchors_place = written(config, place, "anchors")
    for index, subgraph in _subgraphs(missions[name], missions):
        fields, here = written(anchors[index], anchors_place.at(index), "node", "executor_config")
        if way_back := _way(subgraph.mission, name, missions):
            circle = " -> ".join(map(quoted, [name, *way_back]))
            message = f"These missions would run each other for ever: {circle}. Remove one of the subgraphs."
            findings.refuse(written(fields, here, "graph_id")[1], message)
        elif subgraph.input is not None:
            schema, receiver = missions[subgraph.mission].input_schema, f"The mission {quoted(subgraph.mission)}"
            check_argument_names(subgraph.input, schema, receiver, written(fields, here, "input_mapping")[1], findings)


def _subgraphs(mission: Mission, missions: Mapping[str, Mission]) -> Iterator[tuple[int, SubgraphExecutor]]:
    for node in mission.nodes:
        if node.anchor and isinstance(node.executor, SubgraphExecutor) and node.executor.mission in missions:
            yield node.anchor.index, node.executor


def _way(start: str, goal: str, missions: Mapping[str, Mission]) -> list[str] | None:
    ways, pending = {start: [start]}, [start]
    while pending and goal not in ways:
        name = pending.pop()
        for _, subgraph in _subgraphs(missions[name], missions):
            if subgraph.mission not in ways:
                ways[subgraph.mission] = [*ways[name], subgraph.mission]
                pending.append(subgraph.mission)
    return ways.get(goal)
