"""A tool's parameters, read from its function's annotations."""

import inspect
from collections.abc import Callable
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from retinue_core.errors.mistakes import dotted
from retinue_proto.base import RetinueError

_PROBLEMS_SHOWN = 5


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats the parameter's name, and a model pays for it in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class ToolSignature:
    """Raises TypeError, or whatever evaluating an annotation raises, if the function cannot be a tool."""

    def __init__(self, tool: str, function: Callable[..., Any], key_type: type) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it is a generator, and a tool returns one result")
        self._tool = tool
        self._key_parameters: list[str] = []
        # Fields get neutral names, since a parameter may be called `schema`, `copy` or `_id`.
        self._parameter_of_field: dict[str, str] = {}
        fields: dict[str, Any] = {}
        open_ended = False
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"its parameter {name!r} cannot be passed by name")
            if parameter.kind is parameter.VAR_KEYWORD:
                open_ended = True
            elif annotation in (key_type, key_type | None):
                self._key_parameters.append(name)
            else:
                field = f"parameter_{len(fields)}"
                self._parameter_of_field[field] = name
                fields[field] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
        config = pydantic.ConfigDict(
            extra="allow" if open_ended else "forbid", alias_generator=self._parameter_of_field.__getitem__
        )
        self._model = pydantic.create_model("Arguments", __config__=config, __module__=function.__module__, **fields)

    def json_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        return schema

    def bind(self, args: dict[str, Any], key: str) -> dict[str, Any]:
        try:
            checked = self._model.model_validate(args)
        except pydantic.ValidationError as error:
            problems = (f"{dotted(e['loc']) or 'arguments'}: {e['msg']}" for e in error.errors()[:_PROBLEMS_SHOWN])
            message = f"The arguments do not fit the tool {self._tool!r}. {'; '.join(problems)}."
            raise RetinueError("invalid", message) from None
        named = {parameter: getattr(checked, field) for field, parameter in self._parameter_of_field.items()}
        # Keys go last, so that a caller cannot supply one through `**kwargs`.
        return {**(checked.model_extra or {}), **named, **dict.fromkeys(self._key_parameters, key)}
