"""Annotations that say in JSON Schema what a validator's function accepts, since no generator can see into one.

They change nothing in how a definition is read. `make schemas` writes them into the schemas for editors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic_core import CoreSchema

JsonSchema = dict[str, Any]


@dataclass(frozen=True)
class Hint:
    revise: Callable[[JsonSchema], JsonSchema]

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchema:
        return self.revise(handler(core))


def narrowed(**keywords: Any) -> Hint:
    return Hint(lambda schema: schema | keywords)


def written_as(**keywords: Any) -> Hint:
    """For a value that is written in quite another form than it is held in."""
    return Hint(lambda _: dict(keywords))


def or_written_as(**keywords: Any) -> Hint:
    return Hint(lambda schema: {"anyOf": [schema, dict(keywords)]})
