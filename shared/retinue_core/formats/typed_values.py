"""Users' values as JSON and back, led by annotations. It imports pydantic, which is slow.

JSON has fewer types than Python, so no one way of writing a value is right for every annotation. An argument is
written, read back as the tool will read it, and compared. If no way gives what was sent, it is refused.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic
from cachetools import LRUCache, cached

from retinue_core.errors.mistakes import dotted
from retinue_core.formats.adapters import CACHED_TYPES, UNFIT, adapter_of, annotation_key, converted
from retinue_core.formats.comparison import BINARY, change_in, loss_in
from retinue_core.formats.values import UNENCODABLE, encode, from_json, to_json, with_sets_sorted
from retinue_proto.base import RetinueError

UNKNOWN = object()  # The annotation of a parameter of a tool whose code this process lacks.
_FIX = "Pass it in a form that JSON keeps, such as text, or change the parameter's annotation."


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
    return _read(adapter_of(annotation), form)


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
    adapter = adapter_of(annotation)

    def checked(form: Any) -> Any:
        change = change_in(value, _read(adapter, form), [annotation])
        # What the annotation itself makes of the value, such as a model of a dict, is no change.
        if change and (
            (wanted := converted(value, annotation)) is UNFIT or change_in(wanted, _read(adapter, form), [annotation])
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

    form = msgspec.to_builtins(value, enc_hook=by_alias, builtin_types=BINARY, str_keys=True)
    if loss_in(form):
        raise ValueError("JSON has no bytes")
    return _json_form(form)


@cached(LRUCache(CACHED_TYPES), key=annotation_key)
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
        adapter_of(shape)
        return _reader(shape)(encode(form))
    except pydantic.ValidationError as error:
        raise ValueError(_first_problem(error, skip=1)) from None
    except pydantic.PydanticSchemaGenerationError:
        return form  # msgspec then says which type it expected.
