"""The job's own model requests, each recorded once, and the transcript from which its colleagues are answered."""

import dataclasses
import itertools
from typing import NamedTuple

import agents as sdk
import msgspec

from retinue_core.project.sdk_agents import SdkAgent
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Agent
from retinue_proto.conversation import Reply, ToolResult, UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.engines.openai_agents.backends import ModelRequest, OwnModel, ask_project_model
from retinue_worker.engines.openai_agents.metering import ask_own_model, run_config
from retinue_worker.engines.openai_agents.steps import MODEL, Steps
from retinue_worker.engines.openai_agents.tool_calls import ToolCalls
from retinue_worker.llm import prompts
from retinue_worker.llm.transcript import Transcript

_FILTERED = "This result was left out of the conversation."


class _Counted(NamedTuple):
    request: ModelRequest
    tokens: int


class Conversation:
    def __init__(self, steps: Steps, tool_calls: ToolCalls, opening: UserMessage) -> None:
        self._steps = steps
        self._tool_calls = tool_calls
        self._transcript = Transcript([opening])
        self._turns = self._transcript.turns
        self._call_ids: set[str] = set()
        self._replies: dict[str, Reply] = {}
        self._counted: _Counted | None = None

    async def respond(self, agent: SdkAgent, speaker: Agent, request: ModelRequest) -> sdk.ModelResponse:
        request = dataclasses.replace(request, input=list(map(self._tool_calls.for_model, request.input)))
        self._note_results(request.input)
        for repairs in itertools.count():
            response, output = await self._ask(agent, speaker, request)
            if (fault := _fault_in(output, request)) is None:
                break
            self._turns.append(repair := prompts.repair(fault, repairs))
            request = dataclasses.replace(request, input=[*request.input, *output, items.user_message(*repair.parts)])
        functions = {tool.name for tool in request.tools if isinstance(tool, sdk.FunctionTool)}
        self._tool_calls.expect([c["call_id"] for c in filter(items.is_call, output) if c["name"] in functions])
        return response.for_sdk(output)

    async def _ask(
        self, agent: SdkAgent, speaker: Agent, request: ModelRequest
    ) -> tuple[items.Response, list[items.Item]]:
        async def ask(job: Job) -> items.Response:
            await self._record_turns(job)
            if speaker.model is None:
                return await ask_own_model(job, OwnModel(agent, run_config()), request, self._input_bound(request))
            return await ask_project_model(
                job, speaker.model, agent, request, self._input_bound(request), self._replies
            )

        replay = self._steps.replay
        response = msgspec.convert(
            await self._steps.once(f"{MODEL}{speaker.name}", lambda: replay.on_behalf(ask)), items.Response
        )
        output = response.items(self._call_ids)
        self._counted = _Counted(request, response.input_tokens)
        self._turns.append(reply := response.as_reply(output))
        if reply.tool_calls:
            self._replies[reply.tool_calls[0].id] = reply
            await replay.on_behalf(self._record_turns)
        return response, output

    def _input_bound(self, request: ModelRequest) -> int:
        """Where a request only adds to the one before, the provider has counted the rest."""
        if self._counted:
            earlier, known = self._counted.request, len(self._counted.request.input)
            same_frame = earlier.instructions == request.instructions and earlier.tools == request.tools
            if same_frame and earlier.handoffs == request.handoffs and earlier.input == request.input[:known]:
                return self._counted.tokens + items.bound_of_items(request.input[known:])
        return request.input_bound()

    def _note_results(self, conversation: list[items.Item]) -> None:
        """As the model gets them, so that a colleague learns nothing that a guardrail or a filter took out."""
        if isinstance(latest := self._turns[-1], Reply):
            told = {item["call_id"]: item["output"] for item in filter(items.is_result, conversation)}
            self._turns += (
                ToolResult(call.id, call.name, items.text_of(told.get(call.id, _FILTERED)))
                for call in latest.tool_calls
            )

    async def _record_turns(self, job: Job) -> None:
        if entries := await self._transcript.unrecorded(job, number=self._steps.replay.fresh_number):
            await job.record(entries)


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
