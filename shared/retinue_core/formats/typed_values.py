"""Users' values as JSON and back, led by annotations. It imports pydantic, which is slow.

JSON has fewer types than Python, so no one way of writing a value is right for every annotation. An argument is
written, read back as the tool will read it, and compared. If no way gives what was sent, it is refused.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, get_args

import msgspec
import pydantic
from cachetools import LRUCache, cached

from retinue_core.errors.mistakes import dotted
from retinue_core.formats.values import UNENCODABLE, encode, from_json, to_json, with_sets_sorted
from retinue_proto.base import RetinueError

UNKNOWN = object()  # The annotation of a parameter of a tool whose code this process lacks.
_BINARY = (bytes, bytearray, memoryview)
_CACHED_TYPES = 1024
_FIX = "Pass it in a form that JSON keeps, such as text, or change the parameter's annotation."


def encode_argument(name: str, value: object, annotation: Any) -> Any:
    """The JSON form in which `value` arrives whole at a parameter with that annotation. Raises `invalid`."""
    try:
        form = _by_own_types(value) if annotation is UNKNOWN else _led_by(_adapter(annotation), value)
    except pydantic.ValidationError as error:
        reason = _first_problem(error)
    except (*UNENCODABLE, RetinueError) as error:
        reason = error.message.partition(". ")[0] if isinstance(error, RetinueError) else str(error)
    else:
        return with_sets_sorted(value, form)
    raise RetinueError("invalid", f"The argument {name!r} would not arrive whole: {reason}. {_FIX}")


def decode_argument(form: Any, annotation: Any) -> Any:
    """Raises pydantic's ValidationError."""
    return _read(_adapter(annotation), form)


def decode_result(content: bytes, shape: Any) -> Any:
    """A recorded result as a `shape`. Raises `invalid`."""
    try:
        return _reader(shape)(content)
    except pydantic.ValidationError as error:
        reason = _first_problem(error, skip=1)
    except msgspec.ValidationError as error:
        reason = str(error)
    raise RetinueError("invalid", f"The result is not a {getattr(shape, '__name__', shape)}. {reason}.")


def _first_problem(error: pydantic.ValidationError, skip: int = 0) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, (dotted(first["loc"][skip:]), first["msg"])))


def _led_by(adapter: pydantic.TypeAdapter[Any], value: object) -> Any:
    wanted, is_typed = [value], True
    try:
        wanted.append(adapter.validate_python(value))  # Such as a list, for a tuple.
    except ValueError:
        is_typed = False
    # Where the annotation does not name the value's type, the JSON form is what it asks for.
    takes_json = not is_typed or "'type': 'any'" in repr(adapter.core_schema)

    def checked(form: Any) -> Any:
        arrived = _read(adapter, form)
        if not any(_is_same(each, arrived, takes_json) for each in wanted):
            raise ValueError(_difference(value, arrived))
        return form

    with contextlib.suppress(*UNENCODABLE, RetinueError):
        return checked(
            _json_form(adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error"))
        )
    return checked(_json_form(value))


def _read(adapter: pydantic.TypeAdapter[Any], form: Any) -> Any:
    """As Python values first, so that text stays text wherever the annotation allows it."""
    try:
        return adapter.validate_python(form)
    except pydantic.ValidationError:
        return adapter.validate_json(encode(form))  # Only from JSON does a strict model take a date as text.


def _json_form(value: object) -> Any:
    return from_json(to_json(value, "it"))


def _by_own_types(value: object) -> Any:
    """All that can be checked is that each model would read its own form back."""

    def by_alias(part: object) -> Any:
        is_model = isinstance(part, pydantic.BaseModel)
        return with_sets_sorted(part, _led_by(_adapter(type(part)), part)) if is_model else from_json(encode(part))

    form = msgspec.to_builtins(value, enc_hook=by_alias, builtin_types=_BINARY, str_keys=True)
    if _has_bytes(form):
        raise ValueError("JSON has no bytes")
    return _json_form(form)


def _is_same(sent: Any, arrived: Any, takes_json: bool) -> bool:
    """As `==`, but it passes over private attributes, and looks into a dataclass that has no `==` of its own."""
    if sent == arrived:
        return True
    if (pairs := _pairs(sent, arrived)) is not None:
        return all(_is_same(first, second, takes_json) for _, first, second in pairs)
    with contextlib.suppress(RetinueError, TypeError):
        as_json = with_sets_sorted(sent, from_json(to_json(sent)))
        return takes_json and not _has_bytes(sent) and as_json == with_sets_sorted(sent, from_json(encode(arrived)))
    return False


def _pairs(sent: Any, arrived: Any) -> list[tuple[str | int, Any, Any]] | None:
    """The parts of two values of one type and shape, side by side."""
    if type(sent) is not type(arrived):
        return None
    first, second = dict(_parts(sent)), dict(_parts(arrived))
    return [(key, first[key], second[key]) for key in first] if first and first.keys() == second.keys() else None


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif isinstance(value, pydantic.BaseModel):
        yield from value
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))


def _difference(sent: Any, arrived: Any, path: tuple[str | int, ...] = ()) -> str:
    """It names types and not values, which may be secret."""
    for key, first, second in _pairs(sent, arrived) or ():
        if not _is_same(first, second, takes_json=False):
            return _difference(first, second, (*path, key if isinstance(key, int) else str(key)))
    if isinstance(sent, _BINARY):
        return f"{dotted(path) or 'it'} is bytes, which arrive only if they are UTF-8 and are annotated as bytes"
    before, after = type(sent).__name__, type(arrived).__name__
    return f"{dotted(path) or 'it'} would go from {before} to {'another ' * (before == after)}{after}"


def _has_bytes(value: object) -> bool:
    def unconverted(part: Any) -> Any:
        return list(dict(part).values()) if isinstance(part, pydantic.BaseModel) else None

    try:
        json.dumps(msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=unconverted, str_keys=True))
    except TypeError:
        return True
    return False


def _key(annotation: Any) -> Hashable:
    """`int | str` equals `str | int`, but the two read a value differently. Metadata may have no hash at all."""
    return (annotation if isinstance(annotation, type) else None, repr(annotation), *map(_key, get_args(annotation)))


@cached(LRUCache(_CACHED_TYPES), key=_key)
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


@cached(LRUCache(_CACHED_TYPES), key=_key)
def _reader(shape: Any) -> Callable[[bytes], Any]:
    """A result is recorded as `to_json` writes it: a model's fields by name, and bytes outside a model in base64."""
    try:
        # In a tuple, since a model or a dataclass itself takes no `config`.
        adapter = pydantic.TypeAdapter(tuple[shape], config=pydantic.ConfigDict(val_json_bytes="base64"))
    except pydantic.PydanticSchemaGenerationError:
        return msgspec.json.Decoder(shape).decode
    return lambda content: adapter.validate_json(b"[%b]" % content, by_alias=True, by_name=True)[0]
