"""A model's `settings`. They are pydantic-ai's, and are checked against its types for the model's provider."""

import functools
import importlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

import pydantic

from retinue_core.errors.mistakes import KeyPath
from retinue_core.errors.suggestions import suggestion
from retinue_core.parsing.sections import wrong
from retinue_core.project.entries import NO_SECRETS
from retinue_proto.providers import PROVIDERS

# By provider, or else by API: the module of `pydantic_ai.models`, and its class of model. The class of its settings
# is named after that class.
_CLASSES = {
    "chat": ("openai", "OpenAIChatModel"),
    "responses": ("openai", "OpenAIResponsesModel"),
    "anthropic": ("anthropic", "AnthropicModel"),
    "bedrock": ("bedrock", "BedrockConverseModel"),
    "cerebras": ("cerebras", "CerebrasModel"),
    "cohere": ("cohere", "CohereModel"),
    "google": ("google", "GoogleModel"),
    "groq": ("groq", "GroqModel"),
    "huggingface": ("huggingface", "HuggingFaceModel"),
    "interactions": ("google_interactions", "GoogleInteractionsModel"),
    "mistral": ("mistral", "MistralModel"),
    "openrouter": ("openrouter", "OpenRouterModel"),
    "snowflake": ("snowflake", "SnowflakeModel"),
    "xai": ("xai", "XaiModel"),
    "zai": ("zai", "ZaiModel"),
}
_OUTPUT_LIMIT = "A budget holds only if Retinue sets the length of an answer. Use the model's `max_tokens`."
_ITS_OWN = "Retinue writes this part of each request itself. Remove it."
_UNSEEN = "With this the provider adds tokens or requests that no budget can reserve. Remove it."
# Patterns of the names of settings.
_REFUSED = {
    "max_retries": "Retinue sends each request once, and retries by itself. Remove this.",
    "(request|first_event)_timeout": "Use the model's `timeout`.",
    "tool_choice|framing_announcement|openai_(transport|continuous_usage_stats)": _ITS_OWN,
    r"\w+_(native_tools|context_management|previous_response_id|conversation_id|background|container)": _UNSEEN,
    "google_cached_content|xai_(max_turns|agent_count)": _UNSEEN,
}
# Settings whose keys go into the request as they are, and patterns of those keys in lower case, without `_`.
_RAW = ("extra_body", "bedrock_additional_model_requests_fields", "google_interactions_generation_config")
_LENGTH = re.compile("max(completion|output|new)?tokens|maxgenlen|n(um)?predict|ncmpl|candidatecount|bestof|n")
_REQUEST = re.compile("model|messages|input|contents|system|instructions|tools|toolchoice|stream|previousresponseid")
_THINKING = ("reasoning", "thinking")  # A limit below these is a share of the answer's.
_SECRET = re.compile(r"authorization|cookie|(.*[-_])?(api[-_]?key|secret|password|(access|auth|api)[-_]?token)|token")
_SECRET_HEADER = re.compile(".*(auth|cookie|key|token|secret|password).*")


def check_settings(provider: str, settings: Mapping[str, Any]) -> None:
    """Raises the first mistake, for a validator of the model's entry."""
    try:
        json.dumps(settings, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise wrong("settings", "Write only what JSON can hold: text, numbers, lists and mappings.") from None
    for path, message in _mistakes(provider, settings):
        raise wrong(("settings", *path), message)


def _mistakes(provider: str, settings: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    for path in _paths(settings):
        name, key = path[0], str(path[-1]).lower()
        if name == "extra_headers" and len(path) == 2 and _SECRET_HEADER.fullmatch(key):
            yield path, NO_SECRETS.format("headers_env")
        elif _SECRET.fullmatch(key) and "properties" not in path:
            yield path, NO_SECRETS.format("api_key_env` or `headers_env")
        elif name in _RAW and _LENGTH.fullmatch(key.replace("_", "")) and _is_a_parameter(path):
            yield path, _OUTPUT_LIMIT
        elif name in _RAW and len(path) == 2 and _REQUEST.fullmatch(key.replace("_", "")):
            yield path, _ITS_OWN
    types, unsupported, is_complete = _declared(provider)
    for name, value in settings.items():
        if refusal := next((message for pattern, message in _REFUSED.items() if re.fullmatch(pattern, name)), None):
            yield (name,), refusal
        elif name in unsupported:
            instead = " If its server takes it, put it under `extra_body`." * ("extra_body" not in unsupported)
            yield (name,), f"The provider {provider} would ignore this setting. Remove it.{instead}"
        elif name in types:
            yield from _misfits(name, types[name], value)
        elif is_complete or not name.startswith(PROVIDERS[provider].extra):
            yield (name,), f"Unknown setting. {suggestion(name, types, 'Other fields go under `extra_body`.')}"


def _paths(node: object, path: KeyPath = ()) -> Iterator[KeyPath]:
    for key, value in node.items() if isinstance(node, Mapping) else ():
        yield (*path, key)
        yield from _paths(value, (*path, key))


def _is_a_parameter(path: KeyPath) -> bool:
    """Some servers take theirs one level down, as Ollama does under `options`."""
    return len(path) == 2 or (len(path) == 3 and path[1] not in (*_THINKING, "metadata"))


@functools.cache
def _declared(provider: str) -> tuple[dict[str, Any], frozenset[str], bool]:
    """The type of each setting, those that the provider drops, and whether its extra is here to tell of them all."""
    from pydantic_ai.settings import ModelSettings

    types, unsupported = get_type_hints(ModelSettings), frozenset[str]()
    for kind in filter(_CLASSES.__contains__, (PROVIDERS[provider].api, provider)):
        module_name, class_name = _CLASSES[kind]
        try:
            module = importlib.import_module(f"pydantic_ai.models.{module_name}")
        except ImportError:
            return types, unsupported, False
        declared = getattr(module, f"{class_name.replace('Converse', '')}Settings")
        try:
            types |= get_type_hints(declared)
        except NameError:  # Some are declared with types that only a type checker has.
            types = dict.fromkeys(declared.__annotations__, Any) | types
        unsupported = getattr(module, class_name).unsupported_settings
    return types | {"extra_body": dict[str, Any]}, unsupported, True


def _misfits(name: str, kind: Any, value: object) -> Iterator[tuple[KeyPath, str]]:
    config = pydantic.ConfigDict(extra="forbid", strict=True, arbitrary_types_allowed=True)
    try:
        pydantic.TypeAdapter(list[kind], config=config).validate_json(json.dumps([value]))
    except pydantic.PydanticUserError:  # A type that pydantic cannot check. The provider is the judge.
        return
    except pydantic.ValidationError as failure:
        errors = failure.errors()
        depth = max(len(error["loc"]) for error in errors)
        if unknown := [e["loc"][-1] for e in errors if e["type"] == "extra_forbidden"]:
            # Of a union, every member complains. A key that none of them knows is named most often.
            yield (name,), f"This setting has no key {max(unknown, key=unknown.count)!r}. Correct or remove it."
        else:
            expected = dict.fromkeys(error["msg"] for error in errors if len(error["loc"]) == depth)
            yield (name,), f"This is not a value of this setting. {'. Or: '.join(list(expected)[:3])}."
