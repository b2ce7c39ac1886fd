"""One model behind its provider's SDK. Importing this module takes seconds."""

import asyncio
import functools
from typing import Any

import genai_prices
import httpx2
import msgspec
from pydantic_ai import direct, models
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.messages import ModelResponse
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from retinue_proto import limits
from retinue_proto.base import Usage
from retinue_proto.catalog import Model, Price, Schema
from retinue_worker.models.conversation import Answer, ModelError, Prompt, Reply, ToolOffer
from retinue_worker.models.failures import model_error
from retinue_worker.models.translation import Translation, tool_definition

_MILLION = 1_000_000
_BYTES_A_TOKEN = 3  # For a server that reports no usage. English has about four, so this errs on the high side.
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


class Endpoint:
    def __init__(self, model: Model, key: str) -> None:
        self._model, self._key = model, key
        self._http = httpx2.AsyncClient(
            limits=httpx2.Limits(
                max_connections=limits.MODEL_CONNECTIONS, max_keepalive_connections=limits.IDLE_CONNECTIONS
            ),
            timeout=httpx2.Timeout(None, connect=limits.MODEL_CONNECT_TIMEOUT),
            follow_redirects=False,  # That would be a second request, and would take the key to another host.
        )
        self._sdk = _SDKS[model.provider](model, key, self._http)
        self.price = model.price or self._listed_price()

    async def close(self) -> None:
        await self._http.aclose()

    async def ask(self, prompt: Prompt, max_tokens: int) -> Answer:
        translation = Translation(self._model, prompt)
        try:
            async with asyncio.timeout(self._model.timeout):
                response = await self._send(translation, prompt, max_tokens)
            reply = translation.reply(response)
        except Exception as error:  # A body of the wrong shape can make an SDK raise anything.
            failure = model_error(error, self._model, self._key)
        else:
            usage = self._usage(response.usage, prompt, reply, max_tokens)
            if response.finish_reason != "content_filter":
                return Answer(reply, usage, response.finish_reason == "length")
            message = f"The model {self._model.model} declined to answer under its content policy. Reword the task."
            failure = ModelError("model_request", message, usage=usage)
        # Raised outside the handler, so that it has no link to the SDK's error, which may quote the key.
        raise failure

    async def _send(self, translation: Translation, prompt: Prompt, max_tokens: int) -> ModelResponse:
        settings = ModelSettings(max_tokens=max_tokens)
        temperature = self._model.temperature if prompt.temperature is None else prompt.temperature
        if temperature is not None:
            settings["temperature"] = temperature
        if prompt.parallel_tools is not None and prompt.tools:
            settings["parallel_tool_calls"] = prompt.parallel_tools
        parameters = models.ModelRequestParameters(function_tools=list(map(tool_definition, prompt.tools)))
        if prompt.output_schema is not None and self._can_constrain(prompt.output_schema):
            parameters.output_mode = "native"
            parameters.output_object = OutputObjectDefinition(prompt.output_schema, name="answer", strict=False)
        messages = translation.messages()
        if self._model.provider != "anthropic":
            return await direct.model_request(
                self._sdk, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        if temperature is not None:
            settings["extra_headers"] = {"anthropic-version": "2023-06-01"}  # Later versions take no temperature.
        if not prompt.tools and (used := dict.fromkeys(call.name for call in prompt.calls)):
            # Anthropic wants the tools of earlier calls declared, even when none may be called now.
            parameters.function_tools = [tool_definition(ToolOffer(name, "", {})) for name in used]
            settings["tool_choice"] = "none"
        # Anthropic drops a connection that stays silent through a long answer.
        async with direct.model_request_stream(
            self._sdk, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for _ in stream:
                pass
        response = stream.get()
        if "finish_reason" not in (response.provider_details or {}):
            raise UnexpectedModelBehavior("the stream ended early")
        return response

    def _can_constrain(self, schema: Schema) -> bool:
        """Anthropic takes only a part of JSON Schema, and a compatible server may take none outside schema mode."""
        if self._model.provider == "openai":
            return schema.get("type") == "object"
        return self._model.provider == "openai-compatible" and self._model.tool_calls == "schema"

    def _usage(self, reported: RequestUsage, prompt: Prompt, reply: Reply, max_tokens: int) -> Usage:
        read = reported.input_tokens if reported.input_tokens > 0 else _estimate(prompt)
        written = reported.output_tokens if reported.output_tokens > 0 else min(_estimate(reply), max_tokens)
        cost = 0.0
        if price := self._model.price:
            cost = (read * price.input + written * price.output) / _MILLION
        elif self.price:
            from_cache = min(max(reported.cache_read_tokens, 0), read)
            to_cache = min(max(reported.cache_write_tokens, 0), read - from_cache)
            cost = self._listed_cost(
                input_tokens=read, output_tokens=written, cache_read_tokens=from_cache, cache_write_tokens=to_cache
            )
        return Usage(input_tokens=read, output_tokens=written, total_tokens=read + written, cost_usd=cost)

    def _listed_price(self) -> Price | None:
        """At a million tokens of input, where any surcharge for long prompts applies, so a reservation covers it."""
        try:
            reading = self._listed_cost(input_tokens=_MILLION)
            both = self._listed_cost(input_tokens=_MILLION, output_tokens=_MILLION)
        except LookupError:
            return None
        return Price(reading, round(both - reading, 9))

    def _listed_cost(self, **tokens: int) -> float:
        model, usage = self._model, genai_prices.Usage(**tokens)
        if model.provider == "openai-compatible":
            return float(genai_prices.calc_price(usage, model.model, provider_api_url=model.base_url).total_price)
        return float(genai_prices.calc_price(usage, model.model, provider_id=model.provider).total_price)


def _estimate(value: Prompt | Reply) -> int:
    return len(msgspec.json.encode(value)) // _BYTES_A_TOKEN


def _openai(model: Model, key: str, http: httpx2.AsyncClient) -> models.Model:
    """The Responses API, since OpenAI's reasoning models take no tools over Chat Completions."""
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(api_key=key, base_url=model.base_url, http_client=http, max_retries=0)
    _ = client.responses  # Imported on first use.
    return OpenAIResponsesModel(
        model.model,
        provider=OpenAIProvider(openai_client=client),
        profile=OpenAIModelProfile(json_schema_transformer=None),
        settings=OpenAIResponsesModelSettings(openai_store=False),
    )


def _compatible(model: Model, key: str, http: httpx2.AsyncClient) -> models.Model:
    from openai import AsyncOpenAI
    from openai.types.chat import ChatCompletion
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    class LenientChatModel(OpenAIChatModel):
        def validate_completion(self, response: ChatCompletion) -> Any:
            for choice in response.choices or ():
                for call in choice.message.tool_calls or ():
                    call.id = call.id or ""  # Some servers give none. `Providers.ask` fills it in.
            return super().validate_completion(response)

    http.event_hooks["request"].append(functools.partial(_send_only, key))
    client = AsyncOpenAI(api_key="unused", base_url=model.base_url, http_client=http, max_retries=0)
    _ = client.chat.completions  # Imported on first use.
    profile = OpenAIModelProfile(
        json_schema_transformer=None,
        openai_chat_supports_max_completion_tokens=False,  # Ollama obeys only `max_tokens`.
        openai_supports_strict_tool_definition=False,
        openai_chat_function_tools_require_reasoning_off=False,
    )
    return LenientChatModel(model.model, provider=OpenAIProvider(openai_client=client), profile=profile)


async def _send_only(key: str, request: httpx2.Request) -> None:
    """The SDK adds the account and headers that OPENAI_* variables name, and those are for OpenAI alone."""
    for name in request.headers.keys() - _PLAIN_HEADERS:
        del request.headers[name]
    if key:
        request.headers["authorization"] = f"Bearer {key}"


def _anthropic(model: Model, key: str, http: httpx2.AsyncClient) -> models.Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.profiles.anthropic import AnthropicModelProfile
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(api_key=key, base_url=model.base_url, http_client=http, max_retries=0)
    _ = client.beta.messages  # Imported on first use.
    # With binding on, the library answers a rejected thinking block with a second request.
    profile = AnthropicModelProfile(json_schema_transformer=None, anthropic_binds_thinking_blocks=False)
    return AnthropicModel(model.model, provider=AnthropicProvider(anthropic_client=client), profile=profile)


_SDKS = {"openai": _openai, "openai-compatible": _compatible, "anthropic": _anthropic}
