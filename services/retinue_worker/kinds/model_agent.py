"""An agent that a model drives.

    model --reply with calls--> tools --all ended--> model --reply with none--> its result
      `--provider error--> back-off --timer--> model

A reply is committed together with the tasks that its calls start, so neither can exist without the other.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError, Usage, failure
from retinue_proto.catalog import Agent, Model
from retinue_proto.missions import GuardrailPolicy
from retinue_proto.tasks import Handoff, Wait
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.children import Children
from retinue_worker.journal import Journal
from retinue_worker.kinds.python_agent import read_assignment
from retinue_worker.model_loop import prompts, requests, results, toolbox
from retinue_worker.model_loop.guard import Guard, GuardedAgent
from retinue_worker.model_loop.transcript import read_turns, unrecorded
from retinue_worker.models.conversation import Answer, ModelError, Prompt, Reply, ToolCall, ToolResult, Turn
from retinue_worker.models.providers import bound_of_prompt, bound_of_turns
from retinue_worker.reuse import EarlierRuns


class Checkpoint(msgspec.Struct, omit_defaults=True):
    """As in a Message, a default is not stored, so changing one changes the format."""

    first_call: int = 0  # The number of the latest reply's first tool call.
    failures: int = 0  # Of the request being made.
    repairs: int = 0
    repeated_handoffs: int = 0  # Of the session that this one retries.
    # The provider counted this many tokens for this many turns, so only the later ones need a guess.
    counted_tokens: int = 0
    counted_turns: int = 0
    warnings: list[str] = []  # Of guardrails.


async def run_model_agent(attempt: Attempt) -> None:
    journal = await attempt.journal()
    if journal.derived is None:
        journal.derived = await read_turns(attempt, journal.entries.values())
    checkpoint = await attempt.unpack(attempt.grant.checkpoint, Checkpoint) or Checkpoint()
    definition = await attempt.unpack(attempt.grant.spec.definition, GuardedAgent)
    guard = Guard(attempt, definition.guardrails if definition else GuardrailPolicy(), checkpoint.warnings)
    if guard.can_run():
        await _Loop(attempt, journal, checkpoint, guard).run()


class _Loop:
    def __init__(self, attempt: Attempt, journal: Journal, checkpoint: Checkpoint, guard: Guard) -> None:
        assert attempt.agent
        self._attempt = attempt
        self._journal = journal
        self._checkpoint = checkpoint
        self._guard = guard
        self._turns: list[Turn] = journal.derived  # Any that the journal lacks go with the next step.
        # After a hand-off too: the caller was promised the output of the agent that it asked.
        self._output_schema = attempt.agent.output_schema

    @property
    def _speaker(self) -> Agent:
        assert self._attempt.speaker
        return self._attempt.speaker

    async def run(self) -> None:
        if not self._turns and self._journal.earlier:
            await self._take_over(self._journal.earlier)
        if not self._turns:
            self._turns.append(prompts.opening(*await read_assignment(self._attempt)))
        while self._attempt.is_held:
            if not isinstance(latest := self._turns[-1], Reply):
                await self._take_a_turn()
            elif self._speaker.parallel_tools is False and self._unstarted(latest):
                await self._start_calls(latest, None)
            else:
                await self._collect_results(latest.tool_calls)

    async def _take_over(self, retried: EarlierRuns) -> None:
        """Go on from an earlier session's last reply with calls. Those that had finished are not run again."""
        attempt, checkpoint = self._attempt, self._checkpoint
        entries = next((run.entries for run in retried.runs if run.entries), {})
        earlier = await read_turns(attempt, entries.values())
        replies = [(place, turn) for place, turn in enumerate(earlier) if isinstance(turn, Reply) and turn.tool_calls]
        if not replies:
            return
        *before, (last, reply) = replies
        calls = [call for _, turn in before for call in turn.tool_calls]
        answered = {turn.call_id for turn in earlier if isinstance(turn, ToolResult) and not turn.is_error}
        handoffs = [call for call in calls if call.name == toolbox.HANDOFF and call.id in answered]
        for call in handoffs[checkpoint.repeated_handoffs :]:
            target = attempt.catalog.agents[toolbox.handoff_target(self._speaker, call)]
            checkpoint.repeated_handoffs += 1
            await attempt.commit(handoff=Handoff(target.name, target.delegation), **await self._progress())
        self._turns += earlier[: last + 1]
        checkpoint.first_call = len(calls)
        if last + 1 < len(earlier):
            retried.settled_kinds = ("tool", "question", "colleague")
        await self._start_calls(reply, None)

    async def _take_a_turn(self) -> None:
        attempt, checkpoint, speaker = self._attempt, self._checkpoint, self._speaker
        is_last = speaker.max_turns and sum(isinstance(turn, Reply) for turn in self._turns) + 1 >= speaker.max_turns
        try:
            tools = [] if is_last else await toolbox.offers(attempt, speaker)
            prompt = Prompt(
                speaker.prompt, self._turns, tools, self._output_schema, speaker.parallel_tools, speaker.temperature
            )
            model = requests.model_named(attempt, speaker.model)
            answer, granted = await requests.ask(
                attempt,
                model,
                prompt,
                self._input_bound(prompt, model),
                speaker.max_tokens,
                phase="model",
                **await self._progress(),
            )
        except ModelError as error:
            checkpoint.failures += 1
            step = await requests.after_failure(attempt, error, checkpoint.failures, **await self._progress())
            await self._commit(spent=error.usage, **step)
            return
        checkpoint.failures = 0
        if answer.was_cut_off and granted.is_reduced:
            # Asking again lets the scheduler say what an exhausted budget means: a stop, or a question to a person.
            await attempt.commit(spent=answer.usage)
        elif answer.was_cut_off:
            setting = "the step's `maxTokens`" if speaker.max_tokens else "the model's `max_tokens`"
            message = f"The reply was cut off at {granted.output_tokens} tokens. Raise {setting}."
            await self._commit(spent=answer.usage, outcome=failure("output_cut_off", message))
        elif is_last and answer.reply.tool_calls:
            message = f"The model called a tool on the last of its {speaker.max_turns} turns. Raise `maxIterations`."
            await self._commit(spent=answer.usage, outcome=failure("max_iterations", message))
        else:
            await self._act_on(answer)

    async def _act_on(self, answer: Answer) -> None:
        try:
            reply = await self._guard.reply(answer.reply)
        except RetinueError as error:
            return await self._commit(spent=answer.usage, outcome=outcomes.failed(self._attempt, error))
        self._checkpoint.counted_tokens, self._checkpoint.counted_turns = answer.usage.input_tokens, len(self._turns)
        self._turns.append(reply)
        return await (self._start_calls(reply, answer.usage) if reply.tool_calls else self._conclude(answer))

    def _input_bound(self, prompt: Prompt, model: Model) -> int:
        checkpoint = self._checkpoint
        if not checkpoint.counted_tokens:
            return bound_of_prompt(prompt, model)
        return checkpoint.counted_tokens + bound_of_turns(prompt.turns[checkpoint.counted_turns :])

    def _unstarted(self, reply: Reply) -> list[tuple[int, ToolCall]]:
        calls = enumerate(reply.tool_calls[: limits.CALLS_PER_TURN], self._checkpoint.first_call)
        return [(n, call) for n, call in calls if call.name != toolbox.HANDOFF and n not in self._journal.children]

    async def _start_calls(self, reply: Reply, spent: Usage | None) -> None:
        children, at_once = Children(self._attempt), 1 if self._speaker.parallel_tools is False else None
        spawns = [
            replace(await toolbox.task_for(children, self._speaker, call), call=number)
            for number, call in self._unstarted(reply)[:at_once]
        ]
        wait = Wait(on_spawned=tuple(range(len(spawns)))) if spawns else None
        await self._attempt.commit(
            phase="tools", spent=spent, spawns=tuple(spawns), wait=wait, **await self._progress()
        )

    async def _conclude(self, answer: Answer) -> None:
        outcome: Outcome | None = None
        try:
            outcome = await outcomes.completed(
                self._attempt, prompts.read_output(answer.reply.text, self._output_schema)
            )
        except RetinueError as error:
            if self._checkpoint.repairs < limits.REPAIRS:
                self._checkpoint.repairs += 1
                self._turns.append(prompts.repair(error))
            else:
                outcome = failure(error.code, f"{error.message} {limits.REPAIRS} repairs did not help.")
        await self._commit(spent=answer.usage, outcome=outcome, **await self._progress())

    async def _collect_results(self, calls: tuple[ToolCall, ...]) -> None:
        """Every call gets exactly one result, in order, or the provider would reject the next request."""
        told: list[ToolResult | None] = []
        for place, call in enumerate(calls):
            child = self._journal.children.get(self._checkpoint.first_call + place)
            if child is None:
                told.append(None if place < limits.CALLS_PER_TURN else results.refused(call, results.TOO_MANY_CALLS))
                continue
            outcome = self._journal.outcomes[child.id]
            if problem := results.fatal_problem(self._speaker, call, outcome):
                return await self._commit(outcome=Outcome("failed", error=problem))
            try:
                outcome = await self._guard.outcome(outcome)
            except RetinueError as error:
                return await self._commit(outcome=outcomes.failed(self._attempt, error))
            told.append(await results.result_of(self._attempt, call, child.id, outcome))
        self._checkpoint.first_call += len(calls)
        for place in [place for place, result in enumerate(told) if result is None]:
            try:
                return await self._hand_off(calls, place, told)
            except RetinueError as error:
                told[place] = results.refused(calls[place], error.problem)
        return self._turns.extend(filter(None, told))

    async def _hand_off(self, calls: tuple[ToolCall, ...], place: int, told: list[ToolResult | None]) -> None:
        """It comes after the turn's other calls have ended, and is committed with all their results."""
        attempt, call = self._attempt, calls[place]
        target = attempt.catalog.agents[toolbox.handoff_target(self._speaker, call)]
        turn = [
            result or results.refused(other, results.ONE_HANDOFF) for result, other in zip(told, calls, strict=True)
        ]
        turn[place] = ToolResult(call.id, call.name, f"{target.name} has this conversation from here on.")
        self._checkpoint.counted_tokens = 0  # The instructions and the tools are about to change.
        await attempt.commit(
            entries=await unrecorded(attempt, self._journal, [*self._turns, *turn]),
            checkpoint=await attempt.pack(self._checkpoint),
            handoff=Handoff(target.name, target.delegation),
        )
        self._turns += turn

    async def _commit(self, outcome: Outcome | None = None, **step: Any) -> None:
        """A step that may end the job."""
        outcome = outcome and replace(outcome, warnings=tuple(self._checkpoint.warnings))
        await self._attempt.commit(outcome=outcome, **step)

    async def _progress(self) -> dict[str, Any]:
        """The checkpoint always goes with the turns that it counts."""
        entries = await unrecorded(self._attempt, self._journal, self._turns)
        return {"entries": entries, "checkpoint": await self._attempt.pack(self._checkpoint)}
