"""The top-level fields of a MissionConfig. Steps and anchors are read one by one, by their own modules."""

from typing import Annotated, Any, get_args

from pydantic import Field, StrictStr

from retinue_core.missions.policies import PolicyConfig
from retinue_core.missions.sections import MissionSection
from retinue_core.parsing.fields import Boolean, Count, PositiveCount, Schema, Text
from retinue_core.parsing.hints import narrowed
from retinue_proto import limits
from retinue_proto.missions import Strategy, Style


class Plan(MissionSection):
    steps: Annotated[list[Any], Field(min_length=1, max_length=limits.PLAN_STEPS)]
    """They run by phase, and within a phase as listed."""


class PlannerConfig(MissionSection):
    refused_keys = {"steps": "Steps belong to a plan. Write `plan: {steps: [...]}`."}

    strategy: Annotated[StrictStr, narrowed(examples=[*get_args(Strategy)])] = "linear"
    """How the graph runs. An unknown name warns, and runs as `linear`."""
    max_steps: PositiveCount | None = None
    """Caps the steps, not the anchors. Unset means 10 more than are listed."""
    max_iterations_per_node: Count = 0
    """Lowers the model turns of each reasoning step. 0 means unset."""
    parallel_tools: Boolean | None = None
    """Whether a reasoning step may call several tools in one turn."""
    # It is not read beside a plan, so it is checked where it is used.
    style: Annotated[Any, narrowed(examples=[*get_args(Style)])] = None
    """A template of steps, or `llm` for a plan that a model writes. Unset, the goal chooses."""
    plan: Plan | None = None
    """The steps, written out. With a plan, `style` is not read."""


class MissionConfig(MissionSection):
    refused_keys = {
        "tools": "A reasoning step may use all of the project's tools, or those in its own `tools`. Remove this.",
        **dict.fromkeys(("plan", "steps", "phases"), "Steps belong to the planner. Write `plannerConfig.plan.steps`."),
    }

    name: Text
    """Free text, for display. Unset means the file's stem, which is what addresses the mission."""
    description: str = ""
    """What it is for. `retinue compile` shows it."""
    goal_template: Text
    """The goal, where `{{name}}` stands for a field of the input."""
    input_schema: Schema = {}
    """The JSON Schema that the input must fit before anything runs."""
    returns_schema: Schema = {}
    """The JSON Schema that the result must fit."""
    planner_config: PlannerConfig = PlannerConfig()
    """Where the steps come from, and how they run."""
    policy_config: PolicyConfig = PolicyConfig()
    """Policies for every node that has none of that kind."""
    anchors: Annotated[list[Any], Field(max_length=limits.MISSION_ANCHORS)] = []
    """Nodes that are added to whatever is planned, and that no planner can change."""
