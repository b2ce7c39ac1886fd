"""Which of a mission's nodes may begin. A node's end costs what waits for it, and never the size of the plan."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from retinue_core.missions.flow import Flow
from retinue_proto.missions import Mission


class Agenda:
    def __init__(self, mission: Mission) -> None:
        self.results: dict[str, Any] = {}
        self.begun: set[str] = set()  # With those that were skipped.
        self.adopt(mission)

    def adopt(self, mission: Mission) -> None:
        """Go on with another plan, which keeps every node that has begun."""
        self.flow = Flow(mission)
        self.ready: dict[str, None] = {}
        self._unmet: dict[str, int] = {}
        self._followers: defaultdict[str, list[str]] = defaultdict(list)
        for node in () if mission.awaits_plan else mission.nodes:
            unmet = {id for id in node.waits_for if id not in self.results}
            self._unmet[node.id] = len(unmet)
            for id in unmet:
                self._followers[id].append(node.id)
            self._offer(node.id)

    @property
    def is_done(self) -> bool:
        return 0 < len(self.results) == len(self.flow.mission.nodes)

    def begin(self, id: str) -> None:
        self.begun.add(id)
        self.ready.pop(id, None)

    def settle(self, results: Mapping[str, Any]) -> None:
        self.results.update(results)
        self.begun.update(results)
        for id in results:
            for follower in self._followers.pop(id, ()):
                self._unmet[follower] -= 1
                self._offer(follower)

    def _offer(self, id: str) -> None:
        if not self._unmet[id] and id not in self.begun:
            self.ready[id] = None
