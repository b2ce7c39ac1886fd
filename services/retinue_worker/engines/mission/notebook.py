"""Which results become notes in memory, and when.

A note cannot be taken back. So a result from behind a guardrail node that sanitizes or blocks is held until every such
node has ended, and becomes a note only if one of them checked it. Its text is read as late as it is written.
"""

from collections.abc import Iterable

from retinue_core.missions.discovery import best_matches
from retinue_core.missions.templates import SKIPPED
from retinue_proto import limits
from retinue_proto.memory import MemoryNote
from retinue_proto.missions import Consistency, MemoryPolicy, MissionNode
from retinue_worker.engines.mission.agenda import Agenda
from retinue_worker.llm.memory import note


class Notebook:
    def __init__(self, mission: str, agenda: Agenda) -> None:
        self._mission = mission
        self._agenda = agenda
        self._unwritten: dict[Consistency, list[str]] = {"live": [], "snapshot": [], "journaled": []}
        self._held: list[str] = []
        self._checked: set[str] = set()
        self.survey()

    def survey(self) -> None:
        """Call it when the plan has changed, or a router has skipped a part of it."""
        results = self._agenda.results
        self._guards_left: set[str] = set()
        self._guarded: set[str] = set()
        for node in reversed(self._agenda.flow.mission.nodes):
            guards = node.enforces and results.get(node.id) is not SKIPPED
            if guards and node.id not in results:
                self._guards_left.add(node.id)
            if guards or node.id in self._guarded:
                self._guarded.update(node.waits_for)
        unsorted = [id for ids in (*self._unwritten.values(), self._held) for id in ids]
        self._unwritten, self._held = {consistency: [] for consistency in self._unwritten}, []
        for id in unsorted:
            self._sort(id)

    def add(self, node: MissionNode) -> None:
        if node.produces and node.policies.memory and node.policies.memory.writes:
            self._sort(node.id)

    def guard_ended(self, guard: str, checked: Iterable[str]) -> None:
        self._checked.update(checked)
        self._guards_left.discard(guard)
        if not self._guards_left:
            held, self._held = self._held, []
            for id in held:
                self._sort(id)

    def take(self, *consistencies: Consistency) -> tuple[MemoryNote, ...]:
        ids = [id for consistency in consistencies for id in self._unwritten[consistency]]
        self._unwritten |= {consistency: [] for consistency in consistencies}
        return tuple(self._note(id) for id in ids if self._agenda.results[id] is not None)

    def journaled(self, topic: str, most: int) -> list[str]:
        texts = {id: self._note(id).text for id in self._unwritten["journaled"][-limits.JOURNALED_NOTES :]}
        return [texts[id] for id in best_matches(topic, texts, most)]

    def _sort(self, id: str) -> None:
        if id not in self._guarded or (id in self._checked and not self._guards_left):
            self._unwritten[self._policy(id).consistency].append(id)
        else:
            self._held.append(id)

    def _policy(self, id: str) -> MemoryPolicy:
        policy = self._agenda.flow.node(id).policies.memory
        assert policy
        return policy

    def _note(self, id: str) -> MemoryNote:
        return note(self._mission, self._policy(id), self._agenda.results[id])
