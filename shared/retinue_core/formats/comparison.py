"""Compare a value with what arrived of it through JSON, part by part, and say what was lost."""

import contextlib
import dataclasses
import datetime as dt
from collections import deque
from collections.abc import Iterator, Mapping, Set
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import msgspec
import pydantic
from cachetools import LRUCache, cached

from retinue_core.errors.mistakes import dotted
from retinue_core.formats.adapters import CACHED_TYPES, converted
from retinue_core.formats.values import encode, from_json, to_json, with_sets_sorted
from retinue_proto.base import RetinueError

BINARY = (bytes, bytearray, memoryview)
_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_SEQUENCES = (list, tuple, deque)

_Path = tuple[str | int, ...]


def change_in(sent: Any, arrived: Any, annotations: list[Any], path: _Path = ()) -> str | None:
    """What was lost on the way, if anything. It names types and not values, which may be secret."""
    if sent == arrived:
        return None
    arrived = list(arrived) if isinstance(arrived, Iterator) else arrived  # As pydantic gives an `Iterable`.
    options = [option for each in annotations for option in _options(each)]
    if not _is_mistaken(sent, arrived, options) and _keeps_keys(sent, arrived, options):
        if (pairs := _pairs(sent, arrived)) is not None:
            changes = (change_in(a, b, _within(options, key), (*path, _step(key))) for key, a, b in pairs)
            return next(filter(None, changes), None)
        with contextlib.suppress(RetinueError, TypeError):
            content = to_json(str(sent) if isinstance(sent, pydantic.AnyUrl) else sent)
            if loss := loss_in(sent, content, path):
                return loss
            forms = from_json(content), from_json(encode(arrived))
            if forms[0] == forms[1] or with_sets_sorted(sent, forms[0]) == with_sets_sorted(sent, forms[1]):
                return None
        if any(converted(sent, option) == arrived for option in options):  # Such as a default of another type.
            return None
    before, after = type(sent).__name__, type(arrived).__name__
    return f"{dotted(path) or 'it'} would go from {before} to {'another ' * (before == after)}{after}"


def _is_mistaken(sent: Any, arrived: Any, options: list[Any]) -> bool:
    """Whether a union has a place for `sent`, but reads it as another of its members. A plain JSON form may stand in
    for a path or a model, but not for a time, since a tool that takes both treats them differently."""
    if type(sent) is type(arrived):
        return False
    if isinstance(sent, dt.date | dt.time | dt.timedelta):
        return any(converted(sent, each) == sent for each in options if each not in (Any, object))
    return type(arrived) not in (str, list, dict) and any(type(sent) is (get_origin(o) or o) for o in options)


def _keeps_keys(sent: Any, arrived: Any, options: list[Any]) -> bool:
    """JSON has only text for keys, so two may become one."""
    if not (isinstance(sent, Mapping) and isinstance(arrived, Mapping)) or sent.keys() == arrived.keys():
        return True
    kinds = [kind for option in options for each in get_args(option)[:1] for kind in _options(each)]
    return len(sent) == len(arrived) and not any(
        _is_mistaken(old, new, kinds) or encode({old: 0}) != encode({new: 0})
        for old, new in zip(sent, arrived, strict=True)
    )


def _pairs(sent: Any, arrived: Any) -> list[tuple[Any, Any, Any]] | None:
    """The parts of two values of one shape, side by side. What arrives may have more fields, by their defaults."""
    first, second = _parts(sent), _parts(arrived)
    if first is None or second is None:
        return None
    if not isinstance(arrived, (Mapping, Set, *_SEQUENCES)):
        return [(key, first[key], second[key]) for key in first] if first.keys() <= second.keys() else None
    if len(first) != len(second) or not any(
        isinstance(sent, kind) and isinstance(arrived, kind) for kind in (Mapping, Set, _SEQUENCES)
    ):
        return None
    others = first if first.keys() == second.keys() else second  # Keys that became text keep their order.
    return [(key, first[key], second[other]) for key, other in zip(first, others, strict=True)]


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """A model's private attributes are not among them."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, Set):
        return dict(enumerate(sorted(value, key=str)))
    if isinstance(value, pydantic.BaseModel):
        return {name: getattr(value, name) for name in value.__pydantic_fields__} | (value.model_extra or {})
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def loss_in(value: Any, content: bytes = b"", path: _Path = ()) -> str | None:
    """What `content`, the JSON of the whole, does not tell of `value`."""
    if value is None or isinstance(value, (str, int, float, dt.date)):  # Most parts, and the checks below are slow.
        return None
    if isinstance(value, BINARY):
        return f"{dotted(path) or 'it'} is bytes, which arrive only if they are UTF-8 and are annotated as bytes"
    if isinstance(value, _SECRETS) and str(value) and encode(str(value)) in content:
        return f"{dotted(path) or 'it'} is a secret, which would be masked"
    if isinstance(value, Iterator):
        return f"{dotted(path) or 'it'} is an iterator, which can be read only once"
    parts = _parts(value) or {}
    for name, field in getattr(type(value), "__pydantic_fields__", {}).items():
        is_left_out = field.exclude or (field.exclude_if and parts[name] is not None and field.exclude_if(parts[name]))
        if is_left_out and parts[name] != field.get_default(call_default_factory=True, validated_data=parts):
            return f"{dotted((*path, name))} is a field that its model excludes"
    return next(filter(None, (loss_in(part, content, (*path, _step(key))) for key, part in parts.items())), None)


def _step(key: object) -> str | int:
    return key if isinstance(key, int) else str(key)


def _options(annotation: Any) -> list[Any]:
    annotation = getattr(annotation, "__value__", annotation)  # Of a `type` statement.
    origin, args = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Required, NotRequired):
        return _options(args[0])
    return [option for each in args for option in _options(each)] if origin in (Union, UnionType) else [annotation]


def _within(options: list[Any], key: Any) -> list[Any]:
    """The annotations that the part `key` of a value may have."""
    found = []
    for option in options:
        kind, args = get_origin(option) or option, get_args(option)
        if isinstance(kind, type) and (fields := _field_types(kind)):
            found.append(fields.get(key, Any))
        elif kind is tuple and ... not in args and isinstance(key, int):
            found += args[key : key + 1]
        else:
            found += args[:1] if kind is tuple else args[-1:]
    return found


@cached(LRUCache(CACHED_TYPES))
def _field_types(kind: type) -> dict[Any, Any]:
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {name: field.annotation for name, field in fields.items()}
    try:
        hints: dict[Any, Any] = get_type_hints(kind)
    except NameError:
        hints = kind.__annotations__
    return dict(enumerate(hints.values())) if issubclass(kind, tuple) else hints
