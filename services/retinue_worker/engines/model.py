"""An agent that a model drives.

    model --reply with calls--> tools --all ended--> model --reply with none--> its result
      `--provider error--> back-off --timer--> model

A reply is committed together with the tasks that its calls start, so neither can exist without the other.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from retinue_core.schemas.validation import checking
from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Agent, Model
from retinue_proto.conversation import Reply, ToolResult, ToolUse, Turn
from retinue_proto.missions import GuardrailPolicy
from retinue_proto.tasks import Wait
from retinue_worker.durable import outcomes
from retinue_worker.durable.backoff import back_off
from retinue_worker.durable.job import Job, Progress
from retinue_worker.llm import prompts
from retinue_worker.llm.bounds import bound_of_prompt, bound_of_turns
from retinue_worker.llm.call import call_model, retry_delay
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, Prompt
from retinue_worker.llm.transcript import Transcript
from retinue_worker.tools import results, toolbox
from retinue_worker.tools.guard import Guard, GuardedAgent


class LoopCheckpoint(msgspec.Struct, omit_defaults=True):
    """As in a Message, a default is not stored, so changing one changes the format."""

    first_call: int = 0  # The number of the latest reply's first tool call.
    failures: int = 0  # Of the request being made.
    repairs: int = 0
    repeated_handoffs: int = 0  # Of the session that this one retries.
    # The provider counted this many tokens for this many turns, so only the later ones need a guess.
    counted_tokens: int = 0
    counted_turns: int = 0
    warnings: list[str] = []  # Of guardrails.


async def run_model_agent(job: Job) -> None:
    checkpoint = await job.checkpoint(LoopCheckpoint)
    definition = await job.unpack(job.spec.definition, GuardedAgent)
    guard = Guard(job, definition.guardrails if definition else GuardrailPolicy(), checkpoint.warnings)
    await _Loop(job, await job.cached(Transcript, Transcript.read), checkpoint, guard).run()


class _Loop:
    def __init__(self, job: Job, transcript: Transcript, checkpoint: LoopCheckpoint, guard: Guard) -> None:
        assert job.agent
        self._job = job
        self._transcript = transcript
        self._turns = transcript.turns
        self._checkpoint = checkpoint
        self._guard = guard
        # After a hand-off too: the caller was promised the output of the agent that it asked.
        self._output_schema = job.agent.output_schema

    @property
    def _speaker(self) -> Agent:
        assert self._job.speaker
        return self._job.speaker

    async def run(self) -> None:
        try:
            if not self._turns:
                await self._open()
            while self._job.is_held:
                if not isinstance(latest := self._turns[-1], Reply):
                    await self._take_a_turn()
                elif self._speaker.parallel_tools is False and self._unstarted(latest):
                    await self._start_calls(latest)
                else:
                    await self._collect_results(latest.tool_calls)
        except RetinueError as error:
            await self._finish(outcomes.failed(self._job, error))

    async def _open(self) -> None:
        """A retry goes on from the earlier conversation, with the hand-offs that it had made."""
        job, checkpoint = self._job, self._checkpoint
        earlier = await Transcript.rewound(job)
        if not earlier:
            return self._turns.append(prompts.opening(*await job.assignment()))
        *before, reply = earlier
        assert isinstance(reply, Reply)
        calls = [call for turn in before if isinstance(turn, Reply) for call in turn.tool_calls]
        answered = {turn.call_id for turn in before if isinstance(turn, ToolResult) and not turn.is_error}
        handoffs = [call for call in calls if call.name == toolbox.HANDOFF and call.id in answered]
        for call in handoffs[checkpoint.repeated_handoffs :]:
            checkpoint.repeated_handoffs += 1
            await job.hand_off(toolbox.handoff_target(self._speaker, call), await self._progress())
        self._turns += earlier
        checkpoint.first_call = len(calls)
        return await self._start_calls(reply)

    async def _take_a_turn(self) -> None:
        job, checkpoint, speaker = self._job, self._checkpoint, self._speaker
        is_last = speaker.max_turns and self._turns.tally().replies + 1 >= speaker.max_turns
        try:
            answer = await self._ask(may_call_tools=not is_last)
        except RetinueError as error:
            checkpoint.failures += 1
            await back_off(job, retry_delay(error, checkpoint.failures), error.code, await self._progress())
        checkpoint.failures = 0
        if is_last and answer.reply.tool_calls:
            message = f"The model called a tool on the last of its {speaker.max_turns} turns. Raise `maxIterations`."
            raise RetinueError("max_iterations", message)
        reply = await self._guard.reply(answer.reply)
        checkpoint.counted_tokens, checkpoint.counted_turns = answer.usage.input_tokens, len(self._turns)
        self._turns.append(reply)
        await (self._start_calls(reply) if reply.tool_calls else self._conclude(reply))

    async def _ask(self, may_call_tools: bool) -> Answer[Reply]:
        job, speaker, turns = self._job, self._speaker, self._transcript.for_model()
        tools = await toolbox.offers(job, speaker) if may_call_tools else []
        prompt = Prompt(speaker.prompt, turns, tools, self._output_schema, speaker.parallel_tools, speaker.temperature)
        backend = ProjectModel(job, speaker.model, speaker.max_tokens, "the step's `maxTokens`")
        return await call_model(job, backend, prompt, self._input_bound(prompt, backend.model), await self._progress())

    def _input_bound(self, prompt: Prompt, model: Model) -> int:
        checkpoint = self._checkpoint
        if not checkpoint.counted_tokens:
            return bound_of_prompt(prompt, model)
        return checkpoint.counted_tokens + bound_of_turns(prompt.turns[checkpoint.counted_turns :])

    def _unstarted(self, reply: Reply) -> list[tuple[int, ToolUse]]:
        calls = enumerate(reply.tool_calls[: limits.CALLS_PER_TURN], self._checkpoint.first_call)
        return [(n, call) for n, call in calls if call.name != toolbox.HANDOFF and n not in self._job.journal.children]

    async def _start_calls(self, reply: Reply) -> None:
        at_once = 1 if self._speaker.parallel_tools is False else None
        spawns = [
            replace(await toolbox.task_for(self._job, self._speaker, call), call=number)
            for number, call in self._unstarted(reply)[:at_once]
        ]
        wait = Wait(on_spawned=tuple(range(len(spawns)))) if spawns else None
        await self._job.commit(await self._progress(), phase="tools", spawns=tuple(spawns), wait=wait)

    async def _conclude(self, reply: Reply) -> None:
        try:
            result = await checking(prompts.read_output, reply.text, self._output_schema)
        except RetinueError as fault:
            self._turns.append(prompts.repair(fault, self._checkpoint.repairs))
            self._checkpoint.repairs += 1
            await self._job.commit(await self._progress())
        else:
            await self._finish(await outcomes.completed(self._job, result))

    async def _collect_results(self, calls: tuple[ToolUse, ...]) -> None:
        """Every call gets exactly one result, in order, or the provider would reject the next request."""
        journal = self._job.journal
        told: list[ToolResult | None] = []
        for place, call in enumerate(calls):
            child = journal.children.get(self._checkpoint.first_call + place)
            if child is None:
                told.append(None if place < limits.CALLS_PER_TURN else results.refused(call, results.TOO_MANY_CALLS))
                continue
            results.raise_if_fatal(self._speaker, call, journal.outcomes[child.id])
            outcome = await self._guard.outcome(journal.outcomes[child.id])
            told.append(await results.result_of(self._job, call, child.id, outcome))
        self._checkpoint.first_call += len(calls)
        for place in [place for place, result in enumerate(told) if result is None]:
            try:
                return await self._hand_off(calls, place, told)
            except RetinueError as error:
                told[place] = results.refused(calls[place], error.problem)
        return self._turns.extend(filter(None, told))

    async def _hand_off(self, calls: tuple[ToolUse, ...], place: int, told: list[ToolResult | None]) -> None:
        """It comes after the turn's other calls have ended, and is committed with all their results."""
        call = calls[place]
        target = toolbox.handoff_target(self._speaker, call)
        turn = [
            result or results.refused(other, results.ONE_HANDOFF) for result, other in zip(told, calls, strict=True)
        ]
        turn[place] = ToolResult(call.id, call.name, f"{target} has this conversation from here on.")
        self._checkpoint.counted_tokens = 0  # The instructions and the tools are about to change.
        await self._job.hand_off(target, await self._progress(turn))
        self._turns += turn

    async def _finish(self, outcome: Outcome) -> None:
        outcome = replace(outcome, warnings=tuple(self._checkpoint.warnings))
        # Results that no request carried are left out, or a retry would take it that the model had heard them.
        has_replied = bool(self._turns) and isinstance(self._turns[-1], Reply)
        await self._job.commit(await self._progress() if has_replied else Progress(), outcome=outcome)

    async def _progress(self, more: Sequence[Turn] = ()) -> Progress:
        return Progress(await self._transcript.unrecorded(self._job, more), await self._job.pack(self._checkpoint))
