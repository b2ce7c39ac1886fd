"""Which offers this worker can take, and which handler runs each."""

from collections.abc import Awaitable, Callable

from retinue_core.project.registry import Registry
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_worker.agents_sdk import run_sdk_agent, run_sdk_tool
from retinue_worker.attempt import Attempt
from retinue_worker.kinds.best_of import run_best_of
from retinue_worker.kinds.board import run_board_post, run_board_read
from retinue_worker.kinds.colleague import run_colleague
from retinue_worker.kinds.guardrail import run_guardrail
from retinue_worker.kinds.model_agent import run_model_agent
from retinue_worker.kinds.python_agent import run_python_agent
from retinue_worker.kinds.tool import run_mcp_tool, run_tool
from retinue_worker.missions.runner import run_mission

Handler = Callable[[Attempt], Awaitable[None]]

_BY_KIND: dict[str, Handler] = {
    "mission": run_mission,
    "best_of": run_best_of,
    "colleague": run_colleague,
    "guardrail": run_guardrail,
}
_BY_RUNTIME: dict[str, Handler] = {"python": run_python_agent, "model": run_model_agent, "openai-agents": run_sdk_agent}
_BUILT_IN_TOOLS: dict[str, Handler] = {"board_post": run_board_post, "board_read": run_board_read}


def routes_of(registry: Registry) -> tuple[str, ...]:
    return (
        BUILT_IN_ROUTE,
        *(code_route("agent", code.name, code.version) for code in registry.agents.values()),
        *(code_route("tool", code.name, code.version) for code in registry.tools.values()),
        *(code_route("grader", name, None) for name in registry.graders),
        *(code_route("guardrail", name, None) for name in registry.guardrails),
        *(code_route("answers", name, registry.agents[name].version) for name in registry.colleague_handlers),
    )


def handler_of(attempt: Attempt) -> Handler:
    spec = attempt.grant.spec
    if attempt.agent:
        return _BY_RUNTIME[attempt.agent.runtime]
    if spec.kind == "tool":
        if spec.route == BUILT_IN_ROUTE:
            return _BUILT_IN_TOOLS.get(spec.name, run_mcp_tool)
        return run_tool if attempt.runtime.registry.tools[spec.name].runtime == "python" else run_sdk_tool
    return _BY_KIND[spec.kind]
