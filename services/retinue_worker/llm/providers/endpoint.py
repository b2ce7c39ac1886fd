"""One model behind its provider's SDK. Importing this module takes seconds."""

import asyncio
import re
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import anyio.to_thread
import msgspec
from pydantic_ai import direct, models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.output import OutputObjectDefinition

from retinue_proto.base import Usage
from retinue_proto.catalog import Model, Schema
from retinue_proto.conversation import Reply, ToolOffer
from retinue_proto.providers import COMPATIBLE, PROVIDERS
from retinue_worker.llm import faults
from retinue_worker.llm.chunks import ChatAssembly
from retinue_worker.llm.pricing import Pricing
from retinue_worker.llm.providers import pieces
from retinue_worker.llm.providers.connections import Connections, Exchange, current
from retinue_worker.llm.providers.credentials import Credentials
from retinue_worker.llm.providers.diagnosis import Diagnosis
from retinue_worker.llm.providers.sdks import sdk_for
from retinue_worker.llm.providers.translation import Translation
from retinue_worker.llm.providers.window import Window
from retinue_worker.llm.requests import Answer, Files, ModelError, OnText, Prompt, with_hidden_tokens
from retinue_worker.llm.room import Room
from retinue_worker.llm.stream_support import StreamSupport
from retinue_worker.llm.streams import ResponsesAssembly

if TYPE_CHECKING:
    from retinue_worker.llm.providers.chat import Chat

_OPENAI_APIS = ("chat", "responses")
_BYTES_A_TOKEN = 3  # For a server that reports no usage. English has about four, so this errs on the high side.
_ASKS_TO_THINK = re.compile(r'"\w*(thinking|reasoning|effort)\w*": ?(?! |false|"none"|\{"type": ?"disabled")')
_THINKING_BUDGET = re.compile(r'"(?:budget_tokens|thinking_budget|max_tokens)": ?(\d+)')
_WHOLE_REPLY = re.compile(rb'\s*\{.*"(choices|content|steps)": ?\[\s*\{', re.DOTALL)


class _Counts(msgspec.Struct):
    total_tokens: int = 0


class _Billed(msgspec.Struct):
    usage: _Counts


class Endpoint:
    def __init__(self, model: Model, credentials: Credentials) -> None:
        self._model, self._provider = model, PROVIDERS[model.provider]
        self._settings: dict[str, Any] = msgspec.json.decode(model.settings or "{}")
        headers = self._settings.pop("extra_headers", {}) | credentials.headers
        self._http = Connections(headers, (model.base_url or "").partition("?")[2])
        if headers and self._provider.has_own_transport:
            self._settings["extra_headers"] = headers
        thinking = self._settings.get("thinking")
        wants_thinking = thinking is not None if model.provider == COMPATIBLE else bool(thinking)
        sdk = self._sdk = sdk_for(model, credentials.key, self._http, wants_thinking)
        self._chat = _chat(sdk, model, credentials.key, self._http) if self._provider.api in _OPENAI_APIS else None
        can_think = bool(sdk.profile.get("supports_thinking") or sdk.profile.get("thinking_always_enabled"))
        if thinking and not can_think:
            message = f"The model {model.model} is not known to think, so `thinking` would be ignored."
            raise ModelError("model_request", f"{message} Remove it, or use the provider's own setting.", cause="model")
        self._has_cache_settings = any(re.search("cache(?!_key|_retention)", name) for name in self._settings)
        self._set_defaults()
        # Hugging Face's SDK leaves the body of a refused stream unread, and the library then loses even its status.
        self._streaming = StreamSupport(is_on=self._provider.api != "huggingface")
        credentials = credentials.with_usual(getattr(sdk.provider, "credential_env_vars", ()), model)
        self._diagnosis = Diagnosis(model, credentials.secrets, credentials.variable)

        self.pricing = _pricing(model, sdk)
        self.context_window = sdk.context_window
        budgets = map(int, _THINKING_BUDGET.findall(model.settings))
        budget = max(budgets, default=0) if _ASKS_TO_THINK.search(model.settings) else None
        is_unknown = self.context_window is None or self._provider.api == "chat"  # Its profile may be a guess.
        self.room = Room(model.model, can_think or is_unknown, budget)
        # Only for these is it proven that a window gives the same request as the whole conversation does.
        self.takes_window = model.provider in ("openai", "anthropic", COMPATIBLE) and not self._has_cache_settings
        self.unread_kinds = frozenset(
            k for k in ("image", "document") if not sdk.profile.get(f"supports_{k}_input", True)
        )

    def _set_defaults(self) -> None:
        if self._provider.api == "responses":
            self._settings.setdefault("openai_store", False)
        elif self._provider.api in ("google", "mistral", "cohere"):
            self._settings["max_retries"] = 0

    async def close(self) -> None:
        await self._http.aclose()

    async def ask(
        self, prompt: Prompt, window: Window, files: Files, max_tokens: int, on_text: OnText | None
    ) -> Answer[Reply]:
        """The prompt holds the window's turns."""
        translation, exchange = Translation(self._model, self._sdk, prompt, files), Exchange(window)
        on_text = self._listen(exchange, prompt, on_text) if on_text and self._streaming.is_on else None
        earlier = current.set(exchange)
        try:
            with closing(exchange):
                async with asyncio.timeout(self._model.timeout):
                    response = await self._send(translation, prompt, max_tokens, exchange, on_text)
            reply = translation.reply(response, exchange.attached)
        except Exception as error:  # A body of the wrong shape can make an SDK raise anything.
            failure = self._diagnosis.of_exception(error, exchange)
        else:
            usage = self._usage(response, exchange, prompt, reply, max_tokens)
            reported = usage if response.usage.input_tokens else None
            if (unfinished := self._diagnosis.of_response(response, reported, exchange)) is None:
                self._streaming.has_worked |= exchange.is_live
                was_cut_off = response.finish_reason == "length"
                return Answer(with_hidden_tokens(reply, usage), usage, was_cut_off, is_estimate=reported is None)
            failure = unfinished
        finally:
            current.reset(earlier)
        if failure.is_rejection and self._chat and self._chat.learns_from(exchange, failure.said):
            failure.retryable = True
        elif exchange.is_live:
            self._streaming.learn_from(failure, self._was_odd(exchange, failure))
        # Raised outside the handler, so that it has no link to the SDK's error, which may quote the key.
        raise failure

    def _listen(self, exchange: Exchange, prompt: Prompt, on_text: OnText) -> OnText | None:
        """Ask for a stream. Returns the callback for the library's text, or None if an Assembly reads the stream."""
        exchange.is_live = True
        if prompt.output_schema is not None:
            on_text = pieces.unless_in_code_block(on_text)
        if self._provider.api not in _OPENAI_APIS:
            return on_text
        kind = ChatAssembly if self._chat else ResponsesAssembly
        exchange.assembly = kind(pieces.as_the_library_reads(on_text, self._sdk, has_tags=bool(self._chat)))
        return None

    def _was_odd(self, exchange: Exchange, failure: ModelError) -> bool:
        """Whether a failed request for a stream got a reply in another form. Few SDKs can read a whole reply there."""
        if exchange.assembly:
            return exchange.assembly.ended_oddly
        if self._provider.has_own_transport:  # What came cannot be seen.
            return not exchange.has_output and faults.GARBLED.what in failure.message
        return exchange.body is not None and bool(_WHOLE_REPLY.match(exchange.body.start))

    async def _send(
        self, translation: Translation, prompt: Prompt, max_tokens: int, exchange: Exchange, on_text: OnText | None
    ) -> ModelResponse:
        settings: Any = {**self._settings, "max_tokens": max_tokens}
        if exchange.assembly:  # The SDK is not told, and gets a whole body.
            settings["extra_body"] = settings.get("extra_body", {}) | exchange.assembly.asking
        temperature = self._model.temperature if prompt.temperature is None else prompt.temperature
        if temperature is not None:
            settings["temperature"] = temperature
        if prompt.parallel_tools is not None and prompt.tools:
            settings["parallel_tool_calls"] = prompt.parallel_tools
        parameters = models.ModelRequestParameters(function_tools=list(map(translation.tool, prompt.tools)))
        if prompt.output_schema is not None and self._can_constrain(prompt.output_schema):
            parameters.output_mode = "native"
            parameters.output_object = OutputObjectDefinition(prompt.output_schema, name="answer", strict=False)
        messages = translation.messages()
        if self._provider.api == "bedrock":  # Each request takes a thread, and none is to wait for one.
            anyio.to_thread.current_default_thread_limiter().total_tokens = sys.maxsize
        if is_anthropic := self._provider.api == "anthropic":
            self._adjust_for_anthropic(settings, parameters, translation, prompt)
        # Anthropic drops a connection that stays silent through a long answer.
        if not (on_text or (is_anthropic and self._streaming.is_on)):
            return await direct.model_request(
                self._sdk, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        async with direct.model_request_stream(
            self._sdk, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for event in stream:
                exchange.has_begun = exchange.has_output = True
                if on_text and (text := pieces.text_of(event)):
                    on_text(text)
        return stream.get()

    def _adjust_for_anthropic(
        self, settings: Any, parameters: models.ModelRequestParameters, translation: Translation, prompt: Prompt
    ) -> None:
        if "temperature" in settings:
            settings["extra_headers"] = {"anthropic-version": "2023-06-01"}  # Later versions take no temperature.
        if not self._streaming.is_on:
            settings["timeout"] = self._model.timeout  # With none, its SDK insists on a stream for a long answer.
        if prompt.tools and not self._has_cache_settings:
            # Another turn is likely. Unlike OpenAI, Anthropic caches only when asked, and a write costs extra.
            settings["anthropic_cache_messages"] = True
        elif not prompt.tools and (used := dict.fromkeys(call.name for call in prompt.calls)):
            # Anthropic wants the tools of earlier calls declared, even when none may be called now.
            parameters.function_tools = [translation.tool(ToolOffer(name, "", {})) for name in used]
            settings["tool_choice"] = "none"

    def _can_constrain(self, schema: Schema) -> bool:
        """Most providers take only a part of JSON Schema, and a compatible server may take none outside schema mode."""
        if self._provider.api == "responses":
            return schema.get("type") == "object" and bool(self._sdk.profile.get("supports_json_schema_output"))
        return self._provider.api == "chat" and self._model.tool_calls == "schema"

    def _usage(self, response: ModelResponse, exchange: Exchange, prompt: Prompt, reply: Reply, most: int) -> Usage:
        reported = response.usage
        read, written = max(reported.input_tokens, 0), max(reported.output_tokens, 0)
        if read and exchange.response is not None and not self._chat and self._provider.api != "anthropic":
            with suppress(ValueError):  # Some servers count reasoning only in the total.
                written = max(
                    written, msgspec.json.decode(exchange.response.content, type=_Billed).usage.total_tokens - read
                )
        read = read or _estimate((prompt, exchange.window.skipped))
        written = written or (most if response.finish_reason == "length" else min(_estimate(reply), most))
        return self.pricing.usage(read, written, reported.cache_read_tokens, reported.cache_write_tokens)


def _chat(sdk: models.Model, model: Model, key: str, http: Connections) -> "Chat | None":
    from pydantic_ai.models.openai import OpenAIChatModel  # Which other providers need not import.

    from retinue_worker.llm.providers.chat import Chat

    return Chat(sdk, model, key, http) if isinstance(sdk, OpenAIChatModel) else None


def _pricing(model: Model, sdk: models.Model) -> Pricing:
    """A server of one's own has a listed price only by its address, whatever its model is called."""
    by_address = model.base_url if model.provider == COMPATIBLE else None
    return Pricing(model.model, model.price, sdk.system, by_address)


def _estimate(value: object) -> int:
    return len(msgspec.json.encode(value)) // _BYTES_A_TOKEN
