"""The top-level fields of a MissionConfig. Steps and anchors are read one by one, by their own modules."""

from typing import Annotated, Any

from pydantic import Field, StrictStr

from retinue_core.definitions.fields import Count, PositiveCount, Schema, Text
from retinue_core.missions.policies import PolicyConfig
from retinue_core.missions.sections import MissionSection
from retinue_proto import limits


class Plan(MissionSection):
    steps: Annotated[list[Any], Field(min_length=1, max_length=limits.PLAN_STEPS)]


class PlannerConfig(MissionSection):
    refused_keys = {"steps": "Steps belong to a plan. Write `plan: {steps: [...]}`."}

    strategy: StrictStr = "linear"
    max_steps: PositiveCount | None = None
    max_iterations_per_node: Count = 0
    parallel_tools: bool | None = None
    style: Any = None  # It is not read beside a plan, so it is checked where it is used.
    plan: Plan | None = None


class MissionConfig(MissionSection):
    refused_keys = {
        "goal": "Unknown key. Did you mean 'goalTemplate'?",
        **dict.fromkeys(("plan", "steps"), "Steps belong to the planner. Write `plannerConfig.plan.steps`."),
    }

    name: Text
    goal_template: Text
    input_schema: Schema = {}
    returns_schema: Schema = {}
    planner_config: PlannerConfig = PlannerConfig()
    policy_config: PolicyConfig = PolicyConfig()
    anchors: Annotated[list[Any], Field(max_length=limits.MISSION_ANCHORS)] = []
