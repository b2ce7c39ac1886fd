"""The job's own model requests, each recorded once, and the transcript from which its colleagues are answered."""

import dataclasses
import functools
import itertools

import agents as sdk
import msgspec

from retinue_core.project.sdk_agents import SdkAgent
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Agent
from retinue_proto.conversation import TURN, Reply, ToolResult, UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.durable.turn import STEERED
from retinue_worker.engines.openai_agents import items
from retinue_worker.engines.openai_agents.backends import ModelRequest, OwnModel, project_backend, project_prompt
from retinue_worker.engines.openai_agents.metering import nested_runs, run_config
from retinue_worker.engines.openai_agents.model_input import ModelInput
from retinue_worker.engines.openai_agents.steering import Steering
from retinue_worker.engines.openai_agents.tool_calls import ToolCalls
from retinue_worker.libraries.nested_runs import Meter
from retinue_worker.libraries.own_tools import LEFT_OUT
from retinue_worker.libraries.steps import MODEL, Steps
from retinue_worker.llm import prompts
from retinue_worker.llm.compaction import Compactor, ask_for_summary, summariser
from retinue_worker.llm.disclosure import Disclosure, disclosure_of, has_deltas, voice_of
from retinue_worker.llm.requests import Answer, Prompt
from retinue_worker.llm.threads import Earlier
from retinue_worker.llm.transcript import Transcript


class Conversation:
    def __init__(
        self, steps: Steps, tool_calls: ToolCalls, earlier: Earlier, opening: UserMessage, steering: Steering
    ) -> None:
        self._steps = steps
        self._tool_calls = tool_calls
        self._steering = steering
        self._transcript = Transcript([opening], earlier=earlier)
        self._turns = self._transcript.turns
        self._call_ids = set(self._turns.tally().call_ids)
        self._replies = {t.tool_calls[0].id: t for t in earlier.turns if isinstance(t, Reply) and t.tool_calls}
        self._input = ModelInput(steps.replay, self._replies, earlier.overflows)
        self._disclosure: Disclosure = "never"  # Of the latest reply.
        self._has_deltas = False

    async def respond(self, agent: SdkAgent, speaker: Agent, request: ModelRequest) -> sdk.ModelResponse:
        request = dataclasses.replace(request, input=list(map(self._tool_calls.for_model, request.input)))
        self._note_results(request.input)
        replay = self._steps.replay
        is_guarded = bool(agent.output_guardrails)  # Its input guardrails ended before the first request.
        self._disclosure, self._has_deltas = disclosure_of(replay.job, is_guarded), has_deltas(replay.job, speaker)
        for repairs in itertools.count():
            response, output = await self._ask(agent, speaker, request)
            if (fault := _fault_in(output, request)) is None:
                break
            replay.job.narrator.reset()
            self._turns.append(repair := prompts.repair(fault, repairs))
            request = dataclasses.replace(request, input=[*request.input, *output, items.user_message(*repair.parts)])
        if self._disclosure == "live":
            self._transcript.stream_reply(replay.job, self._has_deltas)
        if any(map(items.is_call, output)):
            await replay.on_behalf(self._record_turns)
        functions = {tool.name for tool in request.tools if isinstance(tool, sdk.FunctionTool)}
        self._tool_calls.expect([c["call_id"] for c in filter(items.is_call, output) if c["name"] in functions])
        return response.for_sdk(output)

    async def conclude(self) -> None:
        """The answer is recorded only now that every guardrail has passed it."""
        if self._disclosure == "checked" and isinstance(latest := self._turns[-1], Reply) and not latest.tool_calls:
            self._transcript.stream_reply(self._steps.replay.job, self._has_deltas)
        await self._steps.replay.on_behalf(self._record_turns)

    async def _ask(
        self, agent: SdkAgent, speaker: Agent, asked: ModelRequest
    ) -> tuple[items.Response, list[items.Item]]:
        replay, steering = self._steps.replay, self._steering
        self._turns += await steering.replayed(replay.job, self._transcript.own_turns, asked.input)
        request = self._follow(speaker, asked)
        # A record does not say which model answered, or how much of the input that was sent.
        model = replay.job.catalog.models.get(speaker.model or "")
        is_counted = not (model and model.fallback) and not self._input.may_be_compacted
        is_estimate, was_sent = True, False

        async def ask(job: Job) -> items.Response:
            nonlocal is_counted, is_estimate, was_sent, request
            while True:
                await self._record_turns(job)
                await self._input.restore()
                try:
                    with nested_runs(Meter.of(job)):  # The model may be the user's own class.
                        answer = await self._send(job, agent, speaker, request)
                except RetinueError as error:
                    if error.code != STEERED:
                        raise
                    self._turns += await steering.new(job, asked.input)
                    request = self._follow(speaker, asked)
                else:
                    is_counted, is_estimate, was_sent = not answer.is_fallback, answer.is_estimate, True
                    return answer.reply

        response = msgspec.convert(
            await self._steps.once(f"{MODEL}{speaker.name}", lambda: replay.on_behalf(ask)), items.Response
        )
        output = response.items(self._call_ids)
        if is_counted:
            thinks = bool(response.reply and response.reply.pieces) or any(i["type"] == "reasoning" for i in output)
            self._input.view.note_count(response.input_tokens, response.output_tokens if thinks else 0, is_estimate)
        self._turns.append(reply := response.as_reply(output))
        if reply.tool_calls:
            self._replies[reply.tool_calls[0].id] = reply
        if not was_sent and self._transcript.own_turns > replay.job.journal.counts[TURN]:
            replay.job.narrator.reset(earlier_attempts_too=True)
        return response, output

    def _follow(self, speaker: Agent, asked: ModelRequest) -> ModelRequest:
        request = dataclasses.replace(asked, input=self._steering.within(asked.input))
        self._input = self._input.following(request.input, self._steering.place_of_brief(asked.input))
        self._input.note_frame((speaker.model, request.instructions, request.tools, request.handoffs))
        return request

    async def _send(self, job: Job, agent: SdkAgent, speaker: Agent, request: ModelRequest) -> Answer[items.Response]:
        voice = voice_of(self._disclosure)
        input, frame = self._input, Prompt(request.instructions or "", (), request.offers(), request.output_schema)

        def shown() -> tuple[ModelRequest, int]:
            sent, count = dataclasses.replace(request, input=input.shown()), input.view.count
            added = input.since(count.turns) if count.tokens else None
            return sent, sent.input_bound() if added is None else count.tokens + items.bound_of_items(added)

        if speaker.model is None:
            compactor = Compactor(job, input.view, frame, input.progress, functools.partial(_summarise, job, agent))
            return await compactor.ask(_own_model(job, agent), shown, speaker.compaction, voice)
        await items.store_files(job, request.input)
        backend = project_backend(job, speaker.model, agent)

        def prompt() -> tuple[Prompt, int]:
            sent, bound = shown()
            return project_prompt(backend, sent, input.replies()), bound

        summarise = summariser(job, speaker.model)
        compactor = Compactor(job, input.view, frame, input.progress, summarise, backend.model.context_window)
        answer = await compactor.ask(backend, prompt, speaker.compaction, voice)
        response = items.Response(answer.usage.input_tokens, answer.usage.output_tokens, reply=answer.reply)
        return Answer(response, answer.usage, False, is_fallback=answer.is_fallback, is_estimate=answer.is_estimate)

    def _note_results(self, conversation: list[items.Item]) -> None:
        """Add the latest calls' results to the transcript as the model gets them.

        So a colleague learns nothing that a guardrail or a filter took out.
        """
        if isinstance(latest := self._turns[-1], Reply):
            told = {item["call_id"]: item["output"] for item in filter(items.is_result, conversation)}
            self._turns += (
                ToolResult(call.id, call.name, items.text_of(told.get(call.id, LEFT_OUT))) for call in latest.tool_calls
            )

    async def _record_turns(self, job: Job) -> None:
        if entries := await self._transcript.unrecorded(job, number=self._steps.replay.fresh_number):
            await job.record(entries)


def _own_model(job: Job, agent: SdkAgent) -> OwnModel:
    model = OwnModel(agent, run_config())
    model.job = job
    return model


async def _summarise(job: Job, agent: SdkAgent, prompt: Prompt, most_tokens: int | None) -> str:
    input = [items.user_message("\n\n".join(turn.parts)) for turn in prompt.turns if isinstance(turn, UserMessage)]
    request = ModelRequest(prompt.instructions, input, sdk.ModelSettings(), [], None, [])
    response = await ask_for_summary(job, _own_model(job, agent), request, most_tokens)
    return items.text_of_messages(response.output)


def _fault_in(output: list[items.Item], request: ModelRequest) -> RetinueError | None:
    """Why a final answer does not meet the output contract."""
    text = items.text_of_messages(output)
    if request.output is None or request.output.is_plain_text() or not text or any(map(items.is_call, output)):
        return None
    try:
        request.output.validate_json(text)
    except sdk.ModelBehaviorError:
        try:
            prompts.read_output(text, request.output_schema)
        except RetinueError as fault:
            return fault
        return RetinueError("invalid_output", f"The answer is not a valid {request.output.name()}.")
    return None
