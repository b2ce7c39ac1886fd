"""Users' values as JSON. This needs no annotations; `typed_values` is for where there are some."""

import functools
import json
from collections.abc import Collection, Mapping, Set
from pathlib import PurePath
from typing import Any

import msgspec

from retinue_proto.base import RetinueError
from retinue_proto.file_values import File

UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)
_NESTED = (list, dict)


def _plain(value: object) -> Any:
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(mode="json")
    if isinstance(value, str | PurePath):
        return str(value)
    if isinstance(value, File):
        return value.to_json()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _unconverted(value: object) -> Any:
    return dump() if callable(dump := getattr(value, "model_dump", None)) else None


encode = msgspec.json.Encoder(enc_hook=_plain).encode  # It writes null for a float that JSON lacks.
encode_sorted = msgspec.json.Encoder(order="sorted").encode
from_json = msgspec.json.Decoder().decode


def to_json(value: object, what: str = "The value") -> bytes:
    try:
        content = encode(value)
        if b"null" in content and _has_odd_float(value):
            raise ValueError("JSON has no infinity and no NaN")
    except UNENCODABLE as error:
        raise RetinueError(
            "invalid", f"{what} cannot be recorded ({error}). Use JSON values, dataclasses or pydantic models."
        ) from None
    return content


def _has_odd_float(value: object) -> bool:
    try:
        json.dumps(msgspec.to_builtins(value, enc_hook=_unconverted, str_keys=True), allow_nan=False)
    except ValueError:
        return True
    except TypeError:  # pydantic cannot give a set of models as a set, but it can as a list.
        return False
    return False


def with_sets_sorted(value: object, form: Any) -> Any:
    """`form` is the JSON form of `value`. A set's order differs from one process to the next, and this does not."""
    if not isinstance(form, _NESTED):
        return form
    value = value.root if getattr(value, "__pydantic_root_model__", False) else value  # type: ignore[attr-defined]
    if isinstance(form, list):
        if not isinstance(value, Collection) or len(value) != len(form):
            return form
        items = list(map(with_sets_sorted, value, form))
        return sorted(items, key=encode_sorted) if isinstance(value, Set) else items
    nested = [key for key, part in form.items() if isinstance(part, _NESTED)]
    if not nested:
        return form
    if isinstance(value, Mapping):
        parts = dict(zip(form, value.values(), strict=False))
    else:
        kind: Any = type(value)
        names = _field_names(kind)
        parts = {key: getattr(value, names.get(key, key), None) for key in nested}
    return form | {key: with_sets_sorted(parts.get(key), form[key]) for key in nested}


@functools.lru_cache(1024)
def _field_names(kind: Any) -> dict[str, str]:
    """By their keys in JSON, which may be aliases."""
    names = {field.serialization_alias: name for name, field in getattr(kind, "model_fields", {}).items()}
    names |= zip(getattr(kind, "__struct_encode_fields__", ()), getattr(kind, "__struct_fields__", ()), strict=True)
    return names
