"""Check that each placeholder names something that will exist when it is filled."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.missions.near_misses import near_misses
from retinue_core.missions.templates import placeholders, step_of, texts
from retinue_core.schemas.walks import field_names, parts_in_place
from retinue_proto import limits


class References:
    """What the placeholders of one mission may name. With `input_schema` None, names of inputs are not checked."""

    def __init__(self, input_schema: dict[str, Any] | None, findings: Findings) -> None:
        self._schema = input_schema
        self._findings = findings
        self._inputs = field_names(input_schema or {})
        self._input_problem = cache(self._find_input_problem)

    def check(self, template: object, place: Place, unavailable: Callable[[str], str | None]) -> None:
        """`unavailable` says why the result of a step cannot be used at `place`, or gives None if it can."""
        for path, names in placeholders(template):
            if len(self._findings.mistakes) >= limits.MISSION_MISTAKES:
                return
            step = step_of(names)
            if problem := self._input_problem(*names) if step is None else unavailable(step):
                self._findings.refuse(place.at(*path), problem)

    def warn_of_near_misses(self, template: object, place: Place, steps: Collection[str]) -> None:
        """It warns only where an input or one of `steps` is named, since braces and dollars have other uses too."""
        for path, text in texts(template):
            for spelling, names in dict(near_misses(text)).items():
                if len(self._findings.warnings) >= limits.MISSION_MISTAKES:
                    return
                if meant := f"{{{{{'.'.join(names)}}}}}" if step_of(names) in steps else self._input_meant(names):
                    message = f"{quoted(spelling)} is not a placeholder. To fill in its value, write {meant}."
                    self._findings.warn(place.at(*path), message)

    def _input_meant(self, names: list[str]) -> str | None:
        """Other tools put `input.` before a field's name."""
        for each in (names, names[1:] if names[0] in ("input", "inputs") else []):
            if each and each[0] in self._inputs and not self._input_problem(*each):
                return f"{{{{{'.'.join(each)}}}}}"
        return None

    def _find_input_problem(self, *names: str) -> str | None:
        if self._schema is None:
            return None
        schemas: list[object] = [self._schema]
        for depth, name in enumerate(names):
            parts = parts_in_place(self._schema, schemas)
            listed = [part["properties"] for part in parts if isinstance(part.get("properties"), dict)]
            schemas = [properties[name] for properties in listed if name in properties]
            if schemas:
                continue
            # Below the top, a schema that lists no fields or admits more says nothing about this one.
            if depth and (not listed or any(p.get("additionalProperties") or "patternProperties" in p for p in parts)):
                return None
            has_prefix = not depth and len(names) > 1 and name in ("input", "inputs")
            if has_prefix and (meant := self._input_meant([*names[1:]])):
                return f"A field of the input is named by itself. Write {meant}."
            fix = suggestion(name, {key for keys in listed for key in keys}, "To add it, list it under `properties`.")
            return f"The inputSchema has no {quoted('.'.join(names[: depth + 1]))}. {fix}"
        return None
