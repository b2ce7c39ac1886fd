"""Read a plan's steps: one class for each action."""

from collections.abc import Sequence
from typing import Annotated

from msgspec.structs import replace
from pydantic import Field

from retinue_core.errors.mistakes import Place
from retinue_core.errors.suggestions import suggestion
from retinue_core.missions import executors
from retinue_core.missions.drafts import Compilation, Draft, stand_in
from retinue_core.missions.node_checks import check_node
from retinue_core.missions.node_options import NodeOptions
from retinue_core.missions.sections import NodeId, written
from retinue_core.parsing.fields import OR_LONE, Count
from retinue_core.parsing.sections import validate
from retinue_proto import limits
from retinue_proto.missions import PHASES, Mission, MissionNode, Phase, ReasoningExecutor


class _Step(NodeOptions, executors.ExecutorFields):
    id: NodeId
    """Unique in the mission. `{{steps.<id>}}` stands for this step's result."""
    action: str
    """What the step does, which decides its other fields."""
    phase: Phase
    """Steps are ordered by phase."""
    description: str = ""
    """Stands in for `instructions`, `task` or `prompt`. Unset means the goal."""
    max_iterations: Count = 0
    """The model turns of a reasoning step. 0 means unset."""
    needs: Annotated[list[str], Field(max_length=limits.PLAN_STEPS), OR_LONE] | None = None
    """It waits only for these steps and the anchors before it. Unset means all that comes before it."""


class _ReasoningStep(_Step, executors.ReasoningFields):
    refused_keys = {"max_internal_iterations": "That is an anchor's field. In a step, write `maxIterations`."}

    def executor(self, text: str, mission: Mission) -> ReasoningExecutor:
        executor, planner = executors.ReasoningFields.executor(self, text, mission), mission.planner
        iterations = self.max_iterations or None
        if planner.max_iterations:
            iterations = min(iterations or limits.JOB_REQUESTS, planner.max_iterations)
        parallel_tools = planner.parallel_tools if self.parallel_tools is None else self.parallel_tools
        return replace(executor, max_iterations=iterations, parallel_tools=parallel_tools)


class _ToolCallStep(_Step, executors.ToolFields):
    pass


class _HumanInputStep(_Step, executors.HumanFields):
    pass


class _ValidationStep(_Step, executors.CheckFields):
    pass


class _DelegateStep(_Step, executors.AgentFields):
    pass


class _ReceiveStep(_Step, executors.ReceiveFields):
    pass


ACTIONS: dict[str, type[_Step]] = {
    "reasoning": _ReasoningStep,
    "tool_call": _ToolCallStep,
    "human_input": _HumanInputStep,
    "validation": _ValidationStep,
    "delegate": _DelegateStep,
    "receive": _ReceiveStep,
}


def in_phase_order(drafts: Sequence[Draft]) -> list[Draft]:
    return sorted(drafts, key=lambda draft: PHASES.index(draft.node.phase))


def read_step(data: object, place: Place, compilation: Compilation) -> Draft:
    node = None if compilation.has_given_up else _node(data, place, compilation)
    return Draft(node or stand_in(data, written(data, place, "phase")[0]), place, data, place)


def _node(data: object, place: Place, compilation: Compilation) -> MissionNode | None:
    mission, findings = compilation.mission, compilation.findings
    if not isinstance(data, dict):
        findings.refuse(place, "A step is a mapping. Write {id: ..., action: ..., phase: ...}.")
        return None
    if isinstance(data.get("action"), dict):
        message = "An action is a name, and its fields stand beside it, as in {action: receive, name: paid}."
        findings.refuse(place.at("action"), message)
        return None
    action = str(data.get("action") or "")
    if action not in ACTIONS:
        problem = "There is no such action." if action else "A step needs an action."
        findings.refuse(place.at("action"), f"{problem} {suggestion(action, ACTIONS)}")
        return None
    step = validate(ACTIONS[action], data, place, compilation.known, findings)
    if step is None:
        return None
    text = step.description if step.description.strip() else mission.goal
    node = step.node(step.id, step.phase, step.executor(text, mission), text)
    step.warn_of_unread(node.executor, data, place, findings)
    check_node(node, data, place, compilation)
    if step.max_iterations and action != "reasoning":
        message = "Only a reasoning step iterates, so this is not read. Remove it."
        findings.warn(written(data, place, "max_iterations")[1], message)
    if action in ("human_input", "validation", "receive") and mission.planner.strategy == "react":
        findings.warn(place, "With the strategy `react`, a model may remove this step. Make it an anchor to keep it.")
    return node if step.needs is None else replace(node, needs=tuple(dict.fromkeys(step.needs)))
