"""The providers that a model may name. It is a table, since asking pydantic-ai would take seconds at every start."""

from typing import Literal, NamedTuple

Api = Literal[
    "chat", "responses", "anthropic", "google", "interactions", "bedrock", "groq", "mistral",
    "cohere", "huggingface", "xai",
]  # fmt: skip


class Provider(NamedTuple):
    api: Api
    extra: str = ""  # The extra of Retinue that installs its SDK, if it needs one.

    @property
    def has_own_transport(self) -> bool:
        """Its SDK cannot be given the worker's HTTP client."""
        return self.api in ("bedrock", "groq", "cohere", "huggingface", "xai")

    @property
    def takes_headers(self) -> bool:
        return self.api not in ("cohere", "huggingface", "xai")


COMPATIBLE = "openai-compatible"
SELF_HOSTED = (COMPATIBLE, "litellm", "ollama", "vllm")
_CHAT = (
    "alibaba azure cerebras cloudflare crusoe deepseek fireworks gateway/openai-chat github-copilot heroku moonshotai "
    "nebius openai-chat openrouter otari ovhcloud sambanova snowflake stav together vercel zai"
)
_RESPONSES = "azure-responses gateway/openai gateway/openai-responses meta openai openai-responses"

PROVIDERS: dict[str, Provider] = {
    **dict.fromkeys((*SELF_HOSTED, *_CHAT.split()), Provider("chat")),
    **dict.fromkeys(_RESPONSES.split(), Provider("responses")),
    **dict.fromkeys(("anthropic", "gateway/anthropic"), Provider("anthropic")),
    **dict.fromkeys(("google", "google-cloud", "gateway/google-cloud"), Provider("google", "google")),
    **dict.fromkeys(("bedrock", "gateway/bedrock"), Provider("bedrock", "bedrock")),
    **dict.fromkeys(("groq", "gateway/groq"), Provider("groq", "groq")),
    "google-interactions": Provider("interactions", "google"),
    "bedrock-mantle": Provider("responses", "bedrock"),
    "mistral": Provider("mistral", "mistral"),
    "cohere": Provider("cohere", "cohere"),
    "huggingface": Provider("huggingface", "huggingface"),
    "xai": Provider("xai", "xai"),
}

# The package that each extra installs.
PACKAGES = {
    "bedrock": "boto3",
    "cohere": "cohere",
    "google": "google-genai",
    "groq": "groq",
    "huggingface": "huggingface-hub",
    "mistral": "mistralai",
    "xai": "xai-sdk",
}


def how_to_install(provider: str) -> str:
    return f"The provider {provider} needs an extra. Run `pip install 'retinue[{PROVIDERS[provider].extra}]'`."
