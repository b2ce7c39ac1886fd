"""What every part of a MissionConfig shares: its keys may be camelCase or snake_case."""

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

_camel_case = lru_cache(maxsize=1024)(to_camel)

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


class MissionSection(Section):
    model_config = pydantic.ConfigDict(alias_generator=to_camel, populate_by_name=True)

    @classmethod
    def field_name(cls, key: str) -> str:
        return _field_name(key[: limits.NAME_BYTES])


def written(data: object, place: Place, *fields: str) -> tuple[Any, Place]:
    """A field of unchecked data, or None, and its place under the spelling that the data uses."""
    keys = []
    for field in fields:
        mapping = data if isinstance(data, dict) else {}
        key = field if field in mapping else _camel_case(field)
        data = mapping.get(key)
        keys.append(key)
    return data, place.at(*keys)
