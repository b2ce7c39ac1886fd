"""Run guardrails on some values. The result is those values, as the guardrails left them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from retinue_core.missions.guardrails import built_in_guardrail, enforce
from retinue_core.values import from_json, to_json
from retinue_proto.base import Message
from retinue_proto.missions import OnViolation
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_proto.tasks import TaskSpec
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.children import printable_name

log = logging.getLogger(__name__)


class Check(Message, frozen=True):
    guardrail: str
    on_violation: OnViolation


def checks_of(names: Sequence[str], on_violation: OnViolation) -> list[Check]:
    return [Check(name, on_violation) for name in names]


async def guardrail_task(attempt: Attempt, checks: list[Check], values: Mapping[str, Any]) -> TaskSpec:
    names = [check.guardrail for check in checks]
    own = next((name for name in names if built_in_guardrail(name) is None), None)
    return TaskSpec(
        "guardrail",
        printable_name(", ".join(names) or "guardrail"),
        BUILT_IN_ROUTE if own is None else code_route("guardrail", own, None),
        phase="check",
        input=await attempt.store(values, "What the guardrails check"),
        definition=await attempt.pack(checks),
    )


async def run_guardrail(attempt: Attempt) -> None:
    spec, runtime = attempt.grant.spec, attempt.runtime
    checks: list[tuple[Check, Callable[..., Any]]] = []
    for check in await attempt.unpack(spec.definition, list[Check]) or ():
        function = built_in_guardrail(check.guardrail) or runtime.registry.guardrails.get(check.guardrail)
        if function is None:
            reason = f"The worker lacks the guardrail {check.guardrail}. Start one that has it, or abort the session."
            return attempt.release("blocked", reason)
        checks.append((check, function))
    values: dict[str, Any] = await attempt.load(spec.input)
    warnings = []
    try:
        for label in values:
            for check, function in checks:
                # A copy, so that only `sanitize` changes a value, whatever the function does to its argument.
                returned = await runtime.call(function, from_json(to_json(values[label])))
                verdict = enforce(check.guardrail, returned, values[label], check.on_violation)
                values[label] = verdict.value
                if verdict.warning:
                    warnings.append(verdict.warning)
        outcome = await outcomes.completed(attempt, values)
    except Exception as error:
        outcome = outcomes.failed(attempt, error)
    outcome = replace(outcome, warnings=tuple(dict.fromkeys(warnings)))
    for warning in outcome.warnings:
        log.warning("%s", warning, extra={"session": attempt.id.session, "task": attempt.id.task, "step": spec.step})
    return await attempt.finish(outcome)
