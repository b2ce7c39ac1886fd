"""Read an anchor: a GraphNode, and the constraints on where it goes."""

from typing import Any, Literal

from msgspec.structs import replace

from retinue_core.errors.mistakes import Place
from retinue_core.missions import executors
from retinue_core.missions.drafts import Compilation, Draft, meant_phase, stand_in
from retinue_core.missions.node_checks import check_node
from retinue_core.missions.node_options import NodeOptions
from retinue_core.missions.sections import MissionSection, NodeId, written
from retinue_core.parsing.fields import Boolean
from retinue_core.parsing.sections import validate
from retinue_proto.missions import PHASES, Anchor, Phase

NODE_TYPES: dict[str, type[executors.ExecutorFields]] = {
    "gmi": executors.GmiFields,
    "tool": executors.ToolFields,
    "human": executors.HumanFields,
    "guardrail": executors.CheckFields,
    "router": executors.RouterFields,
    "subgraph": executors.SubgraphFields,
    "agent": executors.AgentFields,
    "receive": executors.ReceiveFields,
}


class _GraphNode(NodeOptions):
    id: Any = None  # The anchor's id replaces it.
    """Not read: the anchor's id replaces it."""
    type: Literal["gmi", "tool", "human", "guardrail", "router", "subgraph", "agent", "receive"]
    """What the node does, which decides the fields of `executorConfig`."""
    executor_config: dict[str, Any] = {}
    """The fields of the node's type."""


class _Constraints(MissionSection):
    required: Boolean = True
    """If so, constraints that contradict each other are a mistake, and no route may skip the anchor."""
    phase: Phase | None = None
    """It goes at this phase's tail."""
    after: Any = None
    """It goes right after the step or anchor with this id."""
    before: Any = None
    """It goes right before the step or anchor with this id."""


class AnchorFields(MissionSection):
    refused_keys = dict.fromkeys(
        ("required", "phase", "after", "before"), "This is a constraint. Move it under `constraints`."
    )

    id: NodeId
    """Unique in the mission. `{{steps.<id>}}` stands for this anchor's result."""
    node: _GraphNode
    """What it does."""
    constraints: _Constraints = _Constraints()
    """Where it goes. With none, it goes last."""


def read_anchor(data: object, index: int, place: Place, compilation: Compilation) -> Draft:
    findings = compilation.findings
    fields = validate(AnchorFields, data, place, compilation.known, findings)
    node_data, node_place = written(data, place, "node")
    config, config_place = written(node_data, node_place, "executor_config")
    kind = str(written(node_data, node_place, "type")[0])
    own = _own_fields(kind, config, config_place, compilation)
    targets = [_target(*written(data, place, "constraints", side), compilation) for side in ("after", "before")]

    if fields is None or own is None:
        phase = written(data, place, "constraints", "phase")[0]
        node = stand_in(data, phase, Anchor(index, False, meant_phase(phase), *targets))
    else:
        goal, constraints = compilation.mission.goal, fields.constraints
        # Its phase is settled when it is placed.
        node = fields.node.node(fields.id, PHASES[-1], own.executor(goal, compilation.mission), goal)
        node = replace(node, anchor=Anchor(index, constraints.required, constraints.phase, *targets))
        if isinstance(own, executors.ReceiveFields) and own.timeout:
            if node.timeout:
                findings.refuse(config_place.at("timeout"), "The node has a `timeout` too. Remove one.")
            node = replace(node, timeout=own.timeout / 1000)
        fields.node.warn_of_unread(node.executor, node_data, node_place, findings)
        check_node(node, config, config_place, compilation)
    # A router's fields are schemas, in which braces are plain text.
    return Draft(node, place, None if kind == "router" else config, config_place)


def _own_fields(kind: str, config: object, place: Place, compilation: Compilation) -> executors.ExecutorFields | None:
    config = {} if config is None else config
    if kind not in NODE_TYPES or not isinstance(config, dict):
        return None
    if config.get("type") not in (None, kind):
        compilation.findings.refuse(place.at("type"), f"The node's type is {kind!r}. Write the same, or remove this.")
    fields = {key: value for key, value in config.items() if key != "type"}
    return validate(NODE_TYPES[kind], fields, place, compilation.known, compilation.findings)


def _target(id: object, place: Place, compilation: Compilation) -> str | None:
    if id is None or isinstance(id, str):
        return id
    compilation.findings.warn(place, "This is not text, so the anchor is placed without it. Write one id, in quotes.")
    return None
