"""Fill `{{name}}` and `{{steps.<id>}}` placeholders. What is filled in is data, and is never scanned again."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from retinue_core.errors.mistakes import KeyPath
from retinue_core.errors.suggestions import quoted
from retinue_proto.base import RetinueError

# With a quote or a brace inside, it is JSON or code that happens to have two braces in a row.
PLACEHOLDER = re.compile(r"""\{\{([^{}"'\n]+)\}\}""")
_ABSENT = object()
# In place of the result of a node that a router skipped. It fills as an absent input does.
SKIPPED: Any = object()


def fill(template: Any, input: Any, steps: Mapping[str, Any]) -> Any:
    """Fill the strings in `template`, at any depth. One that is a lone placeholder becomes the value itself."""
    if isinstance(template, dict):
        return {key: fill(value, input, steps) for key, value in template.items()}
    if isinstance(template, list | tuple):
        return [fill(item, input, steps) for item in template]
    if not isinstance(template, str):
        return template
    if lone := PLACEHOLDER.fullmatch(template):
        value = _look_up(lone, input, steps)
        return None if value is _ABSENT else value
    return fill_text(template, input, steps)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def fill_text(
    template: str, input: Any, steps: Mapping[str, Any], show: Callable[[list[str], Any], str] | None = None
) -> str:
    """Fill `template`, writing any value but a string as JSON, and an absent input as nothing.

    `show` writes a value in another way. It is also given the names between the placeholder's dots.
    """

    def filled(placeholder: re.Match[str]) -> str:
        value = _look_up(placeholder, input, steps)
        if value is _ABSENT:
            return ""
        return show(_names(placeholder), value) if show else as_text(value)

    return PLACEHOLDER.sub(filled, template)


def placeholders(template: Any, path: KeyPath = ()) -> list[tuple[KeyPath, list[str]]]:
    """Where in `template` each placeholder stands, and the names between its dots."""
    if isinstance(template, str):
        return [(path, _names(placeholder)) for placeholder in PLACEHOLDER.finditer(template)]
    found = []
    if isinstance(template, dict | list | tuple):
        for key, value in template.items() if isinstance(template, dict) else enumerate(template):
            if not isinstance(value, str) or "{{" in value:
                found += placeholders(value, (*path, key))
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
