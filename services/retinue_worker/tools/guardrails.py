"""Run guardrails on some values. The result is those values, as the guardrails left them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from retinue_core.formats.values import from_json, to_json
from retinue_core.missions.guardrails import built_in_guardrail, enforce
from retinue_proto.base import Message, RetinueError
from retinue_proto.missions import OnViolation, route_for
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable import outcomes
from retinue_worker.durable.children import printable_name
from retinue_worker.durable.job import Job

log = logging.getLogger(__name__)


class Check(Message, frozen=True):
    guardrail: str
    on_violation: OnViolation


def checks_of(names: Sequence[str], on_violation: OnViolation) -> list[Check]:
    return [Check(name, on_violation) for name in names]


async def guardrail_task(job: Job, checks: list[Check], values: Mapping[str, Any]) -> TaskSpec:
    names = [check.guardrail for check in checks]
    return TaskSpec(
        "guardrail",
        printable_name(", ".join(names) or "guardrail"),
        route_for(names),
        phase="check",
        input=await job.store(values, "What the guardrails check"),
        definition=await job.pack(checks),
    )


async def run_guardrail(job: Job) -> None:
    spec = job.spec
    warnings: list[str] = []
    checker = Checker(job, await job.unpack(spec.definition, list[Check]) or [], warnings)
    values: dict[str, Any] = await job.load(spec.input)
    try:
        outcome = await outcomes.completed(job, {key: await checker.check(value) for key, value in values.items()})
    except RetinueError as error:
        outcome = outcomes.failed(job, error)
    await job.finish(replace(outcome, warnings=tuple(warnings)))


class Checker:
    """Runs some guardrails in order, and adds to `warnings` each new objection that does not block.

    On a worker that lacks one of them, making it blocks the task.
    """

    def __init__(self, job: Job, checks: list[Check], warnings: list[str]) -> None:
        self.checks = checks
        self._job = job
        self._warnings = warnings
        self._functions = [self._function(check.guardrail) for check in checks]

    async def check(self, value: Any) -> Any:
        """The value to go on with. Raises RetinueError, also for a guardrail that raises."""
        job = self._job
        for check, function in zip(self.checks, self._functions, strict=True):
            try:
                # A copy, so that only `sanitize` changes a value, whatever the function does to its argument.
                returned = await job.run(function, from_json(to_json(value)))
            except Exception as error:
                problem = outcomes.failed(job, error).error
                assert problem
                raise RetinueError(problem.code, problem.message) from None
            verdict = enforce(check.guardrail, returned, value, check.on_violation)
            value = verdict.value
            if verdict.warning and verdict.warning not in self._warnings:
                self._warnings.append(verdict.warning)
                where = {"session": job.session, "task": job.task, "step": job.spec.step}
                log.warning("%s", verdict.warning, extra=where)
        return value

    def _function(self, name: str) -> Callable[..., Any]:
        function = built_in_guardrail(name) or self._job.registry.guardrails.get(name)
        if function is None:
            self._job.block(f"The worker lacks the guardrail {name}. Start one that has it, or abort the session.")
        return function
