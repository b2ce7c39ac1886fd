"""The definition's guardrails. Each check is part of a step, so a replay runs none."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from retinue.context import Evidence
from retinue_core.missions.templates import as_text
from retinue_proto.briefs import DelegationInput
from retinue_proto.conversation import Reply, UserMessage
from retinue_worker.libraries.steps import Steps
from retinue_worker.llm import prompts
from retinue_worker.tools.guard import Guard


class Checks:
    def __init__(self, steps: Steps, guard: Guard) -> None:
        """`guard` adds its warnings to the replay's."""
        agent = steps.replay.job.agent
        assert agent
        self._steps, self.guard, self.may_change_output = steps, guard, guard.may_change_output
        self._has_any, self._is_typed = bool(agent.policies.guardrails), agent.output_schema is not None

    async def once(self, name: str, work: Callable[[], Awaitable[object]]) -> Any:
        """A step that keeps the warnings of the checks in it."""
        warnings = self._steps.replay.warnings

        async def with_warnings() -> object:
            before = len(warnings)
            return await work(), warnings[before:]

        result, recorded = await self._steps.once(name, with_warnings)
        warnings += (warning for warning in recorded if warning not in warnings)
        return result

    async def checked(self, what: str, work: Callable[[], Awaitable[object]]) -> Any:
        """With guardrails, `work` is a step and this gives the JSON form of its result."""
        return await (self.once(f"guardrails of {what}", work) if self._has_any else work())

    async def opening(self, brief: DelegationInput, evidence: Sequence[Evidence]) -> UserMessage:
        brief, evidence = await self.guard.assignment(brief, evidence)
        opening = await prompts.with_files(self._steps.replay.job, brief, evidence)
        return await self.guard.with_files(opening, brief)

    async def result(self, result: Any) -> Any:
        return await self.checked("the result", lambda: self.guard.result(result))

    async def reply(self, reply: Reply) -> Reply:
        """Call it within the model call's step, so that the record holds only what the guardrails let through."""
        if reply.tool_calls or not self._has_any:
            return await self.guard.reply(reply)
        written = self.read(reply.text)
        checked = await self.guard.result(written)
        return reply if checked == written else replace(reply, text=as_text(checked))

    def read(self, text: str) -> Any:
        """The value that an answer in text stands for."""
        return prompts.read_output(text, {}) if self._is_typed else text
