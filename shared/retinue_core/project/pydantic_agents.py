"""Read definitions off agents of pydantic-ai. Importing this module imports that library."""

import contextlib
import copy
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pydantic
import pydantic_ai as library
from pydantic_ai import capabilities, native_tools, toolsets
from pydantic_ai.concurrency import AbstractConcurrencyLimiter
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from retinue_core.errors.suggestions import quoted
from retinue_core.project.library_agents import (
    NO_OUTPUT_SCHEMA,
    LibraryToolCode,
    adopt_agents,
    adopt_tools,
    hosted_tool_obstacle,
    output_cap_obstacles,
    without_refused,
)
from retinue_core.project.pydantic_durability import PROJECT_MODEL, Durability
from retinue_core.project.registry import AgentCode, Registry, ToolCode
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Schema

PydanticAgent = library.Agent[Any, Any]
Capability = capabilities.AbstractCapability[Any]
Toolset = toolsets.AbstractToolset[Any]

OWNED = "belongs to a pydantic-ai agent, and runs only with that agent's dependencies and hooks."
HOSTED_SEARCHES = (
    native_tools.WebSearchTool,
    native_tools.WebFetchTool,
    native_tools.FileSearchTool,
    native_tools.XSearchTool,
)
_REFUSED_FIELDS = {
    "context": "A pydantic-ai agent has dependencies. Give `deps`, a function from the request's context to them.",
    "message_history": "A job keeps its own conversation. Remove this, and send the messages to one thread.",
    "usage_limits": 'Write limits={"max_requests": N}, or another of the `limits`.',
}
_REFUSED_CAPABILITIES: dict[type[Any], str] = {
    capabilities.BatchModelRequests: "submits requests that no budget reserves. Remove it.",
    capabilities.NativeCompaction: "makes requests that no budget reserves. Remove it: Retinue compacts by itself.",
}


class OwnTool(NamedTuple):
    name: str  # As the model and the project know it.
    toolset: toolsets.FunctionToolset[Any]
    key: str  # Its name in that toolset, which a wrapper may change.

    @property
    def tool(self) -> library.Tool[Any]:
        return self.toolset.tools[self.key]


@dataclass(frozen=True)
class PydanticAgentCode(AgentCode):
    """`function` holds a shallow copy of the user's agent. `durability` is bound to that, unless lint refuses it."""

    tools: Mapping[str, OwnTool] = field(default_factory=dict)
    durability: Durability | None = None
    make_deps: Callable[[dict[str, Any]], Any] | None = None


@dataclass(frozen=True)
class PydanticToolCode(LibraryToolCode):
    @functools.cached_property
    def annotations(self) -> Mapping[str, Any]:
        with contextlib.suppress(NameError, TypeError):
            return typing.get_type_hints(self.function.function, include_extras=True)
        return {}

    def parameters(self) -> Schema:
        schema: Schema = self.function.function_schema.json_schema
        return schema

    def is_same_as(self, other: ToolCode) -> bool:
        """Each agent makes a Tool of its own from a function."""
        return isinstance(other, PydanticToolCode) and other.function.function == self.function.function


def adopt(registry: Registry) -> None:
    adopt_agents(registry, "pydantic-ai", library.Agent, _adopted)


def _adopted(code: AgentCode, registry: Registry) -> PydanticAgentCode:
    agent, fields, place = copy.copy(code.function), without_refused(code, _REFUSED_FIELDS, registry), code.place
    if agent.model is None and fields.get("model"):
        agent.model = PROJECT_MODEL
    tools = {own.name: own for own in own_tools(agent)}
    codes = {
        name: PydanticToolCode(name, own.tool, {"description": own.tool.description or ""}, place, code.runtime)
        for name, own in tools.items()
    }
    fields["tools"] = adopt_tools(code, codes, registry)
    fields.setdefault("description", agent.description)
    durability, make_deps = None, fields.pop("deps", None)
    problems = [*obstacles(agent), *_obstacles_to_replay(agent)]
    try:
        durability = None if problems else _bound_durability(agent, code.name)
    except library.UserError as error:
        problems.append(str(error))
    if make_deps is not None:
        registry.expect_parameters(make_deps, ("context",), place.at("deps"))
    elif agent.deps_type not in (object, Any, None, type(None)) and not (make_deps := _validator(agent.deps_type)):
        problems.append("Its `deps_type` cannot be read from a JSON object. Give `deps`, a function of the context.")
    if "output_schema" in fields:
        message = "The agent's `output_type` is its contract. Remove this, and set that."
        registry.mistakes.append(place.at("output_schema").mistake(message))
    try:
        fields["output_schema"] = _output_schema(agent)
    except pydantic.PydanticUserError:
        problems.append(NO_OUTPUT_SCHEMA)
    registry.mistakes += map(place.mistake, problems)
    return PydanticAgentCode(code.name, agent, fields, place, code.runtime, tools, durability, make_deps)


def _bound_durability(agent: PydanticAgent, name: str) -> Durability:
    if durability := Durability.from_agent(agent):
        return durability
    bound = Durability(name or "agent").for_agent(agent)
    assert isinstance(bound, Durability)
    # The library names the model of each request, and a model that was given as an object has no name yet.
    chains = (each.models for each in capabilities_of(agent) if isinstance(each, capabilities.ModelFallback))
    for number, model in enumerate(model for chain in chains for model in chain if isinstance(model, Model)):
        bound.register_model(f"fallback {number}", model)
    with agent.override(capabilities=[*agent.root_capability.capabilities, bound]):
        return bound  # No capability has objected to a durable engine.


def _validator(deps_type: Any) -> Callable[[dict[str, Any]], Any] | None:
    try:
        adapter = pydantic.TypeAdapter[Any](deps_type)
        if adapter.json_schema().get("type", "object") != "object":
            return None
    except pydantic.PydanticUserError:
        return None

    def validate(context: dict[str, Any]) -> Any:
        try:
            return adapter.validate_python(context)
        except pydantic.ValidationError as error:  # Its own text quotes the context, which may hold secrets.
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise RetinueError("invalid", f"The request's `context` does not fit the agent's `deps_type`: {faults}.")

    return validate


def _output_schema(agent: PydanticAgent) -> Schema | None:
    """None stands for text. A person's decision is waited for within the job, so a run never ends on a request."""
    spec = agent.output_type
    members = spec if isinstance(spec, list | tuple) else [spec]
    flat = [each for member in members for each in (typing.get_args(member) if _is_union(member) else [member])]
    schema = agent.output_json_schema([each for each in flat if each is not library.DeferredToolRequests] or str)
    return None if schema == {"type": "string"} else schema


def _is_union(member: object) -> bool:
    return typing.get_origin(member) in (typing.Union, type(int | str))


def own_tools(agent: PydanticAgent) -> Iterator[OwnTool]:
    for toolset in agent.toolsets:
        yield from _tools_in(toolset)


def _tools_in(toolset: Toolset) -> Iterator[OwnTool]:
    if isinstance(toolset, toolsets.FunctionToolset):
        yield from (OwnTool(key, toolset, key) for key in toolset.tools)
    elif isinstance(toolset, toolsets.CombinedToolset):
        yield from (own for each in toolset.toolsets for own in _tools_in(each))
    elif isinstance(toolset, toolsets.PrefixedToolset):
        yield from (own._replace(name=f"{toolset.prefix}_{own.name}") for own in _tools_in(toolset.wrapped))
    elif isinstance(toolset, toolsets.RenamedToolset):
        names = {old: new for new, old in toolset.name_map.items()}
        yield from (own._replace(name=names.get(own.name, own.name)) for own in _tools_in(toolset.wrapped))
    elif isinstance(toolset, toolsets.WrapperToolset):
        yield from _tools_in(toolset.wrapped)


def capabilities_of(agent: PydanticAgent) -> list[Capability]:
    """Without the wrappers and groups that hold them."""
    found: list[Capability] = []

    def add(capability: Capability) -> None:
        if isinstance(capability, capabilities.WrapperCapability):
            capability.wrapped.apply(add)
        elif not any(capability is each for each in found):
            found.append(capability)

    agent.root_capability.apply(add)
    return found


def obstacles(agent: PydanticAgent) -> Iterator[str]:
    """Whatever would act outside effects, approvals or budgets, each with its fix."""
    for capability in capabilities_of(agent):
        if fix := next((fix for kind, fix in _REFUSED_CAPABILITIES.items() if isinstance(capability, kind)), None):
            yield f"{type(capability).__name__} {fix}"
    for tool in agent.root_capability.get_native_tools():
        is_static = isinstance(tool, native_tools.AbstractNativeTool)
        if not isinstance(tool, HOSTED_SEARCHES) and getattr(tool, "kind", "") != "tool_search":
            what = type(tool).__name__ if is_static else "A native tool that a function chooses"
            yield hosted_tool_obstacle(what, is_mcp=isinstance(tool, library.MCPServerTool))
    for settings in static_settings(agent):
        yield from output_cap_obstacles(settings.get("extra_body"), "the model setting `max_tokens`")
    if isinstance(agent.model, Model) and _hides_fallbacks(agent.model):
        yield "A FallbackModel inside another model sends requests that no budget reserves. Make it the outermost."


def static_settings(agent: PydanticAgent) -> list[Mapping[str, Any]]:
    layers = (agent.model_settings, agent.root_capability.get_model_settings(), getattr(agent.model, "settings", None))
    return [settings for settings in layers if isinstance(settings, Mapping)]


def _hides_fallbacks(model: Model) -> bool:
    if isinstance(model, FallbackModel):
        return any(map(_hides_fallbacks, model.models))
    return isinstance(model, WrapperModel) and (
        isinstance(model.wrapped, FallbackModel) or _hides_fallbacks(model.wrapped)
    )


def _obstacles_to_replay(agent: PydanticAgent) -> Iterator[str]:
    """What would keep a job from replaying this agent. An agent that runs inside a tool is never replayed."""
    if agent.model is None and agent.root_capability.get_model() is None:
        yield "It has no model. Give the agent one, or name one of retinue.yaml in `model`."
    if any(isinstance(value, AbstractConcurrencyLimiter) for value in vars(agent).values()):
        yield "A job would keep its place under `max_concurrency` while it waits. Set `concurrency` here instead."
    for capability in capabilities_of(agent):
        name = type(capability).__name__
        if isinstance(capability, BaseDurabilityCapability) and not isinstance(capability, Durability):
            yield f"Retinue makes the agent durable. Remove its {name}."
        elif isinstance(capability, capabilities.DynamicCapability):
            yield "A capability that a function chooses can bring tools that lint never sees. Give it directly."
            return
        elif type(capability).get_workspace is not capabilities.AbstractCapability.get_workspace:
            yield f"The workspace of {name} would not follow a job to another worker. Use function tools instead."
        elif not isinstance(capability, Durability) and _adds_tools(capability):
            yield f"The tools that {name} adds around the agent's would run again on a replay. Use a FunctionToolset."
    for leaf in (leaf for toolset in agent.toolsets for leaf in _leaves(toolset)):
        if not isinstance(leaf, toolsets.FunctionToolset):
            is_mcp = "MCP" in type(leaf).__name__
            fix = "Move the server to retinue.yaml" if is_mcp else "Use a FunctionToolset"
            yield f"The calls of {type(leaf).__name__} would be outside effects, rules and approvals. {fix}."
    for own in own_tools(agent):
        if own.tool.durable is False:
            yield f"With `durable=False`, {quoted(own.name)} would run again on each replay. Remove that."


def has_tools(agent: PydanticAgent) -> bool:
    leaves = (leaf for toolset in agent.toolsets for leaf in _leaves(toolset))
    return any(not isinstance(leaf, toolsets.FunctionToolset) or leaf.tools for leaf in leaves)


def _adds_tools(capability: Capability) -> bool:
    empty = toolsets.FunctionToolset[Any]()
    return any(leaf is not empty for leaf in _leaves(capability.get_wrapper_toolset(empty) or empty))


def _leaves(toolset: Toolset) -> list[Toolset]:
    leaves: list[Toolset] = []
    toolset.apply(leaves.append)
    return [leaf for leaf in leaves if not isinstance(leaf, toolsets.WrapperToolset)]
