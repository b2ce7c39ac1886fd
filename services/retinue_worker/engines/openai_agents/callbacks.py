"""Copies of an agent's guardrails and hooks that run once each, and are given the user's own agent and tools."""

import functools
from dataclasses import replace
from typing import Any, Literal, TypeVar

import agents as sdk

from retinue_core.project.sdk_agents import SdkAgent
from retinue_proto.base import Message
from retinue_worker.durable.children import printable_name
from retinue_worker.libraries.steps import Steps
from retinue_worker.libraries.user_context import jsonable

ToolGuardrail = TypeVar("ToolGuardrail", sdk.ToolInputGuardrail[Any], sdk.ToolOutputGuardrail[Any])
_HOOKS = [name for name in vars(sdk.lifecycle.AgentHooksBase) if name.startswith("on_")]


class GuardrailRecord(Message, frozen=True):
    """The record of one guardrail's check."""

    action: Literal["allow", "reject", "stop"]
    info: Any = None
    message: str = ""  # What the model is told in place of a rejected call's result.


def guardrails(steps: Steps, agent: SdkAgent) -> dict[str, Any]:
    """The guardrail fields of the agent's copy. Input guardrails end before the first model call.

    So one that trips has spent nothing.
    """

    def recorded(guardrail: Any, kind: str, **changes: Any) -> Any:
        async def check(context: Any, _: SdkAgent, subject: Any) -> sdk.GuardrailFunctionOutput:
            async def work() -> Any:
                output = (await guardrail.run(agent=agent, context=context, **{kind: subject})).output
                return GuardrailRecord("stop" if output.tripwire_triggered else "allow", jsonable(output.output_info))

            name = f"guardrail {printable_name(guardrail.get_name())} of {kind}"
            verdict = GuardrailRecord(**await steps.once(name, work))
            return sdk.GuardrailFunctionOutput(verdict.info, verdict.action == "stop")

        return replace(guardrail, guardrail_function=check, name=guardrail.get_name(), **changes)

    return {
        "input_guardrails": [recorded(g, "input", run_in_parallel=False) for g in agent.input_guardrails],
        "output_guardrails": [recorded(g, "agent_output") for g in agent.output_guardrails],
    }


def tool_guardrail(steps: Steps, agent: SdkAgent, guardrail: ToolGuardrail) -> ToolGuardrail:
    async def check(data: Any) -> sdk.ToolGuardrailFunctionOutput:
        async def work() -> Any:
            output = await guardrail.run(replace(data, agent=agent))
            if output.behavior["type"] == "reject_content":
                return GuardrailRecord("reject", jsonable(output.output_info), output.behavior["message"])
            return GuardrailRecord(
                "allow" if output.behavior["type"] == "allow" else "stop", jsonable(output.output_info)
            )

        name = f"guardrail {printable_name(guardrail.get_name())} of {printable_name(data.context.tool_call_id)}"
        verdict, make = GuardrailRecord(**await steps.once(name, work)), sdk.ToolGuardrailFunctionOutput
        if verdict.action == "reject":
            return make.reject_content(verdict.message, verdict.info)
        return make.allow(verdict.info) if verdict.action == "allow" else make.raise_exception(verdict.info)

    return replace(guardrail, guardrail_function=check, name=guardrail.get_name())


def hooks(steps: Steps, own: sdk.AgentHooks[Any] | None, originals: dict[int, object]) -> sdk.AgentHooks[Any] | None:
    """`originals` maps the identity of each copy to what it was copied from."""
    if own is None:
        return None

    async def run(name: str, context: Any, *args: Any, **kwargs: Any) -> None:
        async def work() -> None:
            named = {key: originals.get(id(value), value) for key, value in kwargs.items()}
            await getattr(own, name)(context, *(originals.get(id(value), value) for value in args), **named)

        await steps.once(f"hook {name} {printable_name(getattr(context, 'tool_call_id', ''))}".strip(), work)

    recorded: sdk.AgentHooks[Any] = sdk.AgentHooks()
    for name in _HOOKS:
        if getattr(getattr(own, name), "__func__", None) is not getattr(sdk.lifecycle.AgentHooksBase, name):
            setattr(recorded, name, functools.partial(run, name))
    return recorded
