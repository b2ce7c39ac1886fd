"""Each provider's SDK, set up to send exactly one request a call. Only the one that is needed is imported."""

import functools
from typing import Any

import httpx2
from pydantic_ai import models

from retinue_proto.catalog import Model
from retinue_worker.llm.providers.connections import Connections

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


def sdk_for(model: Model, key: str, http: Connections) -> models.Model:
    return {"openai": _openai, "openai-compatible": _compatible, "anthropic": _anthropic}[model.provider](
        model, key, http
    )


def _openai(model: Model, key: str, http: Connections) -> models.Model:
    """The Responses API, since OpenAI's reasoning models take no tools over Chat Completions."""
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(api_key=key, base_url=model.base_url, http_client=http, max_retries=0)
    _send_as_given(client.responses, "input", "tools")
    return OpenAIResponsesModel(
        model.model,
        provider=OpenAIProvider(openai_client=client),
        profile=OpenAIModelProfile(json_schema_transformer=None),
        settings=OpenAIResponsesModelSettings(openai_store=False),
    )


def _compatible(model: Model, key: str, http: Connections) -> models.Model:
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

    http.before_sending = functools.partial(_send_only, key)
    client = AsyncOpenAI(api_key="unused", base_url=model.base_url, http_client=http, max_retries=0)
    _send_as_given(client.chat.completions, "messages", "tools")
    profile = OpenAIModelProfile(
        json_schema_transformer=None,
        openai_chat_supports_max_completion_tokens=False,  # Ollama obeys only `max_tokens`.
        openai_supports_strict_tool_definition=False,
        openai_chat_function_tools_require_reasoning_off=False,
    )
    return LenientChatModel(model.model, provider=OpenAIProvider(openai_client=client), profile=profile)


def _send_only(key: str, request: httpx2.Request) -> None:
    """The SDK adds the account and headers that OPENAI_* variables name, and those are for OpenAI alone."""
    for name in request.headers.keys() - _PLAIN_HEADERS:
        del request.headers[name]
    if key:
        request.headers["authorization"] = f"Bearer {key}"


def _anthropic(model: Model, key: str, http: Connections) -> models.Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.profiles.anthropic import AnthropicModelProfile
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(api_key=key, base_url=model.base_url, http_client=http, max_retries=0)
    _ = client.beta.messages  # Imported on first use.
    # With binding on, the library answers a rejected thinking block with a second request.
    profile = AnthropicModelProfile(json_schema_transformer=None, anthropic_binds_thinking_blocks=False)
    return AnthropicModel(model.model, provider=AnthropicProvider(anthropic_client=client), profile=profile)


def _send_as_given(resource: Any, *fields: str) -> None:
    """OpenAI's SDK walks the annotations of every value in a typed parameter, but passes `extra_body` on untouched.

    These fields are plain JSON already, and they grow with the conversation.
    """
    create = resource.create

    def create_quickly(*, extra_body: dict[str, Any] | None = None, **typed: Any) -> Any:
        plain = {field: typed[field] for field in fields if isinstance(typed.get(field), list)}
        return create(**typed | {field: [] for field in plain}, extra_body=plain | (extra_body or {}))

    resource.create = create_quickly
