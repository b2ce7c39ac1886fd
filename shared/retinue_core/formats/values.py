"""Users' values as JSON. This needs no annotations; `typed_values` is for where there are some."""

import json
from collections.abc import Collection, Mapping, Set
from pathlib import PurePath
from typing import Any

import msgspec

from retinue_proto.base import RetinueError

UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)


def _plain(value: object) -> Any:
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(mode="json")
    if isinstance(value, str | PurePath):
        return str(value)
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
    value = value.root if getattr(value, "__pydantic_root_model__", False) else value  # type: ignore[attr-defined]
    if isinstance(form, list) and isinstance(value, Collection) and len(value) == len(form):
        items = list(map(with_sets_sorted, value, form))
        return sorted(items, key=encode_sorted) if isinstance(value, Set) else items
    if isinstance(form, dict):
        parts = dict(zip(form, value.values(), strict=False)) if isinstance(value, Mapping) else _fields(value, form)
        return {key: with_sets_sorted(parts.get(key), part) for key, part in form.items()}
    return form


def _fields(value: object, keys: Collection[str]) -> dict[str, object]:
    """By their keys in JSON, which may be aliases."""
    names = {field.serialization_alias: name for name, field in getattr(type(value), "model_fields", {}).items()}
    names |= zip(getattr(value, "__struct_encode_fields__", ()), getattr(value, "__struct_fields__", ()), strict=True)
    return {key: getattr(value, names.get(key, key), None) for key in keys}
