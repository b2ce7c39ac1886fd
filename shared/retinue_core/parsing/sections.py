"""A mapping with fixed keys, and how pydantic's errors about one become mistakes.

No message repeats a value other than a name or a duration: it could be a secret in the wrong place.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import pydantic
from pydantic_core import ErrorDetails, PydanticCustomError

from retinue_core.errors.mistakes import Findings, KeyPath, Place
from retinue_core.errors.suggestions import closest, suggestion
from retinue_proto import limits

S = TypeVar("S", bound="Section")

# The names that exist, by kind. A kind that is left out cannot be known, and is not checked.
Known = Mapping[str, Collection[str]]

_MAPPING = "Write a mapping of keys to values here."
_WHOLE_NUMBER = "Write a whole number here, such as 3."
_NUMBER = "Write a number here, such as 2.5."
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
}


@dataclass(frozen=True)
class _Refused:
    """Takes the place of a wrong key's value, to carry the message into pydantic's `extra_forbidden` error."""

    message: str
    meant: str | None = None


class Section(pydantic.BaseModel):
    """A key with no value counts as left out. The docstring below a field is what an editor shows for it."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
    # Keys that people may reasonably write but that are not fields here, each with its own message.
    refused_keys: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def short_keys(cls) -> dict[str, str]:
        """Further keys that set fields, each with its field's name."""
        return {}

    @classmethod
    def field_name(cls, key: str) -> str:
        return key

    @pydantic.model_validator(mode="before")
    @classmethod
    def _explain_wrong_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        kept, refused = {}, 0
        for key, value in data.items():
            name = cls.field_name(str(key))
            if name not in fields:
                if (refused := refused + 1) <= limits.UNKNOWN_KEYS:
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
        long_keys = {name: field.alias or name for name, field in cls.model_fields.items()}
        keys = {each: each for each in long_keys.values()} | {
            k: long_keys[name] for k, name in cls.short_keys().items()
        }
        message = f"Unknown key. {suggestion(key, keys, '' if keys else 'Remove it.')}"
        return _Refused(message, keys.get(closest(key, keys) or ""))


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
