"""The pydantic types that definitions are built from.

Names are looked up while validating, against `Known`, so a definition's wrong names and wrong values come out together.
"""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Annotated, Any, TypeVar, get_origin

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema

from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.formats.durations import DURATION_PATTERN, HOW_TO_WRITE, format_duration, parse_duration
from retinue_core.parsing.hints import Hint, JsonSchema, narrowed, or_written_as, written_as
from retinue_core.schemas.validation import schema_defect
from retinue_proto import limits
from retinue_proto.subjects import TOKEN_RULE, is_token

T = TypeVar("T")

_WRITE_A_BOOLEAN = "Write true or false here."
_TRUTHS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_HOW_TO_DEFINE = {
    "agent": "To add one, write a file under agents/ or use @app.agent.",
    "tool": "To add one, use @app.tool or list it under `mcp_servers` in retinue.yaml.",
    "model": "To add one, list it under `models` in retinue.yaml.",
    "agent or model": "To add a model, list it under `models` in retinue.yaml.",
    "agent or mission": "To add one, write a file under agents/ or missions/, or declare it in app.py.",
    "grader": "To add one, use @app.grader.",
    "guardrail": "To add one, use @app.guardrail.",
    "mission": "To add one, write a file under missions/ or use app.mission.",
    "person": "To add one, list them under `people` in retinue.yaml.",
    "person or group": "To add one, list it under `people` or `groups` in retinue.yaml.",
}


ADD_A_MODEL = (
    "Add this line to retinue.yaml: "
    "models: {default: {provider: openai, model: MODEL_NAME, api_key_env: OPENAI_API_KEY}}"
)


def unknown_name(kind: str, name: str, names: Collection[str]) -> str:
    return f"There is no {kind} {quoted(name)}. {suggestion(name, names, _HOW_TO_DEFINE[kind])}"


def _no_caller(name: str, info: ValidationInfo) -> str:
    if name in (info.context or {}).get("caller", ()):
        raise ValueError(f"{quoted(name)} is a caller, and so decides no approval. Name another person.")
    return name


NO_CALLER = AfterValidator(_no_caller)


def name_of(kind: str, also: Collection[str] = ()) -> AfterValidator:
    """Checks that a name is one of the `kind` that exist, or one of `also`."""

    def check(name: str, info: ValidationInfo) -> str:
        names = (info.context or {}).get(kind)
        if names is not None and name not in names and name not in also:
            raise ValueError(unknown_name(kind, name, [*names, *also]))
        return name

    return AfterValidator(check)


def requiring(test: Callable[[Any], object], message: str) -> AfterValidator:
    def check(value: T) -> T:
        if not test(value):
            raise ValueError(message)
        return value

    return AfterValidator(check)


def between(shortest: float, longest: float) -> AfterValidator:
    message = f"Write a duration from {format_duration(shortest)} to {format_duration(longest)}."
    return requiring(lambda seconds: shortest <= seconds <= longest, message)


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        raise ValueError(f"A duration needs a unit. {HOW_TO_WRITE}")
    return parse_duration(value)


def truth(value: object) -> bool | None:
    """What a boolean, or a word for one, stands for. None for any other value."""
    if isinstance(value, str):
        return _TRUTHS.get(value.lower())
    return value if isinstance(value, bool) else None


def _boolean(value: object) -> bool:
    if (meant := truth(value)) is None:
        raise ValueError(_WRITE_A_BOOLEAN)
    return meant


def switch(off: object) -> BeforeValidator:
    """True stands for a section's defaults, and false for `off`."""
    return BeforeValidator(lambda value: {True: {}, False: off, None: value}[truth(value)])


def or_switch(*meanings: bool) -> Hint:
    """The hint for a section that may be written as a boolean of one of these `meanings`."""
    words = "true, false" if len(meanings) > 1 else str(meanings[0]).lower()
    return or_written_as(**_switch_schema(*meanings), patternErrorMessage=f"Write {words} or the settings.")


def _switch_schema(*meanings: bool) -> dict[str, Any]:
    words = (word for word, meant in _TRUTHS.items() if meant in meanings)
    any_case = "|".join("".join(f"[{letter.upper()}{letter}]" for letter in word) for word in words)
    refused = {} if len(meanings) > 1 else {"not": {"const": not meanings[0]}}
    return {"type": ["boolean", "string"], "pattern": f"^({any_case})$", **refused}


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Write a number here, not true or false.")
    return value


def _schema(value: object) -> object:
    if isinstance(value, type) or get_origin(value):
        is_model = isinstance(value, type) and issubclass(value, pydantic.BaseModel)
        shape: Any = value
        try:
            value = shape.model_json_schema() if is_model else pydantic.TypeAdapter(shape).json_schema()
        except pydantic.PydanticUserError:
            raise ValueError("This model has no JSON Schema. Give its fields types that JSON can carry.") from None
    if not isinstance(value, dict):
        raise ValueError("Write a JSON Schema here, as in {type: object}.")
    if defect := schema_defect(value):
        raise ValueError(defect)
    return value


def _is_name(name: str) -> bool:
    return name.isprintable() and name == name.strip() and 0 < len(name.encode()) <= limits.NAME_BYTES


class _LoneAsList(BeforeValidator):
    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchema:
        listed = handler(core)
        return {"anyOf": [listed, listed["items"] | {"type": "string"}]}


# Annotates a list of texts, after its bounds: a lone string stands for a list of one.
OR_LONE = _LoneAsList(lambda value: [value] if isinstance(value, str) else value)
OneOrMany = Annotated[list[T], Field(max_length=limits.DEFINITION_NAMES), OR_LONE]
Text = Annotated[str, requiring(str.strip, "This is blank. Write some text."), narrowed(pattern=r"\S")]
Name = Annotated[
    str,
    requiring(_is_name, f"A name is 1 to {limits.NAME_BYTES} bytes on one line. Rename it."),
    narrowed(minLength=1, maxLength=limits.NAME_BYTES),
]
Token = Annotated[
    str,
    requiring(is_token, f"This name goes into a subject. Use {TOKEN_RULE}."),
    narrowed(pattern=r"^[^\s.*>]+$", maxLength=limits.NAME_BYTES, patternErrorMessage=f"Use {TOKEN_RULE}."),
]
Boolean = Annotated[
    bool, BeforeValidator(_boolean), written_as(**_switch_schema(True, False), patternErrorMessage=_WRITE_A_BOOLEAN)
]
Count = Annotated[int, Field(ge=0, le=limits.LARGEST_COUNT), BeforeValidator(_not_boolean)]
PositiveCount = Annotated[int, Field(ge=1, le=limits.LARGEST_COUNT), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Duration = Annotated[
    float,
    BeforeValidator(_seconds),
    written_as(type="string", pattern=DURATION_PATTERN, patternErrorMessage=HOW_TO_WRITE),
]
Timeout = Annotated[Duration, between(0.001, limits.SLEEP)]
Schema = Annotated[dict[str, Any], BeforeValidator(_schema), written_as(type="object")]
AgentName = Annotated[str, name_of("agent")]
ModelName = Annotated[str, name_of("model")]
