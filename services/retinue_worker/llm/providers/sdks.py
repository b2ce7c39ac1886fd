"""Each provider's SDK, set up to send exactly one request a call. Only the one that is needed is imported."""

from typing import Any

from pydantic_ai import models

from retinue_proto.catalog import Model
from retinue_worker.llm.providers import window
from retinue_worker.llm.providers.connections import Connections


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
    _send_as_given(client.responses, "input")
    return OpenAIResponsesModel(
        model.model,
        provider=OpenAIProvider(openai_client=client),
        profile=OpenAIModelProfile(json_schema_transformer=None),
        settings=OpenAIResponsesModelSettings(openai_store=False),
    )


def _compatible(model: Model, key: str, http: Connections) -> models.Model:
    from retinue_worker.llm.providers.chat import ChatModel

    return ChatModel(model, key, http)


def _anthropic(model: Model, key: str, http: Connections) -> models.Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.profiles.anthropic import AnthropicModelProfile
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(api_key=key, base_url=model.base_url, http_client=http, max_retries=0)
    _send_as_given(client.beta.messages, "messages")
    # With binding on, the library answers a rejected thinking block with a second request.
    profile = AnthropicModelProfile(json_schema_transformer=None, anthropic_binds_thinking_blocks=False)
    return AnthropicModel(model.model, provider=AnthropicProvider(anthropic_client=client), profile=profile)


def _send_as_given(resource: Any, messages: str) -> None:
    """An SDK walks the annotations of every value in a typed parameter, but passes `extra_body` on untouched.

    The messages and tools are plain JSON already. `messages` names the parameter that holds the first.
    """
    create = resource.create

    def create_quickly(*, extra_body: dict[str, Any] | None = None, **typed: Any) -> Any:
        plain = {field: typed[field] for field in (messages, "tools") if isinstance(typed.get(field), list)}
        plain[messages] = window.current.get().whole(plain[messages])
        return create(**typed | {field: [] for field in plain}, extra_body=plain | (extra_body or {}))

    resource.create = create_quickly
