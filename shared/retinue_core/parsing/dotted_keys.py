"""An agent's fields may be nested or dotted."""

from collections.abc import Mapping
from typing import Any

from retinue_core.errors.mistakes import Findings, KeyPath, Place
from retinue_proto import limits


def nest_dotted_keys(data: dict[str, Any], place: Place, findings: Findings) -> tuple[dict[str, Any], Place]:
    """Read `a.b: 1` as `a: {b: 1}`. A schema is left alone, since its property names may have dots."""
    nested: dict[str, Any] = {}

    def put(target: dict[str, Any], written: KeyPath, key: str, value: object) -> None:
        first, dot, rest = key.partition(".")
        opens = bool(dot) or (isinstance(value, Mapping) and first != "output_schema")
        if len(_split(written)) > limits.DEFINITION_DEPTH:
            findings.refuse(place.at(*written[:1]), "This is nested too deeply. Flatten it.")
        elif dot and first == "output_schema":
            findings.refuse(place.at(*written), "A schema cannot be dotted. Write it whole, under `output_schema`.")
        elif target.get(first) is not None and not (opens and isinstance(target[first], dict)):
            findings.refuse(place.at(*written), "This field is already set, nested or dotted. Remove one.")
        elif not opens:
            target[first] = value
        else:
            section = target[first] = target.get(first) or {}
            if dot:
                put(section, written, rest, value)
            elif isinstance(value, Mapping):
                for inner, inner_value in value.items():
                    put(section, (*written, str(inner)), str(inner), inner_value)

    for key, value in data.items():
        put(nested, (key,), key, value)
    lines: dict[KeyPath, int] = {}
    for written, line in place.lines.items():
        path = _split(written)[: limits.DEFINITION_DEPTH]
        for length in range(len(path) + 1):
            lines.setdefault(path[:length], line)
    spellings = {_split(written): text for written, text in place.spellings.items()}
    return nested, Place(place.file, lines, spellings)


def _split(path: KeyPath) -> KeyPath:
    return tuple(
        part for key in path for part in (key.split(".", limits.DEFINITION_DEPTH) if isinstance(key, str) else [key])
    )
