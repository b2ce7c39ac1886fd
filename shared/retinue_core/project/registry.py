"""The code of a project: its tools, agents, graders, guardrails and missions, as the decorators declared them.

Declaring never raises. `load_project` checks the declarations, so that it can report all mistakes at once.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from retinue_core.errors.mistakes import Mistake, Place
from retinue_core.errors.suggestions import quoted
from retinue_proto.catalog import Effect
from retinue_proto.subjects import TOKEN_RULE, is_token

if TYPE_CHECKING:
    from retinue_core.project.signatures import ToolSignature

T = TypeVar("T")
Function = Callable[..., Any]
CodeRuntime = Literal["python", "openai-agents", "pydantic-ai", "model"]
LIBRARY_RUNTIMES = ("openai-agents", "pydantic-ai")


def name_of_function(function: object) -> str:
    named = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", getattr(named, "__name__", "")))


@dataclass(frozen=True)
class _Code:
    name: str
    function: Any
    fields: Mapping[str, Any] = field(default_factory=dict)  # The decorator's keyword arguments, unchecked.
    place: Place = field(default_factory=Place)
    runtime: CodeRuntime = "python"

    @property
    def version(self) -> str | None:
        return self.fields.get("version")


@dataclass(frozen=True)
class ToolCode(_Code):
    @property
    def effect(self) -> Effect:
        return self.fields.get("effect") or "once"

    @functools.cached_property
    def signature(self) -> "ToolSignature":
        from retinue_core.project.signatures import ToolSignature  # It imports pydantic, which is slow.

        return ToolSignature(self.name, self.function)

    @property
    def annotations(self) -> Mapping[str, Any]:
        return self.signature.annotations

    @property
    def bound(self) -> Collection[str]:
        return self.signature.bound

    def parameters(self) -> dict[str, Any]:
        return self.signature.json_schema()

    def bind(self, args: dict[str, Any], key: str) -> dict[str, Any]:
        """The keyword arguments for one call, from JSON arguments. Raises RetinueError with `invalid`."""
        return self.signature.bind(args, key)


@dataclass(frozen=True)
class AgentCode(_Code):
    """With a library's runtime, `function` holds that library's agent. With `model`, there is none."""


@dataclass
class Registry:
    tools: dict[str, ToolCode] = field(default_factory=dict)
    agents: dict[str, AgentCode] = field(default_factory=dict)
    model_agents: dict[str, AgentCode] = field(default_factory=dict)  # No worker needs their code.
    graders: dict[str, Function] = field(default_factory=dict)
    colleague_handlers: dict[str, Function] = field(default_factory=dict)  # By the agent's name.
    guardrails: dict[str, Function] = field(default_factory=dict)
    resources: dict[Function, Place] = field(default_factory=dict)
    missions: dict[str, tuple[Any, Place]] = field(default_factory=dict)  # Each config, unchecked.
    places: dict[tuple[str, str], Place] = field(default_factory=dict)  # By kind and name.
    mistakes: list[Mistake] = field(default_factory=list)
    stand_ins: dict[str, Function] = field(default_factory=dict)  # A test's, by the tool's name.

    def uses(self, runtime: CodeRuntime) -> bool:
        return any(code.runtime == runtime for code in self.agents.values())

    def add_tool(self, tool: ToolCode) -> None:
        self._add("tool", self.tools, tool.name, tool, tool.place)

    def add_agent(self, agent: AgentCode) -> None:
        if agent.runtime == "python":
            if not inspect.iscoroutinefunction(agent.function):
                self.mistakes.append(agent.place.mistake("An agent is a coroutine. Write `async def`."))
            self.expect_parameters(agent.function, ("ctx", "brief"), agent.place)
        table = self.model_agents if agent.runtime == "model" else self.agents
        self._add("agent", table, agent.name, agent, agent.place)

    def name_of_tool(self, function: object) -> str | None:
        own = (code.name for code in self.tools.values() if code.function == function)
        return next(own, None) or next((name for name, each in self.stand_ins.items() if each is function), None)

    def name_tools(self) -> None:
        """Put names in place of the functions in agents' `tools`. Call it once app.py has ended."""
        for table in (self.agents, self.model_agents):
            for agent in [agent for agent in table.values() if agent.runtime not in LIBRARY_RUNTIMES]:
                tools = [given] if callable(given := agent.fields.get("tools")) else given
                if isinstance(tools, list | tuple):
                    named = (self._name_of(tool, agent.place.at("tools", at)) for at, tool in enumerate(tools))
                    fields = {**agent.fields, "tools": [name for name in named if name is not None]}
                    table[agent.name] = replace(agent, fields=fields)

    def _name_of(self, tool: object, place: Place) -> object:
        """A function that is no tool yet becomes one, as by a bare `@app.tool`."""
        if not callable(tool):
            return tool
        names = [code.name for code in self.tools.values() if code.function == tool]
        name = name_of_function(tool)
        if len(names) > 1:
            problem = f"This function is the tools {' and '.join(map(quoted, names))}. Give the name of one."
        elif names:
            return names[0]
        elif not name.isidentifier():
            problem = "This function has no name. Declare it with app.tool(function, name=...)."
        elif name in self.tools:
            problem = (
                f"Another function is the tool {quoted(name)}. Declare this one with app.tool(function, name=...)."
            )
        else:
            self.add_tool(ToolCode(name, tool, {}, place))
            return name
        self.mistakes.append(place.mistake(problem))
        return None

    def add_grader(self, name: str, function: Function, place: Place) -> None:
        self.expect_parameters(function, ("brief", "result"), place)
        self._add("grader", self.graders, name, function, place)

    def add_guardrail(self, name: str, function: Function, place: Place) -> None:
        from retinue_core.missions.guardrails import BUILT_IN_GUARDRAILS  # It compiles patterns, which is slow.

        self.expect_parameters(function, ("value",), place)
        if str(name).partition(":")[0] in BUILT_IN_GUARDRAILS:
            self.mistakes.append(place.mistake("A built-in guardrail has this name. Rename it."))
        else:
            self._add("guardrail", self.guardrails, name, function, place)

    def add_mission(self, name: object, config: object, config_place: Place, place: Place) -> None:
        if isinstance(name, str) and is_token(name):
            self._add("mission", self.missions, name, (config, config_place), place)
        else:
            message = f"A mission is addressed by a name of {TOKEN_RULE}. Pass one, as in app.mission(m, name='audit')."
            self.mistakes.append(place.mistake(message))

    def add_colleague_handler(self, agent: str, function: Function, place: Place) -> None:
        self.expect_parameters(function, ("question", "asker"), place)
        self._add("handler", self.colleague_handlers, agent, function, place)

    def _add(self, kind: str, table: dict[str, T], name: object, entry: T, place: Place) -> None:
        if not isinstance(name, str):
            self.mistakes.append(place.at("name").mistake("A name is text. Put it in quotes."))
        elif (kind, name) in self.places and (name in table or kind == "agent"):
            line = self.places[kind, name].line
            message = f"The {kind} {quoted(name)} is already defined, on line {line}. Rename or remove one."
            self.mistakes.append(place.mistake(message))
        else:
            table[name] = entry
            self.places[kind, name] = place

    def expect_parameters(self, function: Function, names: tuple[str, ...], place: Place) -> None:
        try:
            inspect.signature(function).bind(*names)
        except (TypeError, ValueError):
            self.mistakes.append(place.mistake(f"Give this function the parameters ({', '.join(names)})."))
