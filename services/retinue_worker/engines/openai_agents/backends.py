"""Where an SDK agent's request goes: to its own model, or to one of retinue.yaml."""

import asyncio
from dataclasses import dataclass, replace

import agents as sdk
import openai
from agents.run_internal.turn_preparation import get_model, get_model_settings

from retinue_core.errors.messages import safe_message
from retinue_core.formats.values import to_json
from retinue_core.project.sdk_agents import SdkAgent, SdkHandoff
from retinue_proto.base import Usage
from retinue_proto.catalog import Schema
from retinue_proto.conversation import ToolOffer
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.engines.openai_agents.own_replies import Reader, failure_of
from retinue_worker.libraries.own_model import OwnModelBackend
from retinue_worker.llm import faults
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.completions import is_finished, refuses_limit_name
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, ModelError, OnText, Prompt
from retinue_worker.llm.room import check_cut

_SETTING = "ModelSettings.max_tokens"


@dataclass(frozen=True)
class ModelRequest:
    instructions: str | None
    input: list[items.Item]
    settings: sdk.ModelSettings
    tools: list[sdk.Tool]
    output: sdk.AgentOutputSchemaBase | None
    handoffs: list[SdkHandoff]

    @property
    def output_schema(self) -> Schema | None:
        return None if self.output is None or self.output.is_plain_text() else self.output.json_schema()

    def offers(self) -> list[ToolOffer]:
        functions = (tool for tool in self.tools if isinstance(tool, sdk.FunctionTool))
        return [
            *(ToolOffer(tool.name, tool.description, tool.params_json_schema) for tool in functions),
            *(ToolOffer(h.tool_name, h.tool_description, h.input_json_schema) for h in self.handoffs),
        ]

    def input_bound(self) -> int:
        frame = Prompt(self.instructions or "", (), self.offers(), self.output_schema)
        return bound_of_prompt(frame) + items.bound_of_items(self.input)


def project_backend(job: Job, model: str, agent: SdkAgent) -> ProjectModel:
    return ProjectModel(job, model, agent.model_settings.max_tokens, _SETTING, agent.model_settings.timeout)


def project_prompt(backend: ProjectModel, request: ModelRequest, earlier: items.Replies) -> Prompt:
    if not all(isinstance(tool, sdk.FunctionTool) for tool in request.tools):
        raise ModelError("model_request", f"{backend.name} has no hosted tools. Run this agent on its own model.")
    return Prompt(
        request.instructions or "",
        items.as_turns(request.input, earlier),
        request.offers(),
        request.output_schema,
        request.settings.parallel_tool_calls,
        request.settings.temperature,
    )


class OwnModel(OwnModelBackend[ModelRequest, items.Response]):
    """The backend for the model that the SDK would have used. Raises ModelError if there is none."""

    setting = _SETTING
    provider = "openai"
    context_window: int | None = None

    def __init__(self, agent: SdkAgent, config: sdk.RunConfig) -> None:
        self._agent, self._config = agent, config
        try:
            self._model = get_model(agent, config)
        except openai.OpenAIError:
            message = f"The model of {agent.name} needs an API key. Set OPENAI_API_KEY, and restart the worker."
            with faults.counted(str(agent.model or "default")):
                raise ModelError("model_auth", message) from None
        name = str(getattr(self._model, "model", type(self._model).__name__))
        base_url = str(getattr(getattr(self._model, "_client", None), "base_url", ""))
        super().__init__(name, base_url, get_model_settings(agent, config, self._model).max_tokens, priced_by=None)
        self.address = f"{name} of the Agents SDK"

    def input_bound(self, request: ModelRequest) -> int:
        return request.input_bound()

    async def _ask(self, request: ModelRequest, max_tokens: int, on_text: OnText | None) -> Answer[items.Response]:
        has_tools, name = bool(request.tools or request.handoffs), f"{self.name} of {self._agent.name}"
        settings = get_model_settings(self._agent, self._config, self._model, has_tools=has_tools)
        settings = replace(settings, max_tokens=max_tokens, tool_choice=request.settings.tool_choice)
        if was_renamed := self._learnt.wants_max_completion_tokens:
            more = {**(settings.extra_args or {}), "max_completion_tokens": max_tokens}
            settings = replace(settings, max_tokens=None, extra_args=more)
        streaming = self._learnt.streaming
        reader = Reader(self._model, on_text)
        if reader.assembly:
            settings = replace(settings, include_usage=True)
        try:
            async with asyncio.timeout(settings.timeout):
                answer = await reader.model.get_response(
                    system_instructions=request.instructions,
                    input=request.input,
                    model_settings=settings,
                    tools=request.tools,
                    output_schema=request.output,
                    handoffs=request.handoffs,
                    tracing=sdk.ModelTracing.DISABLED,
                    previous_response_id=None,
                    conversation_id=None,
                    prompt=None,
                )
        except Exception as error:  # The model may be the user's own class.
            charged = getattr(error, "_terminal_usage", None)
            usage = self._usage(charged, request, b"", max_tokens) if charged else None
            if usage and (usage.output_tokens >= max_tokens or reader.finish_reason == "length"):
                return check_cut(Answer(_response(usage), usage, True), max_tokens, name)
            failure = failure_of(error, self._model, name, usage, settings.timeout)
            if failure.is_rejection and not was_renamed and reader.is_chat and refuses_limit_name(failure.said):
                failure.retryable = self._learnt.wants_max_completion_tokens = True
            elif reader.assembly:
                streaming.learn_from(failure, reader.assembly.ended_oddly)
        else:
            streaming.has_worked |= bool(reader.assembly)
            output = [items.dump(item) for item in answer.output]
            usage = self._usage(answer.usage, request, to_json(output), max_tokens)
            is_unknown = not answer.usage.input_tokens
            # Chat Completions text that the agent's own `max_tokens` ended is an answer, as it is to the SDK.
            is_at_limit = answer.usage.output_tokens >= max_tokens or reader.finish_reason == "length"
            was_cut_off = is_at_limit and (max_tokens != self._own_max_tokens or _is_blank(output))
            if not is_finished(reader.finish_reason):
                said = safe_message(f"it stopped early: {reader.finish_reason}")
                raise faults.GARBLED.error(name, said, usage, counts_in_full=is_unknown)
            if _is_blank(output) and not was_cut_off:
                raise faults.EMPTY.error(name, usage=usage, counts_in_full=is_unknown)
            whole = Answer(_response(usage, output), usage, was_cut_off, is_estimate=is_unknown)
            return whole if is_unknown else check_cut(whole, max_tokens, name)
        # Raised outside the handler, so that it has no link to the client's error, which may quote the key.
        raise failure

    def _usage(self, reported: sdk.Usage, request: ModelRequest, output: bytes, max_tokens: int) -> Usage:
        """A server that reports nothing is charged a token for each byte."""
        read = reported.input_tokens or len(to_json(request.instructions)) + items.bound_of_items(request.input)
        written = max(reported.output_tokens, reported.total_tokens - read) or min(len(output), max_tokens)
        cache = reported.input_tokens_details
        return self._pricing().usage(read, written, cache.cached_tokens or 0, cache.cache_write_tokens or 0)


def _is_blank(output: list[items.Item]) -> bool:
    parts = (part for item in output if item.get("type") == "message" for part in item["content"])
    has_words = any((part.get("text") or part.get("refusal") or "").strip() for part in parts)
    return not has_words and all(item.get("type") in ("message", "reasoning") for item in output)


def _response(usage: Usage, output: list[items.Item] | None = None) -> items.Response:
    return items.Response(usage.input_tokens, usage.output_tokens, output or [])
