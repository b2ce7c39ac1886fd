"""One model behind its provider's SDK. Importing this module takes seconds."""

import asyncio
from typing import cast

import msgspec
from pydantic_ai import direct, models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from retinue_proto.base import Usage
from retinue_proto.catalog import Model, Schema
from retinue_proto.conversation import Reply, ToolOffer
from retinue_worker.llm.pricing import Pricing
from retinue_worker.llm.providers.connections import Connections
from retinue_worker.llm.providers.diagnosis import error_of_exception, error_of_response
from retinue_worker.llm.providers.sdks import sdk_for
from retinue_worker.llm.providers.translation import Translation, tool_definition
from retinue_worker.llm.providers.window import Window, current
from retinue_worker.llm.requests import Answer, Prompt

_BYTES_A_TOKEN = 3  # For a server that reports no usage. English has about four, so this errs on the high side.


class Endpoint:
    def __init__(self, model: Model, key: str) -> None:
        self._model, self._key = model, key
        self._http = Connections()
        self._sdk = sdk_for(model, key, self._http)
        url = model.base_url if model.provider == "openai-compatible" else None
        self.pricing = Pricing(model.model, model.price, model.provider, url)
        self.context_window = self._sdk.context_window

    async def close(self) -> None:
        await self._http.aclose()

    async def ask(self, prompt: Prompt, window: Window, max_tokens: int) -> Answer[Reply]:
        """The prompt holds the window's turns."""
        translation, earlier = Translation(self._model, prompt), current.set(window)
        try:
            async with asyncio.timeout(self._model.timeout):
                response = await self._send(translation, prompt, max_tokens)
            reply = translation.reply(response)
        except Exception as error:  # A body of the wrong shape can make an SDK raise anything.
            failure = error_of_exception(error, self._model, self._key)
        else:
            usage = self._usage(response.usage, prompt, window, reply, max_tokens)
            if (unfinished := error_of_response(response, usage, self._model, self._key)) is None:
                return Answer(reply, usage, response.finish_reason == "length")
            failure = unfinished
        finally:
            current.reset(earlier)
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
        if prompt.tools:
            # Another turn is likely. Unlike OpenAI, Anthropic caches only when asked, and a write costs extra.
            settings = cast(ModelSettings, {**settings, "anthropic_cache_messages": True})
        elif used := dict.fromkeys(call.name for call in prompt.calls):
            # Anthropic wants the tools of earlier calls declared, even when none may be called now.
            parameters.function_tools = [tool_definition(ToolOffer(name, "", {})) for name in used]
            settings["tool_choice"] = "none"
        # Anthropic drops a connection that stays silent through a long answer.
        async with direct.model_request_stream(
            self._sdk, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for _ in stream:
                pass
        return stream.get()

    def _can_constrain(self, schema: Schema) -> bool:
        """Anthropic takes only a part of JSON Schema, and a compatible server may take none outside schema mode."""
        if self._model.provider == "openai":
            return schema.get("type") == "object"
        return self._model.provider == "openai-compatible" and self._model.tool_calls == "schema"

    def _usage(self, reported: RequestUsage, prompt: Prompt, window: Window, reply: Reply, max_tokens: int) -> Usage:
        read = reported.input_tokens if reported.input_tokens > 0 else _estimate((prompt, window.skipped))
        written = reported.output_tokens if reported.output_tokens > 0 else min(_estimate(reply), max_tokens)
        return self.pricing.usage(read, written, reported.cache_read_tokens, reported.cache_write_tokens)


def _estimate(value: object) -> int:
    return len(msgspec.json.encode(value)) // _BYTES_A_TOKEN
