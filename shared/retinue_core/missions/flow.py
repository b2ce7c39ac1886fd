"""How results pass through a mission's nodes, and which route a router takes.

`results` maps the id of every node that has ended to its result, or to SKIPPED. An answer about a node depends only on
what the node waits for, so it is the same whichever of two parallel steps ends first.
"""

import heapq
from collections.abc import Mapping
from typing import Any

from retinue_core.missions.templates import SKIPPED
from retinue_core.schemas.validation import check_schema
from retinue_proto import limits
from retinue_proto.missions import Mission, MissionNode, Route, RouterExecutor

SUBJECTS = ("input", "steps", "traits")  # What a route can see.


class Flow:
    """Make a new one whenever the mission's plan has changed."""

    def __init__(self, mission: Mission) -> None:
        self.mission = mission
        self._positions = {node.id: position for position, node in enumerate(mission.nodes)}

    def node(self, id: str) -> MissionNode:
        return self.mission.nodes[self._positions[id]]

    def skipped_by(self, router: MissionNode, route: Route) -> list[str]:
        target = None if route.to is None else self._positions[route.to]
        return [node.id for node in self.mission.nodes[self._positions[router.id] + 1 : target]]

    def result_node(self, results: Mapping[str, Any]) -> str | None:
        """The node whose result is the mission's."""
        return next((node.id for node in reversed(self.mission.nodes) if _is_work(node, results)), None)

    def work_before(self, node: MissionNode, results: Mapping[str, Any]) -> list[str]:
        """The nodes whose results a person or a guardrail judges at `node`: the latest of each branch that it joins."""
        work, seen, pending = [], set(), list(node.waits_for)
        while pending:
            if (id := pending.pop()) not in seen:
                seen.add(id)
                if _is_work(self.node(id), results):
                    work.append(id)
                else:
                    pending += self.node(id).waits_for
        return sorted(work, key=self._positions.__getitem__)

    def work_shown_to(self, node: MissionNode, results: Mapping[str, Any]) -> list[str]:
        """The nodes whose results a model gets unasked: all that `node` joins, and the latest few before those.

        From behind a guardrail node that sanitizes or blocks comes only the work that it checked.
        """
        shown = set(self.work_before(node, results))
        seen = set(node.waits_for)
        latest_first = sorted(-self._positions[id] for id in seen)
        while latest_first and len(shown) < limits.SHOWN_RESULTS:
            earlier = self.mission.nodes[-heapq.heappop(latest_first)]
            if _is_work(earlier, results):
                shown.add(earlier.id)
            elif _has_enforced(earlier, results):
                shown.update(self.work_before(earlier, results))
                continue
            for id in set(earlier.waits_for) - seen:
                seen.add(id)
                heapq.heappush(latest_first, -self._positions[id])
        return sorted(shown, key=self._positions.__getitem__)


async def choose_route(node: MissionNode, input: Any, results: Mapping[str, Any]) -> Route | None:
    """The first route whose `when` fits, or None to go on with the next node."""
    assert isinstance(node.executor, RouterExecutor)
    personality = node.policies.personality
    seen = {
        "input": input,
        "steps": {id: result for id, result in results.items() if result is not SKIPPED},
        "traits": personality.traits if personality and personality.trait_routing else {},
    }
    for route in node.executor.routes:
        if not await check_schema(route.when, seen):
            return route
    return None


def _is_work(node: MissionNode, results: Mapping[str, Any]) -> bool:
    return node.produces and results.get(node.id, SKIPPED) is not SKIPPED


def _has_enforced(node: MissionNode, results: Mapping[str, Any]) -> bool:
    return node.enforces and results.get(node.id) is not SKIPPED
