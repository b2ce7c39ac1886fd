"""A tool's parameters, read from its function's annotations."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Annotated, Any, get_origin, get_type_hints

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from retinue_core.errors.mistakes import dotted
from retinue_core.formats.typed_values import decode_argument
from retinue_core.project.calls import CallKey, Resource, ToolCall, Use
from retinue_proto.base import RetinueError

_PROBLEMS_SHOWN = 5


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats the parameter's name, and a model pays for it in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class ToolSignature:
    """Raises TypeError, or whatever evaluating an annotation raises, if the function cannot be a tool."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it is a generator, and a tool returns one result")
        self._tool = tool
        # The parameters that no caller gives.
        self.bound = set(_bound_names(function))
        self.resources: dict[str, Resource] = {}
        self.calls: list[str] = []
        self.keys: list[str] = []
        # Fields get neutral names, since a parameter may be called `schema`, `copy` or `_id`.
        self._parameter_of_field: dict[str, str] = {}
        self.annotations: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        visible, open_ended = [], False
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"its parameter {name!r} cannot be passed by name")
            if parameter.kind is parameter.VAR_KEYWORD:
                open_ended = True
            elif name in self.bound:
                continue
            elif resource := resource_of(parameter):
                self.resources[name] = resource
            elif annotation in (CallKey, CallKey | None):
                self.keys.append(name)
            elif annotation in (ToolCall, ToolCall | None):
                self.calls.append(name)
            else:
                field = f"parameter_{len(fields)}"
                self._parameter_of_field[field], self.annotations[name] = name, _resolved(annotation, function)
                fields[field] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
                visible.append(parameter)
        self._positional = [each.name for each in visible if each.kind is each.POSITIONAL_OR_KEYWORD]
        # A dataclass or a TypedDict among the parameters inherits this, and its own fields keep their names.
        names = self._parameter_of_field
        config = pydantic.ConfigDict(
            extra="allow" if open_ended else "forbid", alias_generator=lambda field: names.get(field, field)
        )
        self._model: type[pydantic.BaseModel] = pydantic.create_model(
            "Arguments", __config__=config, __module__=function.__module__, **fields
        )

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """In the order of the parameters, which the signatures of format 1 depend on."""
        given = dict(zip(self._positional, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise TypeError(f"{self._tool} takes these arguments, each once: {', '.join(self.annotations)}.")
        given |= kwargs
        return {name: given[name] for name in self.annotations if name in given} | given

    def json_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        return schema

    def bind(self, args: dict[str, Any], key: str) -> dict[str, Any]:
        try:
            checked = self._validate(args)
        except pydantic.ValidationError as error:
            problems = (f"{dotted(e['loc']) or 'arguments'}: {e['msg']}" for e in error.errors()[:_PROBLEMS_SHOWN])
            message = f"The arguments do not fit the tool {self._tool!r}. {'; '.join(problems)}."
            raise RetinueError("invalid", message) from None
        if taken := self.bound.intersection(args):
            raise RetinueError("invalid", f"The tool {self._tool!r} takes no {min(taken)!r}. Leave it out.")
        named = {parameter: getattr(checked, field) for field, parameter in self._parameter_of_field.items()}
        # Keys go last, so that a caller cannot supply one through `**kwargs`.
        return {**(checked.model_extra or {}), **named, **dict.fromkeys(self.keys, CallKey(key))}

    def _validate(self, args: dict[str, Any]) -> pydantic.BaseModel:
        try:
            return self._model.model_validate(args)
        except pydantic.ValidationError as error:
            misfits = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
        decoded = dict(args)
        for name in misfits & self.annotations.keys() & args.keys():
            with contextlib.suppress(pydantic.ValidationError):
                decoded[name] = decode_argument(args[name], self.annotations[name])
        return self._model.model_validate(decoded)


def resource_of(parameter: inspect.Parameter) -> Resource | None:
    marks = parameter.annotation.__metadata__ if get_origin(parameter.annotation) is Annotated else ()
    return next((mark.resource for mark in (*marks, parameter.default) if isinstance(mark, Use)), None)


def _resolved(annotation: Any, function: Any) -> Any:
    """`eval_str` leaves a quoted name inside an annotation, as in `list["Order"]`."""
    scope = getattr(inspect.unwrap(function), "__globals__", None) or getattr(
        inspect.getmodule(function), "__dict__", {}
    )
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        # With locals of its own, since typing would otherwise reuse what the name meant in another module.
        return get_type_hints(holder, scope, {}, include_extras=True)["it"]
    except NameError:
        return annotation  # pydantic reports it with the schema.


def _bound_names(function: Any) -> Iterator[str]:
    """What `functools.partial` has fixed, which Python itself would show as defaults and let a caller override."""
    while function is not None:
        if isinstance(function, functools.partial):
            yield from function.keywords
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
