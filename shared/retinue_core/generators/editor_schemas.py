"""JSON Schemas of the files that people write, from the pydantic models that read those files.

A schema accepts all that the loader accepts. It cannot check what takes two fields or the rest of the project, so
`retinue lint` finds more. The draft is 7, which editors support best.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from retinue_core.formats.durations import DURATION_PATTERN, format_duration
from retinue_core.missions.anchors import NODE_TYPES, AnchorFields
from retinue_core.missions.config import MissionConfig
from retinue_core.missions.sections import spellings
from retinue_core.missions.steps import ACTIONS
from retinue_core.parsing.hints import JsonSchema
from retinue_core.parsing.sections import Section
from retinue_core.project.agents import AgentFileFields
from retinue_core.project.entries import McpServerFields, NotifyFields, RuleFields, SourceFields
from retinue_core.project.models import ModelFields
from retinue_core.project.outline import Outline
from retinue_core.project.schedules import ScheduleFields

DRAFT = "http://json-schema.org/draft-07/schema#"
DEFINITIONS = "#/definitions/"


def agent_schema() -> JsonSchema:
    definitions = _definitions(AgentFileFields)
    root = definitions.pop(_name(AgentFileFields))
    for section in (root, *(definitions[name] for name in _sections_below(root, definitions))):
        # A required field may come under a dotted key, and `name` comes from the file's stem.
        section.pop("required", None)
        section["properties"] |= _dotted(section, definitions)
    root["properties"]["name"] = _or_null(root["properties"]["name"])
    return _document("Retinue agent", "An agent's definition: a file under agents/.", root, definitions)


def project_schema() -> JsonSchema:
    by_name: dict[str, type[Section]] = {
        "models": ModelFields,
        "mcp_servers": McpServerFields,
        "schedules": ScheduleFields,
    }
    listed: dict[str, type[Section]] = {"sources": SourceFields, "rules": RuleFields, "notify": NotifyFields}
    definitions = _definitions(Outline, *by_name.values(), *listed.values())
    root = definitions.pop(_name(Outline))
    for keyword, sections in (("additionalProperties", by_name), ("items", listed)):
        for key, entry in sections.items():
            root["properties"][key][keyword] = _reference(entry)
    root["type"] = ["object", "null"]
    return _document("Retinue project", "A project's retinue.yaml.", root, definitions)


def mission_schema() -> JsonSchema:
    definitions = _definitions(MissionConfig, AnchorFields, *ACTIONS.values(), *NODE_TYPES.values())
    for kind, shape in NODE_TYPES.items():
        definitions[_name(shape)]["properties"]["type"] = {"enum": [kind, None], "doNotSuggest": True}
    definitions["GraphNode"]["allOf"] = [
        _when("type", kind, _with_executor_config(shape)) for kind, shape in NODE_TYPES.items()
    ]
    step = definitions[_name(ACTIONS["reasoning"])]["properties"]
    definitions["Plan"]["properties"]["steps"]["items"] = {
        "type": "object",
        "properties": {
            "id": step["id"],
            "action": {"description": step["action"]["description"], "enum": [*ACTIONS]},
            "phase": step["phase"],
        },
        "required": ["id", "action", "phase"],
        "allOf": [_when("action", action, _reference(shape)) for action, shape in ACTIONS.items()],
    }
    planner = definitions["PlannerConfig"]
    planner["if"] = {"properties": {"plan": {"type": "null"}}}
    planner["then"] = {"properties": {"style": {"enum": [*planner["properties"]["style"]["examples"], None]}}}
    root = definitions.pop(_name(MissionConfig))
    root["properties"]["anchors"]["items"] = _reference(AnchorFields)
    goals = spellings("goal_template")  # One with no value may stand beside the one that is set.
    root["allOf"] = [{"anyOf": [{"required": [key], "properties": {key: {"not": {"type": "null"}}}} for key in goals]}]
    root["properties"] |= {key: _or_null(root["properties"][key]) for key in goals}
    for key in ("input", "returns"):
        root["properties"][key]["description"] += " Or the fields by name: `topic: {type: string, required: true}`."
    del root["required"]  # That is `name`, which comes from the file's stem.
    root["properties"]["name"] = _or_null(root["properties"]["name"])
    return _document("Retinue mission", "A MissionConfig: a file under missions/.", root, definitions)


class _AsWritten(GenerateJsonSchema):
    """Describes values as the loader takes them from a file, which is more leniently than pydantic's types say."""

    def str_schema(self, schema: Any) -> JsonSchema:
        # A field of text keeps the spelling of what YAML would read as something else, as in `version: 1.10`.
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchema:
        return super().int_schema(schema) | _or_quoted("integer", r"[0-9_]+(\.0+)?", "Write a whole number here.")

    def float_schema(self, schema: Any) -> JsonSchema:
        return super().float_schema(schema) | _or_quoted("number", "[0-9_.]+([eE][+-]?[0-9]+)?", "Write a number here.")

    def nullable_schema(self, schema: Any) -> JsonSchema:
        return self.generate_inner(schema["schema"])  # `model_schema` adds null to every optional field.

    def default_schema(self, schema: Any) -> JsonSchema:
        field, default = self.generate_inner(schema["schema"]), schema.get("default")
        if not isinstance(default, str | int | float) or default == "":
            return field
        is_duration = field.get("pattern") == DURATION_PATTERN
        return field | {"default": format_duration(float(default)) if is_duration else default}

    def sort(self, value: JsonSchema, parent_key: str | None = None) -> JsonSchema:
        return value  # Fields stay in the order of their class.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).lstrip("_").removesuffix("Fields")

    def model_schema(self, schema: Any) -> JsonSchema:
        shape, generated = schema["cls"], super().model_schema(schema)
        properties: JsonSchema = {}
        required, either = [], []
        for name, field in shape.model_fields.items():
            key = field.alias or name
            value = _renamed_bounds(generated["properties"][key])
            value = value if field.is_required() else _or_null(value)
            properties[key] = {"description": _description(shape, name), **_apart_from_reference(value)}
            others = [
                each for each in (name, *(k for k, of in shape.short_keys().items() if of == name)) if each != key
            ]
            for other in others:
                properties[other] = properties[key] | ({"doNotSuggest": True} if "_" in other else {})
            if field.is_required() and others:
                either.append({"anyOf": [{"required": [each]} for each in (key, *others)]})
            elif field.is_required():
                required.append(key)
        demands = {"required": required, "allOf": either}
        section = {"type": "object", "properties": properties, "additionalProperties": False}
        return section | {keyword: value for keyword, value in demands.items() if value}


def _or_quoted(type: str, digits: str, otherwise: str) -> JsonSchema:
    return {"type": [type, "string"], "pattern": rf"^\s*\+?{digits}\s*$", "patternErrorMessage": otherwise}


def _definitions(*shapes: type[Section]) -> dict[str, JsonSchema]:
    inputs: list[Any] = [(shape, "validation", TypeAdapter(shape).core_schema) for shape in shapes]
    _, definitions = _AsWritten(ref_template=DEFINITIONS + "{model}").generate_definitions(inputs)
    return {str(name): schema for name, schema in definitions.items()}


def _document(title: str, description: str, root: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    root["properties"]["$schema"] = {"description": "The schema that an editor checks this file by.", "type": "string"}
    return {"$schema": DRAFT, "title": title, "description": description, **root, "definitions": definitions}


def _name(shape: type) -> str:
    return _AsWritten().normalize_name(shape.__name__)


def _reference(shape: type) -> JsonSchema:
    return {"$ref": DEFINITIONS + _name(shape)}


def _when(key: str, value: str, then: JsonSchema) -> JsonSchema:
    return {"if": {"properties": {key: {"const": value}}, "required": [key]}, "then": then}


def _with_executor_config(shape: type[Section]) -> JsonSchema:
    keys = ("executorConfig", "executor_config")
    if not any(field.is_required() for field in shape.model_fields.values()):
        return {"properties": dict.fromkeys(keys, _or_null(_reference(shape)))}
    return {"properties": dict.fromkeys(keys, _reference(shape)), "anyOf": [{"required": [key]} for key in keys]}


def _or_null(value: JsonSchema) -> JsonSchema:
    if "enum" in value:
        return {key: item for key, item in value.items() if key != "type"} | {"enum": [*value["enum"], None]}
    if "type" in value:
        types = value["type"] if isinstance(value["type"], list) else [value["type"]]
        return value | {"type": [*types, "null"]}
    if "anyOf" in value:
        return value | {"anyOf": [*value["anyOf"], {"type": "null"}]}
    return {"anyOf": [value, {"type": "null"}]} if "$ref" in value else value


def _apart_from_reference(value: JsonSchema) -> JsonSchema:
    """Draft 7 ignores whatever stands beside a `$ref`."""
    return {"allOf": [value]} if "$ref" in value else value


def _renamed_bounds(value: Any) -> Any:
    """pydantic leaves a bound that follows a validator under its own name."""
    if isinstance(value, list):
        return [_renamed_bounds(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {{"ge": "minimum", "le": "maximum"}.get(key, key): _renamed_bounds(item) for key, item in value.items()}


def _section_name(value: JsonSchema) -> str | None:
    """The section that a field holds, if it holds one."""
    return value.get("anyOf", [value])[0].get("$ref", "").removeprefix(DEFINITIONS) or None


def _sections_below(section: JsonSchema, definitions: dict[str, JsonSchema]) -> list[str]:
    """Outermost first."""
    names = [name for value in section["properties"].values() if (name := _section_name(value))]
    return [*names, *(inner for name in names for inner in _sections_below(definitions[name], definitions))]


def _dotted(section: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    found: JsonSchema = {}
    for key, value in section["properties"].items():
        if name := _section_name(value):
            inner = definitions[name]["properties"] | _dotted(definitions[name], definitions)
            found |= {f"{key}.{inner_key}": field for inner_key, field in inner.items()}
    return found


def _description(shape: type, field: str) -> str:
    owner = next(base for base in shape.__mro__ if field in inspect.get_annotations(base))
    if field not in (docstrings := _docstrings(inspect.getmodule(owner))[owner.__name__]):
        raise LookupError(f"{owner.__name__}.{field} has no docstring. Add one below it, for editors to show.")
    return docstrings[field]


@cache
def _docstrings(module: Any) -> dict[str, dict[str, str]]:
    """By class and field. pydantic can read these too, but then does so in every process that imports the models."""
    return {
        section.name: {
            ast.unparse(field.target): ast.literal_eval(below.value)
            for field, below in pairwise(section.body)
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
        }
        for section in ast.parse(inspect.getsource(module)).body
        if isinstance(section, ast.ClassDef)
    }
