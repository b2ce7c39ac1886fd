"""The fields of a MissionConfig, in camelCase or snake_case."""

from functools import lru_cache
from typing import Annotated, Any

import pydantic
from pydantic import Field
from pydantic.alias_generators import to_camel, to_snake

from retinue_core.definitions.fields import NOT_SUPPORTED, PositiveCount, Schema, Section, Text, requiring
from retinue_core.definitions.mistakes import Place
from retinue_proto import limits

_snake_case = lru_cache(maxsize=1024)(to_snake)
_camel_case = lru_cache(maxsize=1024)(to_camel)


class MissionSection(Section):
    model_config = pydantic.ConfigDict(alias_generator=to_camel, populate_by_name=True)

    @classmethod
    def field_name(cls, key: str) -> str:
        name = _snake_case(key[: limits.NAME_BYTES])
        return name if key == _camel_case(name) else key


class _Plan(MissionSection):
    steps: Annotated[list[Any], Field(min_length=1, max_length=limits.PLAN_STEPS)]  # Each is checked by its action.


class PlannerConfig(MissionSection):
    refused_keys = dict.fromkeys(("max_iterations_per_node", "parallel_tools"), NOT_SUPPORTED)

    strategy: Annotated[str, requiring("linear".__eq__, "This strategy is not supported yet. Write `linear`.")] = (
        "linear"
    )
    max_steps: PositiveCount = limits.PLAN_STEPS
    style: Any = None
    plan: _Plan | None = None

    @pydantic.model_validator(mode="after")
    def _require_plan(self) -> "PlannerConfig":
        if self.plan is None:
            raise ValueError("Planning from a style or a goal is not supported yet. List the steps in `plan.steps`.")
        return self


class MissionConfig(MissionSection):
    name: Text
    goal_template: Text
    input_schema: Schema = {}
    returns_schema: Schema = {}
    planner_config: PlannerConfig
    policy_config: Annotated[dict[str, Any], requiring(lambda policies: not policies, NOT_SUPPORTED)] = {}
    anchors: Annotated[list[Any], requiring(lambda anchors: not anchors, NOT_SUPPORTED)] = []


def written(data: object, place: Place, *fields: str) -> tuple[Any, Place]:
    """A field of unchecked data, or None, and its place under the spelling that the data uses."""
    for field in fields:
        mapping = data if isinstance(data, dict) else {}
        key = field if field in mapping else _camel_case(field)
        data, place = mapping.get(key), place.at(key)
    return data, place
