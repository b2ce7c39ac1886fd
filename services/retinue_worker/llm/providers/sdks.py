"""pydantic-ai's model for an entry of retinue.yaml, set up to send exactly one request a call."""

import inspect
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs

from pydantic_ai import models, providers

from retinue_proto.catalog import Model
from retinue_proto.providers import COMPATIBLE, PROVIDERS
from retinue_worker.llm.providers.connections import Connections, current

# What providers' classes call these arguments.
_ADDRESS_NAMES = ("base_url", "azure_endpoint", "api_base")
_KEY_NAMES = ("api_key", "token")
_OPENAI_REASONING = re.compile(r"o\d|gpt-[5-9]")
_UNCHANGED_SCHEMAS = ("openai", "anthropic", COMPATIBLE)


def sdk_for(model: Model, key: str, http: Connections, wants_thinking: bool) -> models.Model:
    """With no `key`, the provider looks for its own credentials. Raises ImportError and the library's UserError."""
    name = "openai-chat" if model.provider == COMPATIBLE else model.provider
    provider = _provider(name, model, key, http)
    inferred = models.infer_model(f"{name}:{model.model}", lambda _: provider)
    kind: Callable[..., models.Model] = type(inferred)
    sdk = kind(model.model, provider=provider, profile=_profile(model, inferred, wants_thinking))
    _adjust_client(sdk, provider, model)
    return sdk


def _provider(name: str, model: Model, key: str, http: Connections) -> providers.Provider[Any]:
    address, _, query = (model.base_url or "").partition("?")  # SDKs would put their path after the query.
    client = None if PROVIDERS[model.provider].has_own_transport else http
    if name.startswith("gateway/"):
        from pydantic_ai.providers.gateway import gateway_provider

        route: Callable[..., providers.Provider[Any]] = gateway_provider
        return route(name.partition("/")[2], api_key=key, base_url=address, http_client=client)
    given: dict[str, Any] = {
        **dict.fromkeys(_ADDRESS_NAMES, address),
        **dict.fromkeys(_KEY_NAMES, key or ("unused" if model.provider == COMPATIBLE else "")),
        "http_client": client,
        "api_host": address.partition("://")[2].rstrip("/"),
        "api_version": "" if address.rstrip("/").endswith("/v1") else parse_qs(query).get("api-version", [""])[0],
        "region_name": os.environ.get("AWS_REGION"),
        "aws_read_timeout": model.timeout,
    }
    kind = providers.infer_provider_class(name)
    taken = inspect.signature(kind).parameters
    return kind(**{argument: value for argument, value in given.items() if value and argument in taken})


def _profile(model: Model, inferred: models.Model, wants_thinking: bool) -> Any:
    """Where Retinue differs from what the library knows of the model."""
    api, profile = PROVIDERS[model.provider].api, dict[str, Any]()
    if model.provider in _UNCHANGED_SCHEMAS:
        profile["json_schema_transformer"] = None
    if model.provider == COMPATIBLE:
        profile |= {
            # Ollama obeys only `max_tokens`.
            "openai_chat_supports_max_completion_tokens": bool(_OPENAI_REASONING.match(model.model)),
            "openai_supports_strict_tool_definition": False,
            "openai_chat_function_tools_require_reasoning_off": False,
        }
    if api == "chat" and model.tool_calls == "schema":
        profile["supports_json_schema_output"] = True
    if api == "anthropic":  # With binding on, the library answers a rejected thinking block with a second request.
        profile["anthropic_binds_thinking_blocks"] = False
    # The library drops `thinking` for a model that it does not know to think. The server is the better judge.
    if wants_thinking and not inferred.profile.get("supports_thinking") and api in ("chat", "responses", "anthropic"):
        profile["supports_thinking"] = True
    return profile


def _adjust_client(sdk: Any, provider: Any, model: Model) -> None:
    if PROVIDERS[model.provider].api in ("chat", "responses") and not model.provider.startswith(("openai", "azure")):
        _forget_openai_account(sdk.client)
    if model.provider == "openai":
        _send_as_given(sdk.client.responses, "input")
    elif model.provider == "anthropic":
        _send_as_given(sdk.client.beta.messages, "messages")
    # The rest take the setting `max_retries`, or never retry. `Connections` refuses a second request in any case.
    match PROVIDERS[model.provider].api:
        case "chat" | "responses" | "anthropic" | "groq":
            sdk.client.max_retries = 0
        case "bedrock":
            sdk.client.meta.events.unregister("needs-retry.bedrock-runtime", unique_id="retry-config-bedrock-runtime")
        case "xai":
            provider._lazy_client._kwargs |= {"channel_options": [("grpc.enable_retries", 0)], "timeout": model.timeout}


def _forget_openai_account(client: Any) -> None:
    """OpenAI's SDK reads these from OPENAI_* variables, which are for OpenAI alone."""
    client.organization = client.project = None
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    foreign = {tuple(side.strip() for side in line.split(":", 1)) for line in lines}
    client._custom_headers = dict(header for header in client._custom_headers.items() if header not in foreign)


def _send_as_given(resource: Any, messages: str) -> None:
    """An SDK walks the annotations of every value in a typed parameter, but passes `extra_body` on untouched.

    The messages and tools are plain JSON already. `messages` names the parameter that holds the first.
    """
    create = resource.create

    def create_quickly(*, extra_body: dict[str, Any] | None = None, **typed: Any) -> Any:
        plain = {field: typed[field] for field in (messages, "tools") if isinstance(typed.get(field), list)}
        plain[messages] = current.get().window.whole(plain[messages])
        return create(**typed | {field: [] for field in plain}, extra_body=plain | (extra_body or {}))

    resource.create = create_quickly
