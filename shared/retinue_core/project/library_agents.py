"""What is the same for the agents of every other library: how their tools become the project's, and their checks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import suggestion
from retinue_core.project.registry import AgentCode, CodeRuntime, Registry, ToolCode
from retinue_proto.catalog import Agent, Catalog
from retinue_proto.missions import DEFAULT_MODEL

OUTPUT_CAPS = {"max_tokens", "max_output_tokens", "max_completion_tokens"}
NO_OUTPUT_SCHEMA = "Its `output_type` has no JSON Schema. Give it fields of types that JSON can carry."
_TOOL_OPTIONS = ("effect", "approval", "version", "timeout", "retry", "isolate")


@dataclass(frozen=True)
class LibraryToolCode(ToolCode):
    """`function` holds the library's own tool."""

    options: Mapping[str, Any] = field(default_factory=dict)  # Those of `fields` that were given under `tools`.

    bound = ()

    def is_same_as(self, other: ToolCode) -> bool:
        return other.function is self.function


def adopt_agents(
    registry: Registry, runtime: CodeRuntime, kind: type, adopted: Callable[[AgentCode, Registry], AgentCode]
) -> None:
    """`kind` is the library's class of agents."""
    for code in [code for code in registry.agents.values() if code.runtime == runtime]:
        if isinstance(code.function, kind):
            registry.agents[code.name] = adopted(code, registry)
        else:
            wanted, given = f"{kind.__module__.partition('.')[0]}.{kind.__name__}", type(code.function).__name__
            registry.mistakes.append(code.place.mistake(f"This takes an agent, and got {given}. Pass the `{wanted}`."))


def without_refused(code: AgentCode, refused: Mapping[str, str], registry: Registry) -> dict[str, Any]:
    """The agent's fields, less those in `refused`. Each of those is reported, with the fix that it maps to."""
    registry.mistakes += (code.place.at(key).mistake(fix) for key, fix in refused.items() if key in code.fields)
    return {key: value for key, value in code.fields.items() if key not in refused}


def adopt_tools(code: AgentCode, own: Mapping[str, LibraryToolCode], registry: Registry) -> list[Any]:
    """Make the agent's function tools the project's, and give the names of all that it may call."""
    given = code.fields.get("tools") or {}
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        given = {name: {} for name in given}
    elif not isinstance(given, Mapping):
        given = {str(given): {}}
    for name in {**own, **given}:
        options, place = given.get(name, {}), code.place.at("tools", str(name))
        if not isinstance(options, Mapping) or options.keys() - _TOOL_OPTIONS:
            message = f'Give any of {", ".join(_TOOL_OPTIONS)}, as in {{"effect": "read"}}.'
            registry.mistakes.append(place.mistake(message))
            options = {}
        if name in own:
            _adopt_tool(replace(own[name], place=place), options, registry)
        elif options:
            fix = suggestion(str(name), own, "Set another tool's options where it is defined.")
            registry.mistakes.append(place.mistake(f"The agent has no such function tool. {fix}"))
    return [*own, *(name for name, options in given.items() if not options)]


def _adopt_tool(tool: LibraryToolCode, options: Mapping[str, Any], registry: Registry) -> None:
    """Agents may share a tool, which then has the options that any of them gives it."""
    earlier, place = registry.tools.get(tool.name), tool.place
    if isinstance(earlier, LibraryToolCode) and tool.is_same_as(earlier):
        for key in (key for key, value in options.items() if earlier.options.get(key, value) != value):
            message = f"Another agent gives this tool a different `{key}`. Set it in one place."
            registry.mistakes.append(place.at(key).mistake(message))
        options, place = {**earlier.options, **options}, place if options else earlier.place
        del registry.tools[tool.name]
    registry.add_tool(replace(tool, fields={**tool.fields, **options}, place=place, options=options))


def output_cap_obstacles(extra: object, setting: str) -> Iterator[str]:
    """`extra` goes into a model call as it is. `setting` is the library's own way to cap an answer."""
    for key in sorted(OUTPUT_CAPS.intersection(extra if isinstance(extra, Mapping) else ())):
        yield f"An extra `{key}` would override the budget's cap. Set {setting} instead."


def hosted_tool_obstacle(what: str, is_mcp: bool) -> str:
    fix = "Move the server to retinue.yaml" if is_mcp else "Use a function tool"
    return f"{what} would act outside effects, rules and approvals. {fix} instead."


def warn_of_hosted_search(search: str, place: Place, findings: Findings) -> None:
    message = f"The provider runs {search}, so no rule covers it and no budget reserves for what it reads."
    findings.warn(place, f"{message} Use a function tool if that matters.")


def _may_ask(asker: Agent, agent: Agent) -> bool:
    are_related = agent.name in asker.delegation.allow or asker.name in agent.delegation.allow
    return "ask_colleague" in asker.tools or (are_related and "ask_colleague" in asker.default_tools)


def check_answers(code: AgentCode, agent: Agent, catalog: Catalog, findings: Findings) -> None:
    """Warn if a colleague may ask this agent a question, and the project has no model to answer with."""
    may_be_asked = any(_may_ask(other, agent) for other in catalog.agents.values() if other is not agent)
    if may_be_asked and agent.colleagues.answer and (agent.model or DEFAULT_MODEL) not in catalog.models:
        findings.warn(
            code.place.at("colleagues"),
            "A model of retinue.yaml answers colleagues for this agent, and there is none. "
            "Name a model `default` there, or set `colleagues.answer` to false.",
        )
