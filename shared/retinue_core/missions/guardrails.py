"""The built-in guardrails, and what becomes of a value that violates any guardrail.

A guardrail is a function of one JSON value. No reason given here quotes the value, since reasons reach logs.
"""

import bisect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import UNSET

from retinue_core.errors.messages import safe_message
from retinue_core.formats.values import from_json, to_json
from retinue_core.missions.sensitive import PERSONAL, SECRET_KEY, SECRETS, SHORTEST, Shape
from retinue_core.missions.templates import as_text
from retinue_core.missions.violation import Violation
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.missions import BUILT_IN_GUARDRAILS as BUILT_IN_GUARDRAILS
from retinue_proto.missions import OnViolation

_LENGTH = re.compile("length(?::([1-9][0-9]{0,8}))?")
_HIDDEN = re.compile(r"\[[A-Z_]+\]")


@dataclass(frozen=True)
class GuardrailResult:
    value: Any  # To go on with.
    warning: str | None = None  # Set if there was a violation.


def built_in_guardrail(name: str) -> Callable[[Any], Violation | None] | None:
    """None if `name` is not built in, and so is that of an `@app.guardrail`."""
    if length := _LENGTH.fullmatch(name):
        return partial(_check_length, int(length[1] or limits.GUARDED_CHARACTERS))
    return {
        "pii": lambda value: _Redaction(PERSONAL).violation(value, "personal data"),
        "secrets": lambda value: _Redaction(SECRETS, SECRET_KEY).violation(value, "secrets"),
    }.get(name)


def enforce(name: str, returned: object, value: Any, on_violation: OnViolation) -> GuardrailResult:
    """Act on what the guardrail `name` returned for `value`. Raises RetinueError, with `blocked` for a violation."""
    if returned is None or returned is True:
        return GuardrailResult(value)
    if returned is False or isinstance(returned, str):
        returned = Violation(returned or "It gave no reason.")
    if not isinstance(returned, Violation):
        raise RetinueError(
            "invalid",
            f"The guardrail {name!r} returned a {type(returned).__name__}. "
            "Return None to pass, or a reason or a retinue.Violation to object.",
        )
    reason = safe_message(str(returned.reason))
    if on_violation == "warn":
        return GuardrailResult(value, f"The guardrail {name!r} objects: {reason}")
    if on_violation == "block":
        raise RetinueError("blocked", f"The guardrail {name!r} blocked a value: {reason}")
    if returned.sanitized is UNSET:
        raise RetinueError("blocked", f"The guardrail {name!r} blocked a value that it cannot sanitize: {reason}")
    sanitized = from_json(to_json(returned.sanitized, f"What the guardrail {name!r} returned"))
    return GuardrailResult(sanitized, f"The guardrail {name!r} sanitized a value: {reason}")


class _Redaction:
    def __init__(self, shapes: Sequence[Shape], hidden_keys: re.Pattern[str] | None = None) -> None:
        self._shapes = shapes
        self._hidden_keys = hidden_keys
        self._found: set[str] = set()

    def violation(self, value: Any, what: str) -> Violation | None:
        try:
            sanitized = self._value(value)
        except RecursionError:
            return Violation("It is nested too deeply to check.")
        return Violation(f"It holds {what} ({', '.join(sorted(self._found))}).", sanitized) if self._found else None

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        if isinstance(value, str | int):  # A card's number may come as a number.
            text = str(value)
            return value if (redacted := self._text(text)) == text else redacted
        return value

    def _mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        redacted: dict[str, Any] = {}
        for position, (key, value) in enumerate(mapping.items(), 1):
            is_named_secret = self._hidden_keys and self._hidden_keys.search(key) and type(value) in (str, int)
            if is_named_secret and value != "" and not _HIDDEN.fullmatch(str(value)):
                value = self._hide("SECRET")
            name = self._text(key)
            # Two keys may redact to the same text, and neither entry may be lost.
            while name != key and (name in redacted or name in mapping):
                name = f"{name} {position}"
            redacted[name] = self._value(value)
        return redacted

    def _text(self, text: str) -> str:
        for shape in self._shapes if len(text) >= SHORTEST else ():
            text = self._without(shape, text)
        return text

    def _without(self, shape: Shape, text: str) -> str:
        """Finds that overlap go under one label, since there is no telling which of them is the real one."""
        parts: list[str] = []
        done = 0
        for start, end in shape.spans(text):
            if not _HIDDEN.fullmatch(text, start, end):
                parts += (text[done:start], self._hide(shape.label)) if start >= done else ()
                done = max(done, end)
        return "".join(parts) + text[done:]

    def _hide(self, label: str) -> str:
        self._found.add(label)
        return f"[{label}]"


def _check_length(most: int, value: Any) -> Violation | None:
    """Text counts as it is, and any other value as its JSON. Sanitizing cuts the longest texts and keeps the shape."""
    length = len(as_text(value))
    if length <= most:
        return None
    reason = f"It is {length:,} characters long, and the limit is {most:,}."
    try:
        longest = bisect.bisect(range(1, most + 1), most, key=lambda kept: len(as_text(_cut(value, kept))))
    except RecursionError:
        longest = 0
    return Violation(reason, _cut(value, longest) if longest else UNSET)


def _cut(value: Any, kept: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, kept) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cut(item, kept) for item in value]
    return f"{value[: kept - 1]}…" if isinstance(value, str) and len(value) > kept else value
