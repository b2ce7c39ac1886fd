"""Fill `{{name}}` and `{{steps.<id>}}` placeholders. What is filled in is data, and is never scanned again."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from retinue_core.errors.mistakes import KeyPath
from retinue_core.errors.suggestions import quoted
from retinue_proto import limits
from retinue_proto.base import RetinueError

# With a quote or a brace inside, it is JSON or code that happens to have two braces in a row.
PLACEHOLDER = re.compile(r"""\{\{([^{}"'\n]+)\}\}""")
_OPENERS = re.compile(r"[{｛<\[$%]")
_ABSENT = object()
# In place of the result of a node that a router skipped. It fills as an absent input does.
SKIPPED: Any = object()

Show = Callable[[list[str], Any], str]


def fill(template: Any, input: Any, steps: Mapping[str, Any]) -> Any:
    """Fill the strings in `template`, at any depth. One that is a lone placeholder becomes the value itself."""
    return _Filling(input, steps).value(template)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def fill_text(template: str, input: Any, steps: Mapping[str, Any], show: Show | None = None) -> str:
    """Fill `template`, writing any value but a string as JSON, and an absent input as nothing.

    `show` writes a value in another way. It is also given the names between the placeholder's dots.
    """
    return _Filling(input, steps).text(template, show)


class _Filling:
    """Raises `oversized` before it makes far more than it read, as a thousand placeholders for one value would."""

    def __init__(self, input: Any, steps: Mapping[str, Any]) -> None:
        self._input = input
        self._steps = steps
        self._room = limits.FILLED_BYTES
        self._unmeasured: list[Any] = []  # The input and the results that were read, until their sizes matter.
        self._read: set[str | None] = set()

    def value(self, template: Any) -> Any:
        if isinstance(template, dict):
            return {key: self.value(value) for key, value in template.items()}
        if isinstance(template, list | tuple):
            return [self.value(item) for item in template]
        if not isinstance(template, str):
            return template
        if not (lone := PLACEHOLDER.fullmatch(template)):
            return self.text(template)
        if (value := self._look_up(lone)) is _ABSENT:
            return None
        self._spend(as_text(value))
        return value

    def text(self, template: str, show: Show | None = None) -> str:
        shown: dict[str, str] = {}

        def filled(placeholder: re.Match[str]) -> str:
            if placeholder[0] in shown:
                return self._spend(shown[placeholder[0]])
            if (value := self._look_up(placeholder)) is _ABSENT:
                return ""
            text = self._spend(as_text(value))
            return shown.setdefault(placeholder[0], show(_names(placeholder), value) if show else text)

        return PLACEHOLDER.sub(filled, template)

    def _look_up(self, placeholder: re.Match[str]) -> Any:
        value, step = _look_up(placeholder, self._input, self._steps), step_of(_names(placeholder))
        if value is not _ABSENT and step not in self._read:
            self._read.add(step)
            self._unmeasured.append(self._input if step is None else self._steps[step])
        return value

    def _spend(self, text: str) -> str:
        self._room -= len(text)
        while self._room < 0 and self._unmeasured:
            self._room += 2 * len(as_text(self._unmeasured.pop()))
        if self._room < 0:
            raise RetinueError(
                "oversized",
                f"The placeholders repeat more than {limits.FILLED_BYTES // limits.MIB} MiB of their values. "
                "Name a large value once.",
            )
        return text


def placeholders(template: Any) -> list[tuple[KeyPath, list[str]]]:
    """Where in `template` each placeholder stands, and the names between its dots."""
    return [(path, _names(found)) for path, text in texts(template) for found in PLACEHOLDER.finditer(text)]


def texts(template: Any, path: KeyPath = ()) -> list[tuple[KeyPath, str]]:
    """The strings in `template` that may hold a placeholder, or something meant as one, with where they stand."""
    if isinstance(template, str):
        return [(path, template)] if _OPENERS.search(template) else []
    found = []
    if isinstance(template, dict | list | tuple):
        for key, value in template.items() if isinstance(template, dict) else enumerate(template):
            found += texts(value, (*path, key))
    return found


def step_of(names: list[str]) -> str | None:
    """The step whose result a placeholder reads, or None if it reads the input."""
    return names[1] if names[0] == "steps" and len(names) > 1 else None


def _names(placeholder: re.Match[str]) -> list[str]:
    return placeholder[1].strip().split(".")


def _look_up(placeholder: re.Match[str], input: Any, steps: Mapping[str, Any]) -> Any:
    names = _names(placeholder)
    step = step_of(names)
    if step is None:
        for name in names:
            input = _field(input, name)
        return input
    if step not in steps:
        raise RetinueError("invalid", f"Cannot fill {quoted(placeholder[0])}: the step {quoted(step)} has no result.")
    value = steps[step]
    if value is SKIPPED:
        return _ABSENT
    for name in names[2:]:
        value = _field(value, name)
        if value is _ABSENT:
            raise RetinueError(
                "invalid",
                f"Cannot fill {quoted(placeholder[0])}: the result of the step {quoted(step)} has no {quoted(name)}. "
                "Correct the placeholder, or have the step return that field.",
            )
    return value


def _field(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name, _ABSENT)
    if isinstance(value, list | tuple) and re.fullmatch("[0-9]{1,9}", name) and int(name) < len(value):
        return value[int(name)]
    return _ABSENT
