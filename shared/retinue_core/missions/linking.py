"""Turn ordered drafts into finished nodes: what each waits for, what it inherits and where its routes lead."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from msgspec.structs import astuple, replace

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.missions.drafts import Compilation, Draft
from retinue_core.missions.references import References
from retinue_core.parsing.fields import ADD_A_MODEL
from retinue_core.schemas.walks import field_names
from retinue_proto.missions import DEFAULT_MODEL, MissionNode, Policies, ReasoningExecutor, Route, RouterExecutor

END = "end"  # As a route's target, unless a node has this id.
_NO_POLICIES = Policies()


def with_unique_ids(drafts: Sequence[Draft], taken: set[str], findings: Findings) -> list[Draft]:
    """Adds their ids to `taken`. One with no id at all has been reported already."""
    unique = []
    for draft in drafts:
        if (id := draft.node.id) in taken:
            findings.refuse(draft.place.at("id"), f"Another step has the id {quoted(id)}. Rename one.")
        elif id:
            taken.add(id)
            unique.append(draft)
    return unique


def link(drafts: Sequence[Draft], references: References, compilation: Compilation) -> tuple[MissionNode, ...]:
    mission = compilation.mission
    positions = {draft.node.id: position for position, draft in enumerate(drafts)}
    waits = _Waits(positions)
    routes = _Routes(drafts, positions, compilation)
    last_work = next((draft for draft in reversed(drafts) if draft.node.produces), None)
    nodes = []
    for draft in drafts:
        if compilation.has_given_up:
            break
        node, executor = draft.node, draft.node.executor
        waits_for = waits.add(draft, compilation.findings)
        references.check(draft.fields, draft.fields_place, waits.unavailable)
        policies = _inherited(node.policies, mission.policies)
        if isinstance(executor, RouterExecutor):
            executor = routes.resolved(draft, executor, policies)
        elif isinstance(executor, ReasoningExecutor):
            schema = mission.returns_schema if draft is last_work else None
            executor = replace(executor, output_schema=schema or None)
        nodes.append(replace(node, executor=executor, waits_for=waits_for, policies=policies))
    reasoning = (d for d in drafts if isinstance(e := d.node.executor, ReasoningExecutor) and e.model == DEFAULT_MODEL)
    if first := next(reasoning, None):
        require_default_model(f"the step {quoted(first.node.id)}", first.place, compilation)
    return tuple(nodes)


def require_default_model(user: str, place: Place, compilation: Compilation) -> None:
    models = compilation.known.get("model")
    if models is not None and DEFAULT_MODEL not in models:
        fix = "Name a model `default` in retinue.yaml." if models else ADD_A_MODEL
        compilation.findings.refuse(place, f"No model is configured for {user}. {fix}")


def _inherited(own: Policies, mission: Policies) -> Policies:
    if own == _NO_POLICIES:
        return mission
    return Policies(*(policy or shared for policy, shared in zip(astuple(own), astuple(mission), strict=True)))


class _Waits:
    """A node without `needs` waits for all before it, by naming only those that nothing waits for yet.

    Each node is named that way once, so the lists together grow with the plan and not with its square.
    """

    def __init__(self, positions: Mapping[str, int]) -> None:
        self._positions = positions
        self._loose_ends: dict[str, None] = {}
        self._last_anchor: str | None = None  # It waits for every anchor before it.
        self._upstream: list[int] = []  # For each node so far, one bit for every node that ends before it starts.

    def add(self, draft: Draft, findings: Findings) -> tuple[str, ...]:
        node = draft.node
        if node.needs is None:
            waits_for, upstream = list(self._loose_ends), (1 << len(self._upstream)) - 1
        else:
            waits_for = self._needed(node.needs, draft.place.at("needs"), findings)
            upstream = 0
            for id in waits_for:
                upstream |= self._through(id)
            if self._last_anchor and not upstream >> self._positions[self._last_anchor] & 1:
                waits_for.append(self._last_anchor)
                upstream |= self._through(self._last_anchor)
        for id in waits_for:
            self._loose_ends.pop(id, None)
        self._loose_ends[node.id] = None
        self._upstream.append(upstream)
        if node.anchor:
            self._last_anchor = node.id
        return tuple(waits_for)

    def unavailable(self, id: str) -> str | None:
        """Why the node that was added last cannot read the result of `id`, or None if it can."""
        if problem := self._not_before(id, len(self._upstream) - 1):
            return problem
        if not self._upstream[-1] >> self._positions[id] & 1:
            return f"This step does not wait for {quoted(id)}. Add it to `needs`."
        return None

    def _through(self, id: str) -> int:
        position = self._positions[id]
        return self._upstream[position] | 1 << position

    def _needed(self, needs: Sequence[str], place: Place, findings: Findings) -> list[str]:
        for index, id in enumerate(needs):
            if problem := self._not_before(id, len(self._upstream)):
                findings.refuse(place.at(index), problem)
                return list(self._loose_ends)  # As if it waited for all, so that its placeholders are not blamed too.
        return list(needs)

    def _not_before(self, id: str, position: int) -> str | None:
        if id not in self._positions:
            earlier = list(self._positions)[:position]
            return f"There is no step {quoted(id)}. {suggestion(id, earlier, 'Only an earlier step can be used.')}"
        if self._positions[id] >= position:
            return f"The step {quoted(id)} has not run by then. Use a step that comes earlier, by phase and position."
        return None


class _Routes:
    def __init__(self, drafts: Sequence[Draft], positions: Mapping[str, int], compilation: Compilation) -> None:
        self._ids = list(positions)
        self._positions = positions
        self._compilation = compilation
        required = (bool(draft.node.anchor and draft.node.anchor.required) for draft in drafts)
        self._required_before = [0, *accumulate(required)]

    def resolved(self, draft: Draft, router: RouterExecutor, policies: Policies) -> RouterExecutor:
        findings, routes = self._compilation.findings, []
        sees_traits = policies.personality and policies.personality.trait_routing
        for index, route in enumerate(router.routes):
            if self._compilation.has_given_up:
                break
            place = draft.fields_place.at("routes", index)
            to = None if route.to == END and END not in self._positions else route.to
            if problem := self._problem(self._positions[draft.node.id], to):
                findings.refuse(place.at("to"), problem)
            elif "traits" in field_names(route.when) and not sees_traits:
                message = "This route reads traits, so it is never taken. Set `personality.traitRouting: true`."
                findings.warn(place.at("when"), message)
            else:
                routes.append(Route(route.when, to))
        return RouterExecutor(tuple(routes))

    def _problem(self, start: int, to: str | None) -> str | None:
        if to is not None and to not in self._positions:
            return f"There is no step or anchor {quoted(to)}. {suggestion(to, [*self._ids[start + 1 :], END])}"
        target = len(self._ids) if to is None else self._positions[to]
        if target <= start:
            return f"A route only skips forward, and {quoted(to)} does not come later. Name a later node, or `{END}`."
        passed = self._required_before[start + 1]
        if self._required_before[target] > passed:
            anchor = quoted(self._ids[self._required_before.index(passed + 1) - 1])
            return f"This would skip the required anchor {anchor}. Route to it instead, or set its `required: false`."
        return None
