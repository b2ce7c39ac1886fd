"""Where an SDK agent's request goes: to its own model, or to one of retinue.yaml."""

import asyncio
import functools
import re
from dataclasses import dataclass, replace

import agents as sdk
import openai
from agents.models._retry_runtime import get_error_header, get_retry_after, get_status_code
from agents.run_internal.turn_preparation import get_model, get_model_settings

from retinue_core.errors.secrets import without_secrets
from retinue_core.formats.values import to_json
from retinue_core.project.sdk_agents import SdkAgent, SdkHandoff
from retinue_proto import limits
from retinue_proto.base import NO_USAGE, Usage
from retinue_proto.catalog import Price, Schema
from retinue_proto.conversation import Reply, ToolOffer
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.llm import faults
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.call import call_model
from retinue_worker.llm.pricing import Pricing
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, ModelError, Prompt

# OpenAI's codes for these, which come with the status of a rate limit.
_OUT_OF_QUOTA = re.compile(r"insufficient_quota|credit_balance_exhausted|\w*(billing_hard|spend|usage)_limit_\w+")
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


async def ask_project_model(
    job: Job, model: str, agent: SdkAgent, request: ModelRequest, input_tokens: int, earlier: items.Replies
) -> items.Response:
    backend = project_backend(job, model, agent)
    answer = await call_model(job, backend, project_prompt(backend, request, earlier), input_tokens)
    return _response(answer.usage, reply=answer.reply)


class OwnModel:
    """The backend for the model that the SDK would have used. Raises ModelError if there is none."""

    setting = _SETTING
    provider = "openai"
    context_window: int | None = None
    capacity = ()
    patience = limits.MODEL_PATIENCE

    def __init__(self, agent: SdkAgent, config: sdk.RunConfig) -> None:
        self._agent, self._config = agent, config
        try:
            self._model = get_model(agent, config)
        except openai.OpenAIError:
            message = f"The model of {agent.name} needs an API key. Set OPENAI_API_KEY, and restart the worker."
            raise ModelError("model_auth", message) from None
        self.name = str(getattr(self._model, "model", type(self._model).__name__))
        self.address = f"{self.name} of the Agents SDK"
        self._own_max_tokens = get_model_settings(agent, config, self._model).max_tokens
        self.max_tokens = self._own_max_tokens or limits.DEFAULT_OUTPUT_TOKENS

    def fallbacks(self) -> list["OwnModel"]:
        return []

    def input_bound(self, request: ModelRequest) -> int:
        return request.input_bound()

    async def price(self) -> Price | None:
        return (await asyncio.to_thread(_pricing, self.name)).highest

    async def send(self, request: ModelRequest, max_tokens: int) -> Answer[items.Response]:
        has_tools = bool(request.tools or request.handoffs)
        settings = get_model_settings(self._agent, self._config, self._model, has_tools=has_tools)
        try:
            async with asyncio.timeout(settings.timeout):
                answer = await self._model.get_response(
                    system_instructions=request.instructions,
                    input=request.input,
                    model_settings=replace(settings, max_tokens=max_tokens, tool_choice=request.settings.tool_choice),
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
            usage = self._usage(charged, request, b"", max_tokens) if charged else NO_USAGE
            if usage.output_tokens >= max_tokens:
                return Answer(_response(usage), usage, True)
            failure = self._failure(error, usage)
        else:
            output = [items.dump(item) for item in answer.output]
            usage = self._usage(answer.usage, request, to_json(output), max_tokens)
            # Chat Completions text that the agent's own `max_tokens` ended is an answer, as it is to the SDK.
            was_cut_off = answer.usage.output_tokens >= max_tokens != self._own_max_tokens
            return Answer(_response(usage, output), usage, was_cut_off)
        # Raised outside the handler, so that it has no link to the client's error, which may quote the key.
        raise failure

    def _usage(self, reported: sdk.Usage, request: ModelRequest, output: bytes, max_tokens: int) -> Usage:
        """A server that reports nothing is charged a token for each byte."""
        read = reported.input_tokens or len(to_json([request.instructions, request.input]))
        written = reported.output_tokens or min(len(output), max_tokens)
        cache = reported.input_tokens_details
        return _pricing(self.name).usage(read, written, cache.cached_tokens or 0, cache.cache_write_tokens or 0)

    def _failure(self, error: Exception, usage: Usage) -> ModelError:
        key = getattr(getattr(self._model, "_client", self._model), "api_key", None)
        body = getattr(error, "body", None)
        detail = str(body.get("message", error) if isinstance(body, dict) else error).partition("\n")[0]
        said = without_secrets(detail or type(error).__name__, {"API key": key} if isinstance(key, str) else {})
        name, advice = f"{self.name} of {self._agent.name}", get_error_header(error, "x-should-retry")
        return _diagnose(error, said).error(name, said, usage, get_retry_after(error), advice)


def _diagnose(error: Exception, said: str) -> faults.Fault:
    code = str(getattr(error, "code", ""))
    if _OUT_OF_QUOTA.fullmatch(code):
        return faults.OUT_OF_QUOTA
    if code == "context_length_exceeded":
        return faults.TOO_LONG
    if isinstance(error, sdk.UserError):
        return faults.REJECTED
    if isinstance(error, sdk.ModelBehaviorError) and "content_filter" in said:  # The SDK keeps it only as text.
        return faults.DECLINED
    return faults.of_status(get_status_code(error) or 0, said)


def _response(usage: Usage, output: list[items.Item] | None = None, reply: Reply | None = None) -> items.Response:
    return items.Response(usage.input_tokens, usage.output_tokens, output or [], reply)


_pricing = functools.lru_cache(maxsize=256)(Pricing)
