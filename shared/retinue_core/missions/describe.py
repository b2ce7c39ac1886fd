"""A compiled mission as JSON data, in the spelling of a MissionConfig."""

import re
from typing import Any

import msgspec

from retinue_core.formats.durations import format_duration
from retinue_proto import missions as compiled


def describe_mission(mission: compiled.Mission) -> dict[str, Any]:
    planner = mission.planner
    return {
        "name": mission.name,
        **({"description": mission.description} if mission.description else {}),
        "goalTemplate": mission.goal,
        "planner": {"strategy": planner.strategy, "style": planner.style, "maxSteps": planner.max_steps},
        "order": [node.id for node in mission.nodes],
        "nodes": {node.id: describe_node(node) for node in mission.nodes},
        "inputSchema": mission.input_schema,
        "returnsSchema": mission.returns_schema,
        "warnings": list(mission.warnings),
    }


def describe_node(node: compiled.MissionNode) -> dict[str, Any]:
    """A GraphNode, with its `phase`, what it `waitsFor`, and whether it is an `anchor`. What is unset is left out."""
    executor, retry, policies = node.executor, node.retry, node.policies
    model = executor.model if isinstance(executor, compiled.ReasoningExecutor | compiled.AgentExecutor) else None
    iterates = isinstance(executor, compiled.ReasoningExecutor) and executor.most_turns > 1
    return _set_fields(
        id=node.id,
        type=node.type,
        phase=node.phase,
        waitsFor=node.waits_for,
        anchor=node.anchor and {"required": node.anchor.required},
        executorConfig=_executor_config(executor),
        executionMode="react_bounded" if iterates else "single_turn",
        effectClass=node.effect_class,
        llm=model and {"model": model},
        timeout=node.timeout and round(node.timeout * 1000),
        retryPolicy=None
        if retry.max_attempts == 1
        else {"maxAttempts": retry.max_attempts, "backoff": retry.backoff, "backoffMs": round(retry.delay * 1000)},
        guardrailPolicy=policies.guardrails and _as_written(policies.guardrails),
        memoryPolicy=policies.memory and _memory(policies.memory),
        discoveryPolicy=policies.discovery and _as_written(policies.discovery),
        personaPolicy=policies.personality and _as_written(policies.personality),
    )


def _executor_config(executor: compiled.Executor) -> dict[str, Any]:
    match executor:
        case compiled.ReasoningExecutor():
            return _set_fields(
                instructions=executor.instructions,
                tools=executor.tools,
                maxInternalIterations=executor.max_iterations,
                parallelTools=executor.parallel_tools,
                temperature=executor.temperature,
                maxTokens=executor.max_tokens,
            )
        case compiled.ToolExecutor() | compiled.ReceiveExecutor():
            return _as_written(executor)
        case compiled.HumanExecutor(prompt, terms):
            ladder = [{"at": format_duration(step.at), "to": list(step.to)} for step in terms.escalation or ()]
            deadline = format_duration(terms.seconds)
            return {"prompt": prompt, "to": list(terms.to), "deadline": deadline, "escalation": ladder}
        case compiled.GuardrailExecutor(guardrails, on_violation):
            return {"guardrailIds": list(guardrails), "onViolation": on_violation}
        case compiled.RouterExecutor(routes):
            return {"routes": [{"when": route.when, "to": route.to} for route in routes]}
        case compiled.SubgraphExecutor(mission, input):
            return _set_fields(graphId=mission, inputMapping=input)
        case compiled.AgentExecutor(agent, brief, best_of):
            return _set_fields(agent=agent, **brief, bestOf=msgspec.json.decode(msgspec.json.encode(best_of)))


def _memory(memory: compiled.MemoryPolicy) -> dict[str, Any]:
    own_scope = None if memory.read_scope == memory.write_scope else memory.read_scope
    return {
        "consistency": memory.consistency,
        "scope": memory.write_scope,
        "read": _set_fields(maxTraces=memory.max_traces, scope=own_scope),
        "write": {"autoEncode": memory.writes},
    }


def _as_written(part: msgspec.Struct) -> dict[str, Any]:
    """For a part that is stored with the fields that it is written with."""
    return _set_fields(**msgspec.structs.asdict(part))


def _set_fields(**fields: Any) -> dict[str, Any]:
    """The fields that are not None, in camelCase, and with a list for each tuple."""
    return {
        re.sub("_(.)", lambda hump: hump[1].upper(), name): list(value) if isinstance(value, tuple) else value
        for name, value in fields.items()
        if value is not None
    }
