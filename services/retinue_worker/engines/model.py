"""An agent that a model drives.

    model --reply with calls--> tools --all ended--> model --reply with none--> its result
      `--provider error--> back-off --timer--> model

A reply is committed together with the tasks that its calls start, so neither can exist without the other.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from retinue.context import Evidence
from retinue_core.missions.templates import as_text
from retinue_core.schemas.validation import checking
from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.conversation import Reply, ToolResult, ToolUse, Turn, UserMessage
from retinue_proto.memory import MemoryNote
from retinue_proto.tasks import Wait
from retinue_worker.durable import outcomes
from retinue_worker.durable.backoff import back_off
from retinue_worker.durable.job import Job, Progress
from retinue_worker.durable.turn import STEERED
from retinue_worker.llm import memory, prompts, threads
from retinue_worker.llm.call import retry_delay
from retinue_worker.llm.compaction import ask_about
from retinue_worker.llm.disclosure import Disclosure, disclosure_of, has_deltas, voice_of
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, Prompt
from retinue_worker.llm.transcript import Transcript
from retinue_worker.llm.view import Count
from retinue_worker.tools import results, toolbox
from retinue_worker.tools.guard import Guard, GuardedAgent, policies_of


class LoopCheckpoint(msgspec.Struct, omit_defaults=True):
    """As in a Message, a default is not stored, so changing one changes the format."""

    first_call: int = 0  # The number of the latest reply's first tool call.
    failures: int = 0  # Of the request being made.
    repairs: int = 0
    repeated_handoffs: int = 0  # Of the session that this one retries.
    # These two and `count_is_estimate` are the view's Count.
    counted_tokens: int = 0
    counted_turns: int = 0
    warnings: list[str] = []  # Of guardrails.
    count_is_estimate: bool = False


async def run_model_agent(job: Job) -> None:
    checkpoint = await job.checkpoint(LoopCheckpoint)
    definition = await job.unpack(job.spec.definition, GuardedAgent)
    await _Loop(job, await job.cached(Transcript, _read_transcript), checkpoint, definition).run()


async def _read_transcript(job: Job) -> Transcript:
    assert job.agent and job.speaker
    guard = Guard(job, policies_of(job.agent, job.speaker), [], [])
    return await Transcript.read(job, earlier=await threads.earlier_turns(job, guard.earlier_text))


class _Loop:
    def __init__(
        self, job: Job, transcript: Transcript, checkpoint: LoopCheckpoint, definition: GuardedAgent | None
    ) -> None:
        assert job.agent
        self._job = job
        self._transcript = transcript
        self._turns, self._view = transcript.turns, transcript.view
        counted_turns = self._view.brief + checkpoint.counted_turns
        self._view.count = Count(checkpoint.counted_tokens, counted_turns, checkpoint.count_is_estimate)
        self._checkpoint = checkpoint
        self._step_guardrails = [definition.guardrails] if definition else []
        # After a hand-off too: the caller was promised the output of the agent that it asked.
        self._agent = job.agent
        self._guard = self._guard_of_speaker()

    def _guard_of_speaker(self) -> Guard:
        """A hand-off is no way round the guardrails of the agent on which the job started."""
        policies = policies_of(self._agent, self._speaker)
        return Guard(self._job, policies, self._step_guardrails, self._checkpoint.warnings)

    @property
    def _speaker(self) -> Agent:
        assert self._job.speaker
        return self._job.speaker

    @property
    def _disclosure(self) -> Disclosure:
        return disclosure_of(self._job, self._guard.may_change_output)

    async def run(self) -> None:
        try:
            if not self._transcript.own_turns:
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
        earlier, summaries = await Transcript.rewound(job)
        if not earlier:
            return self._turns.append(await self._opening(*await job.assignment()))
        *before, reply = earlier
        assert isinstance(reply, Reply)
        calls = [call for turn in before if isinstance(turn, Reply) for call in turn.tool_calls]
        answered = {turn.call_id for turn in before if isinstance(turn, ToolResult) and not turn.is_error}
        handoffs = [call for call in calls if call.name == toolbox.HANDOFF and call.id in answered]
        for call in handoffs[checkpoint.repeated_handoffs :]:
            checkpoint.repeated_handoffs += 1
            await job.hand_off(toolbox.handoff_target(self._speaker, call), await self._progress())
        self._turns += earlier
        self._view.restore(summaries)
        checkpoint.first_call, self._guard = len(calls), self._guard_of_speaker()
        return await self._start_calls(reply)

    async def _opening(self, brief: DelegationInput, evidence: Sequence[Evidence]) -> UserMessage:
        job, guard, policy = self._job, self._guard, self._agent.policies.memory
        brief, evidence = await guard.assignment(brief, evidence)
        opening = await guard.with_files(await prompts.with_files(job, brief, evidence), brief)
        if policy and (notes := await memory.recall(job, memory.owner_of(self._agent.name), policy, brief.task)):
            recalled = memory.recalled_part([await guard.given_text(note) for note in notes])
            return replace(opening, parts=(*opening.parts, recalled))
        return opening

    async def _take_a_turn(self) -> None:
        job, checkpoint, speaker = self._job, self._checkpoint, self._speaker
        is_last = speaker.max_turns and self._turns.tally().replies + 1 >= speaker.max_turns
        try:
            answer = await self._ask(may_call_tools=not is_last)
        except RetinueError as error:
            if error.code == STEERED:
                return self._turns.extend(await threads.steering_messages(job, self._opening))
            checkpoint.failures += 1
            await back_off(job, retry_delay(error, checkpoint.failures), error.code, await self._progress())
        checkpoint.failures = 0
        if is_last and answer.reply.tool_calls:
            message = f"The model called a tool on the last of its {speaker.max_turns} turns. Raise `maxIterations`."
            raise RetinueError("max_iterations", message)
        if not answer.reply.tool_calls:
            return await self._conclude(answer.reply)
        self._turns.append(reply := await self._guard.reply(answer.reply))
        if self._disclosure == "live":
            self._transcript.stream_reply(job, has_deltas(job, speaker))
        return await self._start_calls(reply)

    async def _ask(self, may_call_tools: bool) -> Answer[Reply]:
        job, speaker, schema = self._job, self._speaker, self._agent.output_schema
        tools = await toolbox.offers(job, speaker) if may_call_tools else []
        frame = Prompt(speaker.prompt, (), tools, schema, speaker.parallel_tools, speaker.temperature)
        backend = ProjectModel(job, speaker.model, speaker.max_tokens, "the step's `maxTokens`")
        voice = voice_of(self._disclosure)
        return await ask_about(
            job, self._view, frame, speaker.model, backend, self._progress, speaker.compaction, voice
        )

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
        schema = self._agent.output_schema
        try:
            written = await checking(prompts.read_output, reply.text, schema)
        except RetinueError as fault:
            self._job.narrator.reset()
            self._turns.append(_saying(reply, reply.text, await self._guard.result(reply.text)))
            self._turns.append(prompts.repair(fault, self._checkpoint.repairs))
            self._checkpoint.repairs += 1
            return await self._job.commit(await self._progress())
        result = await self._guard.result(written)
        self._turns.append(_saying(reply, written, result))
        outcome = await outcomes.completed(self._job, result, None if result is written else schema)
        if self._disclosure != "never" and not outcome.error:
            self._transcript.stream_reply(self._job, has_deltas(self._job, self._speaker))
        return await self._finish(outcome, () if outcome.error else self._notes(result))

    def _notes(self, result: object) -> tuple[MemoryNote, ...]:
        policy, opening = self._agent.policies.memory, self._turns[self._view.brief]
        assert isinstance(opening, UserMessage)
        if policy is None or not policy.writes:
            return ()
        return (memory.note_of_job(self._agent.name, policy, opening.parts[0], result),)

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
            told.append(await results.result_of(self._job, call, child.id, outcome, self._guard.result_text))
        self._checkpoint.first_call += len(calls)
        for place in [place for place, result in enumerate(told) if result is None]:
            try:
                return await self._hand_off(calls, place, told)
            except RetinueError as error:
                told[place] = results.refused(calls[place], error.problem)
        return self._turns.extend(filter(None, told))

    async def _hand_off(self, calls: tuple[ToolUse, ...], place: int, told: list[ToolResult | None]) -> None:
        """A hand-off comes after the reply's other calls have ended, and is committed with all their results."""
        call = calls[place]
        target = toolbox.handoff_target(self._speaker, call)
        turn = [
            result or results.refused(other, results.ONE_HANDOFF) for result, other in zip(told, calls, strict=True)
        ]
        turn[place] = ToolResult(call.id, call.name, f"{target} has this conversation from here on.")
        self._view.count = Count()  # The instructions and the tools are about to change.
        await self._job.hand_off(target, await self._progress(turn))
        self._turns += turn
        self._guard = self._guard_of_speaker()

    async def _finish(self, outcome: Outcome, notes: tuple[MemoryNote, ...] = ()) -> None:
        outcome = replace(outcome, warnings=tuple(self._checkpoint.warnings))
        # Results that no request carried are left out, or a retry would take it that the model had heard them.
        has_replied = bool(self._turns) and isinstance(self._turns[-1], Reply)
        await self._job.commit(await self._progress() if has_replied else Progress(), memories=notes, outcome=outcome)

    async def _progress(self, more: Sequence[Turn] = ()) -> Progress:
        checkpoint = self._checkpoint
        checkpoint.counted_tokens, checkpoint.counted_turns, checkpoint.count_is_estimate = self._view.count
        checkpoint.counted_turns = max(checkpoint.counted_turns - self._view.brief, 0)
        return Progress(await self._transcript.unrecorded(self._job, more), await self._job.pack(self._checkpoint))


def _saying(reply: Reply, written: object, checked: object) -> Reply:
    """The reply as the guardrails left it."""
    return reply if checked is written else Reply(as_text(checked))
