"""Users' values as JSON and back, led by annotations. It imports pydantic, which is slow.

JSON has fewer types than Python, so no one way of writing a value is right for every annotation. An argument is
written, read back as the tool will read it, and compared. If no way gives what was sent, it is refused.
"""

import contextlib
import dataclasses
import datetime as dt
import functools
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import msgspec
import pydantic
from cachetools import LRUCache, cached

from retinue_core.errors.mistakes import dotted
from retinue_core.formats.values import UNENCODABLE, encode, from_json, to_json, with_sets_sorted
from retinue_proto.base import RetinueError

UNKNOWN = object()  # The annotation of a parameter of a tool whose code this process lacks.
_BINARY = (bytes, bytearray, memoryview)
_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_SEQUENCES = (list, tuple, deque)
_CACHED_TYPES = 1024
_FIX = "Pass it in a form that JSON keeps, such as text, or change the parameter's annotation."

_Path = tuple[str | int, ...]


def encode_argument(name: str, value: object, annotation: Any) -> Any:
    """The JSON form in which `value` arrives whole at a parameter with that annotation. Raises `invalid`."""
    try:
        form = _by_own_types(value) if annotation is UNKNOWN else _led_by(annotation, value)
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


def _led_by(annotation: Any, value: object) -> Any:
    adapter = _adapter(annotation)

    def checked(form: Any) -> Any:
        change = _change(value, _read(adapter, form), [annotation])
        # What the annotation itself makes of the value, such as a model of a dict, is no change.
        if change and (
            (wanted := _converted(value, annotation)) is UNKNOWN or _change(wanted, _read(adapter, form), [annotation])
        ):
            raise ValueError(change)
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
        return with_sets_sorted(part, _led_by(type(part), part)) if is_model else from_json(encode(part))

    form = msgspec.to_builtins(value, enc_hook=by_alias, builtin_types=_BINARY, str_keys=True)
    if _loss(form):
        raise ValueError("JSON has no bytes")
    return _json_form(form)


def _converted(
    value: object,
    annotation: Any,
) -> Any:
    try:
        return _adapter(annotation).validate_python(value)
    except Exception:  # A validator that expects JSON may raise anything.
        return UNKNOWN  # It equals no value.


def _change(sent: Any, arrived: Any, annotations: list[Any], path: _Path = ()) -> str | None:
    """What was lost on the way, if anything. It names types and not values, which may be secret."""
    if sent == arrived:
        return None
    arrived = list(arrived) if isinstance(arrived, Iterator) else arrived  # As pydantic gives an `Iterable`.
    options = [option for each in annotations for option in _options(each)]
    if not _is_mistaken(sent, arrived, options) and _keeps_keys(sent, arrived, options):
        if (pairs := _pairs(sent, arrived)) is not None:
            changes = (_change(a, b, _within(options, key), (*path, _step(key))) for key, a, b in pairs)
            return next(filter(None, changes), None)
        with contextlib.suppress(RetinueError, TypeError):
            content = to_json(str(sent) if isinstance(sent, pydantic.AnyUrl) else sent)
            if loss := _loss(sent, content, path):
                return loss
            forms = from_json(content), from_json(encode(arrived))
            if forms[0] == forms[1] or with_sets_sorted(sent, forms[0]) == with_sets_sorted(sent, forms[1]):
                return None
        if any(_converted(sent, option) == arrived for option in options):  # Such as a default of another type.
            return None
    before, after = type(sent).__name__, type(arrived).__name__
    return f"{dotted(path) or 'it'} would go from {before} to {'another ' * (before == after)}{after}"


def _is_mistaken(sent: Any, arrived: Any, options: list[Any]) -> bool:
    """Whether a union has a place for `sent`, but reads it as another of its members. A plain JSON form may stand in
    for a path or a model, but not for a time, since a tool that takes both treats them differently."""
    if type(sent) is type(arrived):
        return False
    if isinstance(sent, dt.date | dt.time | dt.timedelta):
        return any(_converted(sent, each) == sent for each in options if each not in (Any, object))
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


def _loss(value: Any, content: bytes = b"", path: _Path = ()) -> str | None:
    """What `content`, the JSON of the whole, does not tell of `value`."""
    if value is None or isinstance(value, (str, int, float, dt.date)):  # Most parts, and the checks below are slow.
        return None
    if isinstance(value, _BINARY):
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
    return next(filter(None, (_loss(part, content, (*path, _step(key))) for key, part in parts.items())), None)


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


@cached(LRUCache(_CACHED_TYPES))
def _field_types(kind: type) -> dict[Any, Any]:
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {name: field.annotation for name, field in fields.items()}
    try:
        hints: dict[Any, Any] = get_type_hints(kind)
    except NameError:
        hints = kind.__annotations__
    return dict(enumerate(hints.values())) if issubclass(kind, tuple) else hints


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
        return msgspec.json.Decoder(shape, dec_hook=_read_part).decode
    validate = functools.partial(adapter.validate_json, by_alias=True, by_name=True)
    schema = repr(adapter.core_schema)
    may_misread_bytes = "'type': 'dataclass'" in schema and "'type': 'bytes'" in schema

    def read(content: bytes) -> Any:
        def is_exact(result: object) -> bool:
            return bool(from_json(encode(result)) == from_json(content))

        try:
            result = validate(b"[%b]" % content)[0]
        except pydantic.ValidationError:
            # A computed field is recorded, and a model that forbids extra fields takes it for one.
            with contextlib.suppress(*UNENCODABLE):
                if is_exact(result := validate(b"[%b]" % content, extra="ignore")[0]):
                    return result
            raise
        with contextlib.suppress(*UNENCODABLE, msgspec.ValidationError):
            # A pydantic dataclass keeps its own `config`, and so takes base64 for the bytes themselves.
            if may_misread_bytes and not is_exact(result):
                other = msgspec.json.decode(content, type=shape, dec_hook=_read_part)
                return other if is_exact(other) else result
        return result

    return read


def _read_part(shape: Any, form: Any) -> Any:
    """What msgspec does not know inside a Struct, such as a model or a path."""
    try:
        _adapter(shape)
        return _reader(shape)(encode(form))
    except pydantic.ValidationError as error:
        raise ValueError(_first_problem(error, skip=1)) from None
    except pydantic.PydanticSchemaGenerationError:
        return form  # msgspec then says which type it expected.
