"""What every part of a MissionConfig shares: its keys may be camelCase or snake_case, and some have short forms."""

from functools import lru_cache
from typing import Annotated, Any

import pydantic
from pydantic.alias_generators import to_camel, to_snake

from retinue_core.errors.mistakes import Place
from retinue_core.missions.templates import PLACEHOLDER
from retinue_core.parsing.fields import requiring
from retinue_core.parsing.hints import narrowed
from retinue_core.parsing.sections import Section
from retinue_proto import limits
from retinue_proto.subjects import is_token

SHORT_KEYS = {
    "goal_template": "goal",
    "input_schema": "input",
    "returns_schema": "returns",
    "planner_config": "planner",
    "policy_config": "policy",
    "max_iterations_per_node": "maxIterations",
}

NodeId = Annotated[
    str,
    requiring(
        lambda name: is_token(name) and PLACEHOLDER.fullmatch("{{" + name + "}}"),
        f"An id must fit in a placeholder. Use 1 to {limits.NAME_BYTES} letters, digits, '-' and '_'.",
    ),
    narrowed(pattern=r"""^[^\s.*>{}"']+$""", maxLength=limits.NAME_BYTES),
]


@lru_cache(maxsize=1024)
def _field_name(key: str) -> str:
    name = to_snake(key)
    return name if key == to_camel(name) else key


@lru_cache(maxsize=1024)
def spellings(field: str) -> tuple[str, ...]:
    """The keys that set a field: in camelCase, in snake_case, and then any short ones."""
    short = dict.fromkeys((SHORT_KEYS[field], to_snake(SHORT_KEYS[field]))) if field in SHORT_KEYS else ()
    return to_camel(field), field, *short


def _keys(field: str) -> pydantic.AliasChoices | str:
    return pydantic.AliasChoices(*spellings(field)) if field in SHORT_KEYS else to_camel(field)


class MissionSection(Section):
    model_config = pydantic.ConfigDict(alias_generator=pydantic.AliasGenerator(to_camel, _keys), populate_by_name=True)

    @classmethod
    def short_keys(cls) -> dict[str, str]:
        return {key: name for name in SHORT_KEYS if name in cls.model_fields for key in spellings(name)[2:]}

    @classmethod
    def field_name(cls, key: str) -> str:
        name = _field_name(key[: limits.NAME_BYTES])
        return name if name in cls.model_fields else cls.short_keys().get(key, name)


def written(data: object, place: Place, *fields: str) -> tuple[Any, Place]:
    """A field of unchecked data, or None, and its place under the spelling that the data uses."""
    keys = []
    for field in fields:
        mapping = data if isinstance(data, dict) else {}
        given = [key for key in spellings(field) if key in mapping] or spellings(field)
        key = next((key for key in given if mapping.get(key) is not None), given[0])
        data = mapping.get(key)
        keys.append(key)
    return data, place.at(*keys)
