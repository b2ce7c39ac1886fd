"""The job's own model requests, each recorded once, and the transcript that threads and colleagues read."""

import dataclasses
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_ai import durable_exec as durable
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import Model

from retinue_core.missions.templates import as_text
from retinue_core.project.pydantic_durability import Operation
from retinue_proto.base import Message, RetinueError
from retinue_proto.conversation import TURN, Piece, Reply, ToolResult, UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.durable.turn import STEERED
from retinue_worker.engines.pydantic_ai import messages
from retinue_worker.engines.pydantic_ai.checks import Checks
from retinue_worker.engines.pydantic_ai.failures import Failure
from retinue_worker.engines.pydantic_ai.messages import Messages, Request
from retinue_worker.engines.pydantic_ai.metering import is_the_models_fault
from retinue_worker.engines.pydantic_ai.model_input import ModelInput
from retinue_worker.engines.pydantic_ai.own_model import OwnModelError, failure_of
from retinue_worker.engines.pydantic_ai.sending import Sending
from retinue_worker.libraries.own_tools import LEFT_OUT
from retinue_worker.libraries.steering import RecordedSteering
from retinue_worker.libraries.steps import MODEL, Steps
from retinue_worker.llm import threads
from retinue_worker.llm.conversation import with_unique_ids
from retinue_worker.llm.disclosure import disclosure_of, has_deltas, voice_of
from retinue_worker.llm.threads import Earlier
from retinue_worker.llm.transcript import Transcript


class ModelRecord(Message, frozen=True):
    """The record of one model call: the library's response, or a failure for the agent's capabilities to handle."""

    response: dict[str, Any] | None = None
    failure: Failure | None = None
    # What a model of retinue.yaml wants back with its reply.
    pieces: tuple[Piece, ...] = ()
    origin: str = ""
    counted_tokens: int = 0  # The provider's count of input and thinking. 0 if it does not hold for the next call.


class Conversation:
    def __init__(self, steps: Steps, checks: Checks, earlier: Earlier, opening: UserMessage, takes_failures: bool):
        """`takes_failures` says that the agent has capabilities which retry a request or fall back."""
        job = steps.replay.job
        assert job.agent
        self._steps, self._checks, self._agent, self._takes_failures = steps, checks, job.agent, takes_failures
        self._transcript = Transcript([opening], earlier=earlier)
        self._turns, self._brief = self._transcript.turns, len(earlier.turns)
        self._steering = RecordedSteering(job)
        self._reader, self._input = messages.Reader(), ModelInput(steps.replay, earlier.overflows)
        self._answer: Reply | None = None  # The latest reply if it has no calls, until it is known to stand.
        self._disclosure, self._has_deltas = disclosure_of(job, checks.may_change_output), has_deltas(job, job.agent)
        self._sending: Sending | None = None

    @property
    def _job(self) -> Job:
        return self._steps.replay.job

    async def respond(self, operation: Operation, params: durable.ModelRequestParams) -> ModelResponse:
        if self._answer:
            self._job.narrator.reset()
            self._turns.append(self._answer)
            self._answer = None
        await self._note_results(params.messages)
        self._turns += await self._steering.take(self._job, self._transcript.own_turns)
        request = await self._follow(params)
        may_be_compacted, was_sent = self._input.may_be_compacted, False

        async def ask(job: Job) -> ModelRecord:
            nonlocal request, was_sent
            was_sent = True
            while True:
                await self._record_turns(job)
                await self._input.restore()
                try:
                    return await self._ask(job, operation, params, request)
                except RetinueError as error:
                    if error.code != STEERED:
                        raise
                self._turns += await threads.steering_messages(job, self._checks.opening)
                request = await self._follow(params)

        recorded = await self._checks.once(f"{MODEL}{self._agent.name}", lambda: self._steps.replay.on_behalf(ask))
        record = msgspec.convert(recorded, ModelRecord)
        if record.failure:
            raise record.failure.as_error()
        if not (was_sent or may_be_compacted):
            self._input.view.note_count(record.counted_tokens, 0, is_estimate=False)
        response = messages.placed(durable.JSON_CODEC.load(ModelResponse, record.response), len(self._turns))
        await self._note_reply(
            replace(messages.reply_of(response), pieces=record.pieces, origin=record.origin), was_sent
        )
        return response

    async def send(self, model: Model, request: Request, has_fallback: bool) -> ModelResponse:
        """The library calls it from within `_ask`, with the model that it has chosen."""
        assert self._sending
        return await self._sending.send(model, request, has_fallback or self._takes_failures)

    async def conclude(self, said: Messages, result: Any) -> Any:
        """The result as the guardrails leave it, which only now becomes the last turn."""
        await self._note_results(said)
        answer = self._answer or Reply()
        is_as_said = bool(self._answer) and result in (answer.text, self._checks.read(answer.text))
        if not is_as_said:
            result = await self._checks.result(result)
        self._turns.append(answer if is_as_said else Reply(as_text(result)))
        if self._disclosure != "never":
            self._transcript.stream_reply(self._job, self._has_deltas)
        await self._steps.replay.on_behalf(self._record_turns)
        return result

    async def _ask(
        self, job: Job, operation: Operation, params: durable.ModelRequestParams, request: Request
    ) -> ModelRecord:
        sending = self._sending = Sending(job, request, self._input, self._reader, voice_of(self._disclosure))
        try:
            with durable.durable_unit_scope():
                response: ModelResponse = await operation.handler(
                    dataclasses.replace(params, messages=request.messages)
                )
        except OwnModelError as error:
            failure = error
        except exceptions.ModelAPIError as error:  # A wrapper around the model raised it.
            failure = failure_of(error, params.run_context.model)
        else:
            reply = with_unique_ids(messages.reply_of(response), self._turns.tally().call_ids)
            response = messages.saying(response, await self._checks.reply(reply))
            dumped, count = durable.JSON_CODEC.dump(ModelResponse, response), (view := self._input.view).count
            counted = count.tokens if count.turns == len(view.turns) and not count.is_estimate else 0
            return ModelRecord(dumped, None, sending.reply.pieces, sending.reply.origin, counted)
        finally:
            self._sending = None
        if self._takes_failures and is_the_models_fault(failure) and (taken := Failure.of(failure)):
            return ModelRecord(failure=taken)
        raise failure

    async def _follow(self, params: durable.ModelRequestParams) -> Request:
        request = Request(
            await self._steered(params.messages), params.model_settings or {}, params.model_request_parameters
        )
        items = await self._reader.items(request.messages)
        if self._agent.model:
            items = [item._replace(turn=self._with_pieces(item)) for item in items]
        self._input = self._input.following(items, self._brief)
        self._input.note_frame((params.model_id, request.frame()))
        return request

    def _with_pieces(self, item: messages.Item) -> Any:
        if not isinstance(item.turn, Reply):
            return item.turn
        place = messages.place_of(item.source)
        own = self._turns[place] if 0 <= place < len(self._turns) else None
        own = own if isinstance(own, Reply) else Reply()
        return replace(item.turn, pieces=own.pieces, origin=own.origin)

    async def _steered(self, said: Messages) -> Messages:
        """The library never hears of a steering message, so each request has it put back before the reply to it."""
        for place, turn in enumerate(self._turns[self._brief :], self._brief):
            if isinstance(turn, UserMessage) and turn.session:
                at = next((at for at, message in enumerate(said) if messages.place_of(message) > place), len(said))
                part = await messages.part_of(self._job, turn)
                if at and isinstance(before := said[at - 1], ModelRequest):
                    said = [*said[: at - 1], dataclasses.replace(before, parts=[*before.parts, part]), *said[at:]]
                else:
                    said = [*said[:at], ModelRequest([part]), *said[at:]]
        return said

    async def _note_results(self, said: Messages) -> None:
        """Add the results and messages that follow the latest reply to the transcript. Each call gets one result."""
        if not isinstance(latest := self._turns[-1], Reply):
            return
        after = max((at for at, each in enumerate(said, 1) if isinstance(each, ModelResponse)), default=len(said))
        if after and messages.place_of(said[after - 1]) != len(self._turns) - 1:
            after = len(said)  # The user's code has put the reply aside.
        turns = [messages.readable(item.turn) for item in await self._reader.items(said, after)]
        told = {turn.call_id: turn for turn in turns if isinstance(turn, ToolResult)}
        self._turns += (told.get(call.id) or ToolResult(call.id, call.name, LEFT_OUT) for call in latest.tool_calls)
        self._turns += (turn for turn in turns if isinstance(turn, UserMessage))

    async def _note_reply(self, reply: Reply, was_sent: bool) -> None:
        job = self._job
        if not was_sent and self._transcript.own_turns >= job.journal.counts[TURN]:
            job.narrator.reset(earlier_attempts_too=True)
        if not reply.tool_calls:
            self._answer = reply
            return
        self._turns.append(reply)
        if self._disclosure == "live":
            self._transcript.stream_reply(job, self._has_deltas)
        await self._steps.replay.on_behalf(self._record_turns)

    async def _record_turns(self, job: Job) -> None:
        if entries := await self._transcript.unrecorded(job, number=self._steps.replay.fresh_number):
            await self._reader.store_files(job)
            await job.record(entries)
