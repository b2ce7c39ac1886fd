"""What a model's server is given from the worker's environment."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from retinue_proto.catalog import Model
from retinue_proto.providers import COMPATIBLE
from retinue_worker.llm.requests import ModelError

# A compatible server is anyone's, so it gets a key only when its entry names one. Other providers find their own.
_REQUIRED = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
_OPTIONAL = {
    "azure": "AZURE_OPENAI_API_KEY",
    "azure-responses": "AZURE_OPENAI_API_KEY",
    "cloudflare": "CLOUDFLARE_API_TOKEN",
    "ollama": "OLLAMA_API_KEY",
    "snowflake": "SNOWFLAKE_TOKEN",
    "vllm": "VLLM_API_KEY",
}


class Credentials(NamedTuple):
    variable: str | None
    key: str
    header_values: tuple[tuple[str, str, str], ...]  # Each header, its variable and its value.

    @classmethod
    def of(cls, model: Model) -> "Credentials":
        """Raises `model_auth`."""
        variable = model.api_key_env or _REQUIRED.get(model.provider)
        headers = tuple((name, var, _value(model, var, f"its header {name}")) for name, var in model.headers_env)
        return cls(variable, _value(model, variable, "an API key") if variable else "", headers)

    def with_usual(self, variables: Iterable[str], model: Model) -> "Credentials":
        """With the key that the provider has found by itself, in one of `variables` or its own."""
        if self.variable or model.provider == COMPATIBLE:
            return self
        found = (name for name in (*variables, _OPTIONAL.get(model.provider, "")) if os.environ.get(name))
        return self._replace(variable=name, key=os.environ[name].strip()) if (name := next(found, None)) else self

    @property
    def headers(self) -> dict[str, str]:
        return {name: value for name, _, value in self.header_values}

    @property
    def secrets(self) -> dict[str, str]:
        """By variable. A server may echo a header's value without its scheme, such as `Bearer`."""
        secrets = {variable: value.split()[-1] for _, variable, value in self.header_values}
        return secrets | ({self.variable: self.key} if self.variable else {})


def _value(model: Model, variable: str, what: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value or not value.isascii() or not value.isprintable():
        fault = "holds characters that no header can carry" if value else "is not set"
        raise ModelError(
            "model_auth",
            f"The model {model.model} needs {what}, but {variable} {fault}. "
            "Set it in the worker's environment, and restart the worker.",
        )
    return value
