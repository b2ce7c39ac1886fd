"""Write a mission in Python."""

import copy
import sys
from collections.abc import Mapping
from typing import Any, Self

from retinue_core.errors.mistakes import InvalidDefinitions, KeyPath, Place


class CompiledMission(dict[str, Any]):
    """A mission's config that has compiled. Pass it to `Client.start_mission` or `App.mission`, or save it as JSON."""

    def __init__(self, config: dict[str, Any], graph: dict[str, Any], place: Place) -> None:
        super().__init__(config)
        self.graph = graph  # What `retinue compile --json` prints for it.
        self._place = place
        self.name: str = graph["name"]  # The mission's name.
        self.order: list[str] = graph["order"]  # The ids of the nodes, each after those that it depends on.
        self.nodes: dict[str, dict[str, Any]] = graph["nodes"]  # The nodes, by id.
        self.warnings: list[str] = graph["warnings"]  # Likely mistakes that did not stop it from compiling.

    def __missing__(self, key: str) -> Any:
        """So that `compiled["order"]` reads as it does from `Client.compile_mission`."""
        return self.graph[key]


class MissionBuilder:
    """Builds a mission's config. `retinue.mission` makes one.

    Each method but `compile` sets a part of the config and returns the builder. Keys may be camelCase or snake_case.
    """

    def __init__(self, name: str, file: str, line: int) -> None:
        self._config: dict[str, Any] = {"name": name}
        self._lines: dict[KeyPath, int] = {(): line}
        self._place = Place(file, self._lines)

    def input(self, schema: type | Mapping[str, Any]) -> Self:
        """Set what the input must fit: a pydantic model, a dataclass, a JSON Schema, or the fields by name."""
        return self._set_schema("input", _json_schema(schema, self._mark("inputSchema")))

    def goal(self, template: str) -> Self:
        """Set what the mission is for. In the template, `{{name}}` stands for a field of the input."""
        self._mark("goalTemplate")
        self._config["goalTemplate"] = template
        return self

    def returns(self, schema: type | Mapping[str, Any]) -> Self:
        """Set what the result must fit: a pydantic model, a dataclass, a JSON Schema, or the fields by name."""
        return self._set_schema("returns", _json_schema(schema, self._mark("returnsSchema")))

    def planner(self, config: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        """Set `strategy`, `max_steps`, `max_iterations_per_node`, `parallel_tools`, and a `style` or a `plan`."""
        self._mark("plannerConfig")
        self._config["plannerConfig"] = {**self._config.get("plannerConfig", {}), **(config or {}), **fields}
        return self

    def policy(self, config: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        """Set `guardrails`, `memory`, `discovery` or `personality` for every node that has none of its own."""
        self._mark("policyConfig")
        self._config["policyConfig"] = {**self._config.get("policyConfig", {}), **(config or {}), **fields}
        return self

    def anchor(
        self, id: str, node: Mapping[str, Any], constraints: Mapping[str, Any] | None = None, **fields: Any
    ) -> Self:
        """Add your own node to whatever is planned. The constraints are `required`, `phase`, `after` and `before`."""
        anchors = self._config.setdefault("anchors", [])
        self._mark("anchors", len(anchors))
        anchors.append({"id": id, "node": node, "constraints": {**(constraints or {}), **fields}})
        return self

    def compile(self) -> CompiledMission:
        """Check the mission and build its graph. Raises `RetinueError` with `invalid`, which lists every mistake.

        The names of the project's tools and agents are checked later, when the mission is deployed or started.
        """
        from retinue_core.missions.compiler import compile_mission  # It imports pydantic, which is slow.
        from retinue_core.missions.describe import describe_mission

        graph = describe_mission(compile_mission(self._config, place=self._place))
        return CompiledMission(*copy.deepcopy((self._config, graph, self._place)))

    def _set_schema(self, short_key: str, schema: dict[str, Any]) -> Self:
        from retinue_core.missions.short_schemas import lists_fields

        long_key = f"{short_key}Schema"
        # `compile` reports a key that is not text.
        is_short = all(isinstance(key, str) for key in schema) and lists_fields(schema)
        self._config.pop(long_key if is_short else short_key, None)
        self._config[short_key if is_short else long_key] = schema
        if line := self._lines.get((long_key,)):
            self._lines[short_key,] = line
        return self

    def _mark(self, *path: str | int) -> Place:
        """Note the line that sets a field, so that a mistake in it can name that line."""
        caller = sys._getframe(2)
        if caller.f_code.co_filename == self._place.file:
            self._lines[path] = caller.f_lineno
        return self._place.at(*path)


def mission(name: str) -> MissionBuilder:
    """Begin to build a mission, as in `retinue.mission("survey").goal("Survey {{topic}}").compile()`."""
    caller = sys._getframe(1)
    return MissionBuilder(name, caller.f_code.co_filename, caller.f_lineno)


def _json_schema(schema: type | Mapping[str, Any], place: Place) -> dict[str, Any]:
    if isinstance(schema, Mapping):
        return dict(schema)
    import pydantic

    try:
        return pydantic.TypeAdapter(schema).json_schema()
    except (pydantic.PydanticUserError, TypeError, SyntaxError):
        message = "This has no JSON Schema. Pass one, or a pydantic model whose fields JSON can carry."
        raise InvalidDefinitions([place.mistake(message)]) from None
