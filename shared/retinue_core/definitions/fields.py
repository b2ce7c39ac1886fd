"""The pydantic types that definitions are built from, and how their errors become mistakes.

Names are looked up while validating, against `Known`, so a definition's wrong names and wrong values come out together.
No message repeats a value other than a name or a duration: it could be a secret in the wrong place.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo
from pydantic_core import ErrorDetails, PydanticCustomError

from retinue_core.definitions.durations import HOW_TO_WRITE, format_duration, parse_duration
from retinue_core.definitions.mistakes import Findings, KeyPath, Place, closest, quoted, suggestion
from retinue_core.definitions.schemas import schema_defect
from retinue_proto import limits
from retinue_proto.subjects import TOKEN_RULE, is_token

T = TypeVar("T")
S = TypeVar("S", bound="Section")

# The names that exist, by kind. A kind that is left out cannot be known, and is not checked.
Known = Mapping[str, Collection[str]]

_HOW_TO_DEFINE = {
    "agent": "To add one, write a file under agents/ or use @app.agent.",
    "tool": "To add one, use @app.tool or list it under `mcp_servers` in retinue.yaml.",
    "model": "To add one, list it under `models` in retinue.yaml.",
    "agent or model": "To add a model, list it under `models` in retinue.yaml.",
    "grader": "To add one, use @app.grader.",
    "guardrail": "To add one, use @app.guardrail.",
    "mission": "To add one, write a file under missions/ or use app.mission.",
    "person": "To add one, list them under `people` in retinue.yaml.",
    "person or group": "To add one, list it under `people` or `groups` in retinue.yaml.",
}
_MAPPING = "Write a mapping of keys to values here."
_WHOLE_NUMBER = "Write a whole number here, such as 3."
_NUMBER = "Write a number here, such as 2.5."
_BOOLEAN = "Write true or false here."
_MESSAGES = {
    "missing": "This field is required. Add it.",
    "string_type": "Write text here.",
    "string_unicode": "Write text here, with no lone surrogate.",
    "list_type": "Write a list here, as in [a, b].",
    "too_short": "This is empty. Add at least one entry.",
    "too_long": "This has too many entries. Keep it to {max_length}.",
    "greater_than": "Write a number above {gt}.",
    "greater_than_equal": "Write a number of at least {ge:g}.",
    "less_than_equal": "Write a number of at most {le}.",
    "extra_forbidden": "This field is already set under its other spelling. Remove one.",
    **dict.fromkeys(("dict_type", "model_type"), _MAPPING),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float", "int_parsing_size"), _WHOLE_NUMBER),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), _NUMBER),
    **dict.fromkeys(("bool_type", "bool_parsing"), _BOOLEAN),
}


@dataclass(frozen=True)
class _Refused:
    """Takes the place of a wrong key's value, to carry the message into pydantic's `extra_forbidden` error."""

    message: str
    meant: str | None = None


class Section(pydantic.BaseModel):
    """A mapping with fixed keys. A key with no value counts as left out."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
    # Keys that people may reasonably write but that are not fields here, each with its own message.
    refused_keys: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def field_name(cls, key: str) -> str:
        return key

    @pydantic.model_validator(mode="before")
    @classmethod
    def _explain_wrong_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        kept = {}
        for key, value in data.items():
            name = cls.field_name(str(key))
            if name not in fields:
                kept[str(key)] = cls._refusal(str(key))
            elif value is not None:
                kept[key] = value
        return kept

    @classmethod
    def _refusal(cls, key: str) -> _Refused:
        if message := cls.refused_keys.get(cls.field_name(key)):
            return _Refused(message)
        if "\xa0" in key:
            return _Refused("This key has a no-break space where YAML needs a plain one. Retype it.")
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        return _Refused(f"Unknown key. {suggestion(key, keys, '' if keys else 'Remove it.')}", closest(key, keys))


def validate(shape: type[S], data: object, place: Place, known: Known, findings: Findings) -> S | None:
    """`data` as a `shape`, or None once its mistakes are in `findings`."""
    try:
        return shape.model_validate(data, context=known)
    except pydantic.ValidationError as failure:
        errors = failure.errors(include_url=False)
    as_text = [e["loc"] for e in errors if e["type"] == "string_type" and place.path + e["loc"] in place.spellings]
    if [path for path in as_text if _respell(data, path, place.spellings[place.path + path])]:
        return validate(shape, data, place, known, findings)
    # A misspelt key is one mistake, though it also leaves a required field missing.
    misspelt = {(*e["loc"][:-1], e["input"].meant) for e in errors if isinstance(e["input"], _Refused)}
    for error in errors:
        if error["type"] != "missing" or error["loc"] not in misspelt:
            findings.refuse(place.at(*_path(error)), _message(error))
    return None


def wrong(field: str | KeyPath, message: str) -> PydanticCustomError:
    """An error for a validator to raise about a field below the value that it checks."""
    below = (field,) if isinstance(field, str) else field
    return PydanticCustomError("below", "", {"below": below, "error": message})


def unknown_name(kind: str, name: str, names: Collection[str]) -> str:
    return f"There is no {kind} {quoted(name)}. {suggestion(name, names, _HOW_TO_DEFINE[kind])}"


def _respell(data: Any, path: KeyPath, text: str) -> bool:
    for key in path[:-1]:
        data = data[key]
    changed = bool(path) and isinstance(data, dict | list) and data[path[-1]] != text  # type: ignore[index]
    if changed:
        data[path[-1]] = text
    return changed


def _path(error: ErrorDetails) -> KeyPath:
    return (*(key for key in error["loc"] if key != "[key]"), *error.get("ctx", {}).get("below", ()))


def _message(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if isinstance(error["input"], _Refused):
        return error["input"].message
    if error["type"] in ("value_error", "below"):
        return str(context["error"])
    if error["type"] == "literal_error":
        choices = re.findall("'(.*?)'", context["expected"])
        return f"This is not one of the choices. {suggestion(str(error['input']), choices)}"
    return _MESSAGES[error["type"]].format(**context) if error["type"] in _MESSAGES else f"{error['msg']}."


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


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Write a number here, not true or false.")
    return value


def _schema(value: object) -> object:
    if isinstance(value, type) and issubclass(value, pydantic.BaseModel):
        try:
            value = value.model_json_schema()
        except pydantic.PydanticUserError:
            raise ValueError("This model has no JSON Schema. Give its fields types that JSON can carry.") from None
    if not isinstance(value, dict):
        raise ValueError("Write a JSON Schema here, as in {type: object}.")
    if defect := schema_defect(value):
        raise ValueError(defect)
    return value


def _is_name(name: str) -> bool:
    return name.isprintable() and name == name.strip() and 0 < len(name.encode()) <= limits.NAME_BYTES


# A lone string stands for a list of one.
OneOrMany = Annotated[
    list[T],
    Field(max_length=limits.DEFINITION_NAMES),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Text = Annotated[str, requiring(str.strip, "This is blank. Write some text.")]
Name = Annotated[str, requiring(_is_name, f"A name is 1 to {limits.NAME_BYTES} bytes on one line. Rename it.")]
Token = Annotated[str, requiring(is_token, f"This name goes into a subject. Use {TOKEN_RULE}.")]
Count = Annotated[int, Field(ge=0, le=limits.LARGEST_COUNT), BeforeValidator(_not_boolean)]
PositiveCount = Annotated[int, Field(ge=1, le=limits.LARGEST_COUNT), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(_seconds)]
Timeout = Annotated[Duration, between(0.001, limits.SLEEP)]
Schema = Annotated[dict[str, Any], BeforeValidator(_schema)]
AgentName = Annotated[str, name_of("agent")]
ModelName = Annotated[str, name_of("model")]
