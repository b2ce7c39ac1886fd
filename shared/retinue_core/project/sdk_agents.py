"""Read definitions off agents of the OpenAI Agents SDK. Importing this module imports the SDK."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import agents as sdk
import pydantic
from agents.sandbox import SandboxAgent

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
from retinue_core.project.registry import AgentCode, Registry
from retinue_proto.catalog import Schema

SdkAgent = sdk.Agent[Any]
SdkHandoff = sdk.Handoff[Any, Any]

GUARDED = "has guardrails or a `needs_approval` function, which run only for the SDK agents that own it."
HOSTED_SEARCHES = (sdk.WebSearchTool, sdk.FileSearchTool)
_DELEGATE = "Register it with app.openai_agent, and list it in `delegation.allow`."
_REFUSED_FIELDS = {
    "session": "A job keeps its own conversation. Remove this, and put earlier messages in the brief.",
    "max_turns": 'Write limits={"max_requests": N} instead.',
    "run_config": "Retinue configures the run. Set the model and its settings on the agent.",
    "hooks": "Set AgentHooks on the SDK's agent instead.",
}


@dataclass(frozen=True)
class SdkAgentCode(AgentCode):
    make_context: Callable[..., Any] | None = None


@dataclass(frozen=True)
class SdkToolCode(LibraryToolCode):
    """`function` holds the SDK's FunctionTool."""

    @property
    def is_guarded(self) -> bool:
        """Whether it has checks that only a run of an SDK agent which owns it can make."""
        tool = self.function
        return bool(tool.tool_input_guardrails or tool.tool_output_guardrails or callable(tool.needs_approval))

    @cached_property
    def annotations(self) -> Mapping[str, Any]:
        with contextlib.suppress(AttributeError, NameError, TypeError):
            return typing.get_type_hints(self.function.__wrapped__, include_extras=True)
        return {}

    def parameters(self) -> Schema:
        """A strict schema demands even the parameters that have defaults, which the SDK itself lets a call omit."""
        schema: Schema = self.function.params_json_schema
        if (wrapped := getattr(self.function, "__wrapped__", None)) is None:
            return schema
        optional = {name for name, p in inspect.signature(wrapped).parameters.items() if p.default is not p.empty}
        return schema | {"required": [name for name in schema.get("required", ()) if name not in optional]}


def adopt(registry: Registry) -> None:
    adopt_agents(registry, "openai-agents", sdk.Agent, _adopted)


def _adopted(code: AgentCode, registry: Registry) -> SdkAgentCode:
    agent, place = code.function, code.place
    registry.mistakes += map(place.mistake, obstacles(agent))
    fields = without_refused(code, _REFUSED_FIELDS, registry)
    make_context = fields.pop("context", None)
    if make_context is not None:
        registry.expect_parameters(make_context, ("brief",), place.at("context"))
    own = {tool.name: _tool_code(tool) for tool in agent.tools if isinstance(tool, sdk.FunctionTool)}
    fields["tools"] = adopt_tools(code, own, registry)
    fields.setdefault("description", agent.handoff_description)
    if agent.output_type not in (None, str):
        if "output_schema" in fields:
            message = "The SDK's agent has an `output_type`, which is its contract. Remove one."
            registry.mistakes.append(place.at("output_schema").mistake(message))
        try:
            fields["output_schema"] = output_schema(agent)
        except pydantic.PydanticUserError:
            registry.mistakes.append(place.mistake(NO_OUTPUT_SCHEMA))
    return SdkAgentCode(code.name, agent, fields, place, code.runtime, make_context)


def _tool_code(tool: sdk.FunctionTool) -> SdkToolCode:
    implied = {
        "description": tool.description,
        "effect": "read" if tool._is_agent_tool else None,
        "approval": tool.needs_approval is True,
    }
    return SdkToolCode(tool.name, tool, implied, runtime="openai-agents")


def output_schema(agent: SdkAgent) -> Schema | None:
    """Of the job's result, which lacks the wrapper that the SDK asks a model for. None: text, or not known."""
    output_type = getattr(agent.output_type, "output_type", agent.output_type)
    if output_type in (None, str) or isinstance(output_type, sdk.AgentOutputSchemaBase):
        return None
    return pydantic.TypeAdapter(output_type).json_schema(mode="serialization")


def handoffs_of(agent: SdkAgent) -> list[SdkHandoff]:
    return [item if isinstance(item, sdk.Handoff) else sdk.handoff(item) for item in agent.handoffs]


def handoff_target(handoff: SdkHandoff, names: Iterable[str], registry: Registry) -> str | None:
    """The first of `names` under which the hand-off's agent is registered. One made by hand has only a name."""
    for name in names:
        if isinstance(code := registry.agents.get(name), SdkAgentCode):
            reference = handoff._agent_ref
            if reference() is code.function if reference else handoff.agent_name == code.function.name:
                return name
    return None


def obstacles(agent: SdkAgent) -> Iterator[str]:
    """Whatever would act outside effects, approvals or budgets, each with its fix."""
    if isinstance(agent, SandboxAgent):
        yield "A sandbox's state cannot be replayed. Use a plain Agent, and reach the sandbox from function tools."
    if agent.mcp_servers:
        yield "The SDK calls its `mcp_servers` unrecorded. Move them to retinue.yaml, and name their tools in `tools`."
    if agent.prompt is not None:
        yield "A stored `prompt` can bring tools that Retinue never sees. Put its text in `instructions`."
    settings = agent.model_settings
    for extra in (settings.extra_args, settings.extra_body):
        yield from output_cap_obstacles(extra, "ModelSettings.max_tokens")
    for tool in agent.tools:
        if isinstance(tool, sdk.FunctionTool):
            yield from _tool_obstacles(tool)
        elif not isinstance(tool, HOSTED_SEARCHES):
            yield hosted_tool_obstacle(type(tool).__name__, is_mcp=isinstance(tool, sdk.HostedMCPTool))


def nested_obstacles(agent: SdkAgent) -> Iterator[str]:
    """Of an agent that runs inside a tool or a guardrail, where only its model requests can be governed."""
    yield from obstacles(agent)
    if agent.handoffs or not all(isinstance(tool, HOSTED_SEARCHES) for tool in agent.tools):
        yield f"{quoted(agent.name)} runs inside a tool or callback, so it can have no tools or hand-offs. {_DELEGATE}"


def _tool_obstacles(tool: sdk.FunctionTool) -> Iterator[str]:
    if tool.qualified_name != tool.name or tool.defer_loading or set(tool.allowed_callers or ()) - {"direct"}:
        yield f"Offer {quoted(tool.name)} directly: remove its namespace, `defer_loading` and `allowed_callers`."
    if tool._is_agent_tool:
        yield from nested_obstacles(tool._agent_instance)
