"""Place anchors among a plan's steps.

The steps, with a mark at the end of each phase, form a fixed spine. Constraints are accepted one anchor at a time, as
long as some order still meets them all. The order is then the one closest to where each anchor would rather be.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from msgspec.structs import replace

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.missions.drafts import Draft
from retinue_proto.missions import PHASES, Anchor, Phase

_Item = int | str  # A position on the spine, or an anchor's id.
# Sorts as a tree is read: a position on the spine, then for each level a number, negative for "before".
_Path = tuple[int, ...]


def place_anchors(steps: Sequence[Draft], anchors: Sequence[Draft], findings: Findings) -> list[Draft]:
    """All of them in order, each anchor with the phase in which it lands. `steps` are in order, and ids are unique."""
    if not anchors:
        return list(steps)
    spine: list[Draft | None] = []
    ends: dict[Phase, int] = {}
    for phase in PHASES:
        spine += [*(step for step in steps if step.node.phase == phase), None]
        ends[phase] = len(spine) - 1
    by_id = {draft.node.id: draft for draft in anchors}
    items: dict[str, _Item] = {draft.node.id: at for at, draft in enumerate(spine) if draft} | {id: id for id in by_id}
    layout = _Layout({id: _with_known_ids(draft, items, findings) for id, draft in by_id.items()}, items, ends)
    for id, anchor in layout.settle():
        _report_contradiction(by_id[id], anchor, findings)

    ordered, phases_ended = [], 0
    for item in layout.order():
        if isinstance(item, str):
            by_id[item].node = replace(by_id[item].node, phase=PHASES[min(phases_ended, len(PHASES) - 1)])
            ordered.append(by_id[item])
        elif step := spine[item]:
            ordered.append(step)
        else:
            phases_ended += 1
    return ordered


def _with_known_ids(draft: Draft, ids: Mapping[str, _Item], findings: Findings) -> Anchor:
    anchor = draft.node.anchor
    assert anchor
    for side, id in (("after", anchor.after), ("before", anchor.before)):
        if id is not None and id not in ids:
            # Looking for a near miss costs a pass over every id.
            fix = "Correct it." if len(findings.warnings) > 10 else suggestion(id, ids.keys() - {draft.node.id})
            message = f"There is no step or anchor {quoted(id)}, so the anchor is placed without this. {fix}"
            findings.warn(draft.place.at("constraints", side), message.strip())
            anchor = replace(anchor, **{side: None})
    return anchor


def _report_contradiction(draft: Draft, anchor: Anchor, findings: Findings) -> None:
    wishes = [f"{side} {quoted(id)}" for side, id in (("after", anchor.after), ("before", anchor.before)) if id]
    wanted = " and ".join([f"in the phase {anchor.phase!r}", *wishes] if anchor.phase else wishes)
    problem, place = f"No order puts {quoted(draft.node.id)} {wanted}", draft.place.at("constraints")
    if anchor.required:
        findings.refuse(place, f"{problem}. Remove or change one of its constraints, or of the anchors that it names.")
    else:
        where = "at the tail of its phase" if anchor.phase else "last"
        findings.warn(place, f"{problem}, so it goes {where}. Remove or change one of its constraints.")


class _Layout:
    def __init__(self, anchors: dict[str, Anchor], items: Mapping[str, _Item], ends: Mapping[Phase, int]) -> None:
        self._anchors = anchors
        self._items = items
        self._ends = ends
        self._ranks = {id: rank for rank, id in enumerate(anchors, 1)}
        # For each anchor, the anchors whose accepted `after` or `before` names it.
        self._followers: defaultdict[str, set[str]] = defaultdict(set)
        self._leaders: defaultdict[str, set[str]] = defaultdict(set)
        self._accepted: set[str] = set()

    def settle(self) -> list[tuple[str, Anchor]]:
        """Drop the `after` and `before` of each anchor that cannot have them, and return those as they were."""
        contradicted = []
        waiting = deque(sorted(self._anchors, key=lambda id: not self._anchors[id].required))
        while waiting:
            id = waiting.popleft()
            self._accept(id)
            anchor = self._anchors[id]
            if (anchor.after is None and anchor.before is None) or self._has_room(id):
                continue
            contradicted.append((id, anchor))
            # It moves to the tail, so whoever counted on its place is judged again: at most twice each.
            dependants = sorted((self._followers[id] | self._leaders[id]) - {id}, key=self._ranks.__getitem__)
            for withdrawn in (id, *dependants):
                self._withdraw(withdrawn)
            self._anchors[id] = replace(anchor, after=None, before=None)
            waiting.extendleft(reversed(dependants))
        return contradicted

    def _accept(self, id: str) -> None:
        self._accepted.add(id)
        anchor = self._anchors[id]
        if anchor.after is not None:
            self._followers[anchor.after].add(id)
        if anchor.before is not None:
            self._leaders[anchor.before].add(id)

    def _withdraw(self, id: str) -> None:
        self._accepted.discard(id)
        anchor = self._anchors[id]
        self._followers[anchor.after or ""].discard(id)
        self._leaders[anchor.before or ""].discard(id)

    def _earlier(self, id: str) -> list[_Item]:
        """What must come before this anchor."""
        anchor = self._anchors[id]
        found: list[_Item] = [*self._leaders[id]]
        if anchor.after is not None:
            return [*found, self._items[anchor.after]] if id in self._accepted else found
        if anchor.before is None:
            found.append(self._tail(anchor) - 1)
        elif anchor.phase and (number := PHASES.index(anchor.phase)):
            found.append(self._ends[PHASES[number - 1]])
        return found

    def _later(self, id: str) -> list[_Item]:
        anchor = self._anchors[id]
        found: list[_Item] = [*self._followers[id], self._tail(anchor)]
        return [*found, self._items[anchor.before]] if anchor.before is not None and id in self._accepted else found

    def _tail(self, anchor: Anchor) -> int:
        return self._ends[anchor.phase or PHASES[-1]]

    def _has_room(self, id: str) -> bool:
        """Whether it need not precede itself, and the spine has a gap between all that it follows and precedes."""
        bounds = []
        for neighbours in (self._earlier, self._later):
            seen: set[_Item] = set()
            pending = neighbours(id)
            while pending:
                item = pending.pop()
                if item == id:
                    return False
                if item not in seen:
                    seen.add(item)
                    pending += neighbours(item) if isinstance(item, str) else ()
            bounds.append([item for item in seen if isinstance(item, int)])
        return max(bounds[0], default=-1) < min(bounds[1])

    def order(self) -> list[_Item]:
        graph: TopologicalSorter[_Item] = TopologicalSorter()
        paths: dict[_Item, _Path] = {}
        for at in range(-1, self._ends[PHASES[-1]] + 1):  # -1 stands for the start.
            graph.add(at, *([at - 1] if at >= 0 else []))
            paths[at] = (at,)
        for id in self._anchors:
            graph.add(id, *self._earlier(id))
            for later in self._later(id):
                graph.add(later, id)
            self._find_path(id, paths)
        graph.prepare()
        ready: list[tuple[_Path, _Item]] = []
        order = []
        while graph.is_active():
            for item in graph.get_ready():
                heapq.heappush(ready, ((*paths[item], 0), item))
            item = heapq.heappop(ready)[1]
            graph.done(item)
            order.append(item)
        return [item for item in order if item != -1]

    def _find_path(self, id: str, paths: dict[_Item, _Path]) -> None:
        """Record where `id` would rather be, and likewise each anchor on which that depends."""
        chain: dict[str, _Item | None] = {}  # Each anchor, and the item next to which it goes.
        item: _Item | None = id
        while isinstance(item, str) and item not in paths:
            if item in chain:
                # Anchors can name each other in agreement: x before y, and y after x. One of them goes by phase.
                ring = list(chain)[list(chain).index(item) :]
                first = next(member for member in ring if self._anchors[member].after is None)
                paths[first] = min(self._tail_path(member) for member in ring)
                return self._find_path(id, paths)
            anchor = self._anchors[item]
            target = anchor.before if anchor.after is None else anchor.after
            chain[item] = None if target is None else self._items[target]
            item = chain[item]
        for member, beside in reversed(chain.items()):
            rank = self._ranks[member]
            if beside is None:
                paths[member] = self._tail_path(member)
            elif self._anchors[member].after is not None:
                paths[member] = (*paths[beside], rank)
            else:
                right_before = (*paths[beside], rank - len(self._ranks) - 1)
                paths[member] = (
                    min(right_before, self._tail_path(member)) if self._anchors[member].phase else right_before
                )
        return None

    def _tail_path(self, id: str) -> _Path:
        """One with no phase goes behind those that asked for the last phase."""
        anchor, count = self._anchors[id], len(self._ranks)
        return self._tail(anchor), self._ranks[id] - 1 - (2 * count if anchor.phase else count)
