"""The decorators with which a project's app.py declares its code."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack, overload

from retinue.builder import CompiledMission, MissionBuilder
from retinue_core.errors.mistakes import Place
from retinue_core.project.registry import AgentCode, Registry, ToolCode, name_of_function
from retinue_proto.catalog import Effect

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=MissionBuilder | dict[str, Any])
AgentFunction = TypeVar("AgentFunction", bound=Callable[[Any, Any], Awaitable[Any]])


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `App.tool`. Each is optional."""

    name: str  # What callers and models call the tool. The default is the function's name.
    description: str  # What models are told about it. The default is the docstring.
    effect: Effect  # Whether a call may run again by itself: see `App.tool`.
    approval: bool | Mapping[str, Any]  # Has a person approve each call. True, or `to`, `deadline` and `escalation`.
    version: str  # Work that is pinned to a version runs on no other.
    timeout: str | timedelta  # How long one attempt may take, such as `"30s"`. There is no default.
    retry: Mapping[str, Any]  # `attempts`, `backoff` and `max_backoff`. The default is one attempt.
    isolate: bool  # Runs each attempt in a process of its own, which is killed on a timeout or an abort.
    concurrency: int | Mapping[str, Any]  # How many calls may run at once, across all sessions and workers.
    rate: str | Mapping[str, Any]  # How many calls may start in a period, such as `"300/m"`, across all workers.


class App:
    """Holds a project's tools, agents, graders, guardrails and missions. Write `app = retinue.App()` in its app.py.

    Each decorator returns its function unchanged. `retinue lint` reports a wrong argument, with its line.
    """

    def __init__(self) -> None:
        self._registry = Registry()

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare a function, sync or async, as a tool. Its annotations give the parameters.

        A call whose `effect` is `read` or `idempotent` may run again by itself. A `once` call that may have taken
        effect runs again only if a person says so. A tool with no `effect` counts as `once` after a crash, but an
        explicit retry runs it again after an exception.
        """
        place = _caller()
        return _decorate(function, options, lambda name, f: self._registry.add_tool(ToolCode(name, f, options, place)))

    def resource(self, function: F, /) -> F:
        """Declare a function that opens something for tools to share, such as a pool of connections.

        A tool asks for it with `retinue.Use(function)`. Each worker opens it once, on first use. If the function is a
        generator, tools get what it yields, and the worker runs the rest of it when it stops.
        """
        self._registry.resources[function] = _caller()
        return function

    @overload
    def agent(self, function: AgentFunction, /, **fields: Any) -> AgentFunction: ...
    @overload
    def agent(self, name: str = ..., /, **fields: Any) -> Callable[[AgentFunction], AgentFunction]: ...
    def agent(self, name: Any = None, /, **fields: Any) -> Any:
        """Declare `async def agent(ctx, brief)` as a Python agent. What it returns is the job's result.

        It gets a `Context` and a `DelegationInput`. The name defaults to the function's, and `fields` are those of an
        agent file.
        """
        place = _caller()
        return _decorate(name, fields, lambda name, f: self._registry.add_agent(AgentCode(name, f, fields, place)))

    def model_agent(
        self,
        name: str,
        prompt: str = "",
        *,
        tools: Sequence[str | Callable[..., Any]] = (),
        output_schema: Any = None,
        **fields: Any,
    ) -> str:
        """Declare an agent that a model drives, as an agent file does, and return its name.

        `tools` holds names or functions. A function that is not yet a tool becomes one, as with a bare `@app.tool`.
        `output_schema` is a JSON Schema, or a type such as a pydantic model. `fields` are those of an agent file.
        """
        fields |= {"prompt": prompt, "tools": tools, "output_schema": output_schema}
        self._registry.add_agent(AgentCode(name, None, fields, _caller(), "model"))
        return name

    def openai_agent(self, sdk_agent: T, /, name: str | None = None, **fields: Any) -> T:
        """Declare an agent of the OpenAI Agents SDK, and return it unchanged. The name defaults to its own.

        `fields` are those of an agent file. Among them, `tools` may map each function tool's name to its options, such
        as `effect`, and `context` is a function that makes the run's context object from the brief.
        """
        name = getattr(sdk_agent, "name", "") if name is None else name
        self._registry.add_agent(AgentCode(name, sdk_agent, fields, _caller(), "openai-agents"))
        return sdk_agent

    def pydantic_agent(self, agent: T, /, name: str | None = None, **fields: Any) -> T:
        """Declare an agent of pydantic-ai, and return it unchanged. The name defaults to its own.

        `fields` are those of an agent file. Among them, `tools` may map each function tool's name to its options, such
        as `effect`, and `deps` is a function that makes the run's dependencies from the request's `context`. Without
        `deps`, the context is validated as the agent's `deps_type`.
        """
        name = getattr(agent, "name", None) or "" if name is None else name
        self._registry.add_agent(AgentCode(name, agent, fields, _caller(), "pydantic-ai"))
        return agent

    @overload
    def grader(self, function: F, /) -> F: ...
    @overload
    def grader(self, name: str = ..., /) -> Callable[[F], F]: ...
    def grader(self, name: Any = None, /) -> Any:
        """Declare `grader(brief, result) -> float`, which scores the candidates of a best-of. The highest wins."""
        place = _caller()
        return _decorate(name, {}, lambda name, f: self._registry.add_grader(name, f, place))

    @overload
    def guardrail(self, function: F, /) -> F: ...
    @overload
    def guardrail(self, name: str = ...) -> Callable[[F], F]: ...
    def guardrail(self, name: Any = None) -> Any:
        """Declare `guardrail(value)`, sync or async, as a check that agents and missions can name.

        It gets any JSON value. Return None or True to pass it. To object, return False, a reason as text, or a
        `Violation`.
        """
        place = _caller()
        return _decorate(name, {}, lambda name, f: self._registry.add_guardrail(name, f, place))

    def mission(self, mission: M, /, name: str | None = None) -> M:
        """Add a mission to the project, and return it unchanged.

        `mission` is a builder from `retinue.mission`, a compiled mission, or a config as a dict. Clients start it by
        `name`, which defaults to the mission's own.
        """
        place = _caller()
        config: Any = mission._config if isinstance(mission, MissionBuilder) else mission
        written_at = mission._place if isinstance(mission, MissionBuilder | CompiledMission) else place
        if isinstance(config, dict):
            name = config.get("name") if name is None else name
            config = config if "name" in config else {**config, "name": name}
        self._registry.add_mission(name, config, written_at, place)
        return mission

    def answers(self, agent: str) -> Callable[[F], F]:
        """Declare `answer(question, asker) -> str`, with which the Python agent `agent` answers its colleagues."""
        place = _caller()

        def declare(function: F) -> F:
            self._registry.add_colleague_handler(agent, function, place)
            return function

        if callable(agent):
            raise TypeError('Name the agent that answers, as in @app.answers("lead")')
        return declare


def _decorate(first: Any, fields: Mapping[str, Any], add: Callable[[str, Any], None]) -> Any:
    """Serve `@decorator`, `@decorator(...)` and `@decorator("name", ...)` alike."""
    name = fields.get("name") if first is None or callable(first) else first

    def declare(function: F) -> F:
        add(name_of_function(function) if name is None else name, function)
        return function

    return declare(first) if callable(first) else declare


def _caller() -> Place:
    frame = sys._getframe(2)
    return Place.of_line(frame.f_code.co_filename, frame.f_lineno)
