"""A mission's guardrails inside a reasoning node: `output` checks each call's arguments, and `input` its result.

They run before the turn is stored, so a transcript holds only what they let through.
"""

from typing import Any

from msgspec.structs import replace

from retinue_core.formats.values import to_json
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Agent
from retinue_proto.conversation import Reply, ToolUse
from retinue_proto.missions import GuardrailPolicy
from retinue_worker.durable.job import Job
from retinue_worker.tools import toolbox
from retinue_worker.tools.guardrails import Checker, checks_of


class GuardedAgent(Agent, frozen=True):
    """The definition of a job. Read as a plain Agent, it only lacks this field."""

    guardrails: GuardrailPolicy = GuardrailPolicy()


class Guard:
    """Its methods raise RetinueError for what is blocked."""

    def __init__(self, job: Job, policy: GuardrailPolicy, warnings: list[str]) -> None:
        self._job = job
        self._arguments = Checker(job, checks_of(policy.output, policy.on_violation), warnings)
        self._results = Checker(job, checks_of(policy.input, policy.on_violation), warnings)

    async def reply(self, reply: Reply) -> Reply:
        if not self._arguments.checks:
            return reply
        return replace(reply, tool_calls=tuple([await self._call(call) for call in reply.tool_calls]))

    async def outcome(self, outcome: Outcome) -> Outcome:
        if not self._results.checks:
            return outcome
        if outcome.edited_args is not None:
            outcome = replace(outcome, edited_args=await self._checked(await self._job.load(outcome.edited_args)))
        if outcome.error:
            message = str(await self._results.check(outcome.error.message))
            return replace(outcome, error=replace(outcome.error, message=message))
        return replace(outcome, result=await self._checked(await self._job.load(outcome.result)))

    async def _checked(self, result: Any) -> bytes:
        return to_json(await self._results.check(result))

    async def _call(self, call: ToolUse) -> ToolUse:
        try:
            arguments = toolbox.arguments_of(call)
        except RetinueError:
            return call  # It is refused, so its arguments go nowhere.
        checked = await self._arguments.check(arguments)
        return call if checked == arguments else replace(call, arguments=to_json(checked).decode())
