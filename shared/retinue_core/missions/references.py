"""Check that each placeholder names something that will exist when it is filled."""

from collections.abc import Collection
from typing import Any

from retinue_core.definitions.mistakes import Findings, Place, quoted, suggestion
from retinue_core.definitions.schemas import applied_in_place
from retinue_core.missions.templates import placeholders, step_of
from retinue_proto import limits


class References:
    """What the placeholders of one mission may name. With `input_schema` None, names of inputs are not checked."""

    def __init__(self, input_schema: dict[str, Any] | None, steps: Collection[str], findings: Findings) -> None:
        self._schema = input_schema
        self._steps = steps
        self._findings = findings
        self._input_problems: dict[tuple[str, ...], str | None] = {}

    def check(self, template: object, place: Place, earlier: Collection[str]) -> None:
        for path, names in placeholders(template):
            if len(self._findings.mistakes) >= limits.MISSION_MISTAKES:
                return
            step = step_of(names)
            if step is not None:
                problem = self._step_problem(step, earlier)
            elif (key := tuple(names)) in self._input_problems:
                problem = self._input_problems[key]
            else:
                problem = self._input_problems[key] = self._input_problem(names)
            if problem:
                self._findings.refuse(place.at(*path), problem)

    def _step_problem(self, step: str, earlier: Collection[str]) -> str | None:
        if step in earlier:
            return None
        if step in self._steps:
            return f"The step {quoted(step)} has not run by then. Use a step that comes earlier, by phase and position."
        return f"There is no step {quoted(step)}. {suggestion(step, earlier, 'Only an earlier step can be used.')}"

    def _input_problem(self, names: list[str]) -> str | None:
        if self._schema is None:
            return None
        schemas: list[object] = [self._schema]
        for depth, name in enumerate(names):
            parts = self._parts(schemas)
            listed = [part["properties"] for part in parts if isinstance(part.get("properties"), dict)]
            schemas = [properties[name] for properties in listed if name in properties]
            if schemas:
                continue
            # Below the top, a schema that lists no fields or admits more says nothing about this one.
            if depth and (not listed or any(p.get("additionalProperties") or "patternProperties" in p for p in parts)):
                return None
            fix = suggestion(name, {key for keys in listed for key in keys}, "To add it, list it under `properties`.")
            return f"The inputSchema has no {quoted('.'.join(names[: depth + 1]))}. {fix}"
        return None

    def _parts(self, schemas: list[object]) -> list[dict[str, Any]]:
        """`schemas`, and all that they bring in to describe the same value."""
        found: dict[int, dict[str, Any]] = {}
        pending = list(schemas)
        while pending:
            part = pending.pop()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                pending += applied_in_place(self._schema or {}, part)
        return list(found.values())
