"""Run guardrails on some values. The result is those values, as the guardrails left them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from retinue_core.formats.values import from_json, to_json
from retinue_core.missions.guardrails import built_in_guardrail, enforce
from retinue_proto.base import Message, RetinueError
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


def route_for(guardrails: Sequence[str]) -> str:
    own = next((name for name in guardrails if built_in_guardrail(name) is None), None)
    return BUILT_IN_ROUTE if own is None else code_route("guardrail", own, None)


async def guardrail_task(attempt: Attempt, checks: list[Check], values: Mapping[str, Any]) -> TaskSpec:
    names = [check.guardrail for check in checks]
    return TaskSpec(
        "guardrail",
        printable_name(", ".join(names) or "guardrail"),
        route_for(names),
        phase="check",
        input=await attempt.store(values, "What the guardrails check"),
        definition=await attempt.pack(checks),
    )


async def run_guardrail(attempt: Attempt) -> None:
    spec = attempt.grant.spec
    warnings: list[str] = []
    checker = Checker(attempt, await attempt.unpack(spec.definition, list[Check]) or [], warnings)
    if not checker.can_run():
        return
    values: dict[str, Any] = await attempt.load(spec.input)
    try:
        outcome = await outcomes.completed(attempt, {key: await checker.check(value) for key, value in values.items()})
    except RetinueError as error:
        outcome = outcomes.failed(attempt, error)
    await attempt.finish(replace(outcome, warnings=tuple(warnings)))


class Checker:
    """Runs some guardrails in order, and adds to `warnings` each new objection that does not block."""

    def __init__(self, attempt: Attempt, checks: list[Check], warnings: list[str]) -> None:
        self.checks = checks
        self._attempt = attempt
        self._warnings = warnings

    def can_run(self) -> bool:
        """If not, the task has been handed back as blocked."""
        lacking = next((check.guardrail for check in self.checks if self._function(check) is None), None)
        if lacking:
            reason = f"The worker lacks the guardrail {lacking}. Start one that has it, or abort the session."
            self._attempt.release("blocked", reason)
        return not lacking

    async def check(self, value: Any) -> Any:
        """The value to go on with. Raises RetinueError, also for a guardrail that raises."""
        attempt = self._attempt
        for check in self.checks:
            function = self._function(check)
            assert function
            try:
                # A copy, so that only `sanitize` changes a value, whatever the function does to its argument.
                returned = await attempt.runtime.call(function, from_json(to_json(value)))
            except Exception as error:
                problem = outcomes.failed(attempt, error).error
                assert problem
                raise RetinueError(problem.code, problem.message) from None
            verdict = enforce(check.guardrail, returned, value, check.on_violation)
            value = verdict.value
            if verdict.warning and verdict.warning not in self._warnings:
                self._warnings.append(verdict.warning)
                where = {"session": attempt.id.session, "task": attempt.id.task, "step": attempt.grant.spec.step}
                log.warning("%s", verdict.warning, extra=where)
        return value

    def _function(self, check: Check) -> Callable[..., Any] | None:
        return built_in_guardrail(check.guardrail) or self._attempt.runtime.registry.guardrails.get(check.guardrail)
