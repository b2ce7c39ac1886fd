"""What a Python agent gives a child: the JSON that is sent, and the digest by which a replay knows the call again."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from retinue_core.formats.values import UNENCODABLE, encode, encode_sorted, from_json, to_json, with_sets_sorted
from retinue_core.project.registry import ToolCode
from retinue_proto.base import RetinueError
from retinue_proto.file_values import Unstored, unstored_in


class Given(NamedTuple):
    """What a call was given. It is a copy, since the agent may change its objects before the next commit."""

    form: Any
    digest: str  # The same in every process, whatever its hash seed and whichever tools it has.
    former_digest: str | None  # As format 1 made it, from the bytes as they came.
    # It is raised only when the child is built, so that a call which format 1 let through still replays.
    refusal: RetinueError | None = None
    files: Sequence[Unstored] = ()  # Held until the child is built, which stores them.


def given_value(value: object, name: str) -> Given:
    return _given(value, lambda _: with_sets_sorted(value, from_json(to_json(value, f"What was given to {name}"))))


def given_arguments(
    kwargs: Mapping[str, Any], code: ToolCode | None, args: tuple[Any, ...] = (), is_recorded: bool = False
) -> Given:
    """A call that `is_recorded` needs only its digests, so it is spared the slow check of its values."""
    named = code.signature.by_name(args, dict(kwargs)) if code and args else kwargs

    def write(plain: Mapping[str, Any]) -> dict[str, Any]:
        from retinue_core.formats.typed_values import UNKNOWN, encode_argument

        annotations = code.annotations if code else {}
        otherwise = Any if code and code.runtime == "python" else UNKNOWN
        return {
            key: plain[key]
            if key in plain and _is_plain(value, plain[key])
            else encode_argument(key, value, annotations.get(key, otherwise))
            for key, value in named.items()
        }

    given = _given(named, write, is_recorded)
    if code and args and named.keys() - code.annotations.keys():
        # Beside positional arguments, format 1 put those for `**extra` in a dict of their own.
        with contextlib.suppress(*UNENCODABLE):
            former = inspect.signature(code.function).bind_partial(*args, **kwargs).arguments
            return given._replace(former_digest=_digest(encode(former)))
    return given


def _given(value: object, write: Callable[[Any], Any], is_recorded: bool = False) -> Given:
    """`write` gets the JSON form that needs no annotations, so as to keep the parts that are plain JSON already."""
    try:
        content = encode(value)
    except UNENCODABLE:
        form = write({})  # An annotation may know a way. If not, there is nothing to sign, so this raises at once.
        return Given(form, _digest(content := encode_sorted(form)), None, files=unstored_in(content))
    form = from_json(content)
    if _is_plain(value, form):
        return Given(form, _digest(encode_sorted(form)), _digest(content), files=unstored_in(content))
    digests = _digest(encode_sorted(with_sets_sorted(value, form))), _digest(content)
    try:
        return Given(None if is_recorded else write(form), *digests, files=unstored_in(content))
    except RetinueError as refusal:
        return Given(None, *digests, refusal)
    except Exception as error:  # A user's validator may raise anything.
        message = f"Checking the arguments raised {type(error).__name__}: {error}"
        return Given(None, *digests, RetinueError("invalid", message))


def _is_plain(value: object, form: Any) -> bool:
    try:
        return bool(form == value)
    except Exception:  # An `==` of the user's may expect its own type.
        return False


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=6).hexdigest()
