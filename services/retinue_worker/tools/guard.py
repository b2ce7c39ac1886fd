"""Guardrails around a model: `input` checks what it is about to read, and `output` what it has written.

They run before the turn is stored, so a transcript holds only what they let through.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.context import Evidence
from retinue_core.formats.values import from_json, to_json
from retinue_core.missions.templates import as_text
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.conversation import Reply, ToolResult, ToolUse, UserMessage
from retinue_proto.file_values import files_in
from retinue_proto.missions import GuardrailPolicy
from retinue_worker.durable.job import Job
from retinue_worker.tools import toolbox
from retinue_worker.tools.guardrails import Checker, checks_of

# The fields of a brief that hold its author's words. The others name sources and files.
_WORDS = ("task", "constraints", "deliverable", "stop_conditions", "data")


class GuardedAgent(Agent, frozen=True):
    """The definition of a mission's reasoning node. Read as a plain Agent, it only lacks this field."""

    guardrails: GuardrailPolicy = GuardrailPolicy()  # For its calls. The mission checks its prompt and its result.


def policies_of(*agents: Agent) -> list[GuardrailPolicy]:
    return list(dict.fromkeys(agent.policies.guardrails for agent in agents if agent.policies.guardrails))


class Guard:
    """`policies` check everything, and `of_calls` only calls. Its methods raise RetinueError for what is blocked."""

    def __init__(
        self, job: Job, policies: Sequence[GuardrailPolicy], of_calls: Sequence[GuardrailPolicy], warnings: list[str]
    ) -> None:
        def checkers(of: Sequence[GuardrailPolicy]) -> tuple[Checker, Checker]:
            input = [check for policy in of for check in checks_of(policy.input, policy.on_violation)]
            output = [check for policy in of for check in checks_of(policy.output, policy.on_violation)]
            return Checker(job, input, warnings), Checker(job, output, warnings)

        self._job = job
        self._given, self._result = own = checkers(policies)
        self._results, self._arguments = checkers([*policies, *of_calls]) if of_calls else own

    async def assignment(
        self, brief: DelegationInput, evidence: Sequence[Evidence]
    ) -> tuple[DelegationInput, Sequence[Evidence]]:
        if not self._given.checks:
            return brief, evidence
        words = {key: value for key, value in from_json(to_json(brief)).items() if key in _WORDS}
        if (checked := await self._given.check(words)) != words:
            if not isinstance(checked, dict) or checked.keys() - _WORDS:
                raise RetinueError("invalid", "A guardrail replaced the brief with another shape. Keep its fields.")
            others = {key: value for key, value in msgspec.structs.asdict(brief).items() if key not in _WORDS}
            brief = DelegationInput(**{"task": "", **others, **checked})
        return brief, [Evidence(e.source_id, e.revision, await self.given_text(e.text)) for e in evidence]

    async def with_files(self, opening: UserMessage, brief: DelegationInput) -> UserMessage:
        """Check the opening's last part. It has the text of the brief's files, which `assignment` has not read."""
        if not (brief.files or files_in(brief.data)):
            return opening
        return replace(opening, parts=(*opening.parts[:-1], await self.given_text(opening.parts[-1])))

    async def given_text(self, text: str) -> str:
        return as_text(await self._given.check(text))

    async def result_text(self, text: str) -> str:
        """Check the text of a file that a call gave."""
        return as_text(await self._results.check(text))

    async def earlier_text(self, turn: UserMessage | ToolResult, text: str) -> str:
        """Check the text of a message that an earlier turn of the thread left unchecked."""
        if isinstance(turn, UserMessage):
            return await self.given_text(text)
        code = self._job.registry.tools.get(turn.name)
        if code and getattr(code.function, "tool_output_guardrails", None):
            raise RetinueError("blocked", "The SDK's guardrails of a tool run only in the turn that called it.")
        return await self.result_text(text)

    @property
    def may_change_output(self) -> bool:
        return any(check.on_violation != "warn" for check in self._result.checks)

    async def result(self, value: Any) -> Any:
        return await self._result.check(value)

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
        shown = await self._job.load(outcome.shown or outcome.result)
        return replace(outcome, result=await self._checked(shown), shown=None)

    async def _checked(self, result: Any) -> bytes:
        return to_json(await self._results.check(result))

    async def _call(self, call: ToolUse) -> ToolUse:
        try:
            arguments = toolbox.arguments_of(call)
        except RetinueError:
            return call  # It is refused, so its arguments go nowhere.
        checked = await self._arguments.check(arguments)
        return call if checked == arguments else replace(call, arguments=to_json(checked).decode())
