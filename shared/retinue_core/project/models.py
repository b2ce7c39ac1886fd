"""An entry under `models` in retinue.yaml."""

import json
import re
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import model_validator

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.parsing.capacity import CapacityFields
from retinue_core.parsing.fields import (
    Amount,
    Duration,
    ModelName,
    OneOrMany,
    PositiveCount,
    Text,
    Timeout,
    between,
    requiring,
)
from retinue_core.parsing.hints import narrowed
from retinue_core.parsing.sections import Section, wrong
from retinue_core.project.entries import NO_SECRETS, Url, Variable
from retinue_core.project.model_settings import check_settings
from retinue_proto import limits
from retinue_proto.models import Model, Price
from retinue_proto.providers import COMPATIBLE, PACKAGES, PROVIDERS, how_to_install

if TYPE_CHECKING:
    _ProviderName = str
else:
    _ProviderName = Literal[tuple(sorted(PROVIDERS))]

_HEADER_NAME = re.compile("[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}")
_OF_TRANSPORT = ("host", "content-length", "content-type", "transfer-encoding", "connection")
_ALSO_FIELDS = ("max_tokens", "temperature", "timeout")  # Settings of pydantic-ai that are fields of a model here.


class _PriceFields(Section):
    input: Amount
    """US dollars for a million input tokens."""
    output: Amount
    """US dollars for a million output tokens."""


class ModelFields(CapacityFields):
    refused_keys = {
        **dict.fromkeys(("api_key", "apiKey", "key", "token"), NO_SECRETS.format("api_key_env")),
        "headers": "Name a secret header's variable under `headers_env`, and put others in `settings.extra_headers`.",
    }

    provider: _ProviderName
    """A provider of pydantic-ai. `openai-compatible` is Chat Completions at `base_url`."""
    model: Text
    """The provider's name for the model."""
    base_url: Url | None = None
    """The server's address. `openai-compatible` requires it."""
    api_key_env: Variable | None = None
    """The environment variable that holds the key. Unset means the provider's usual one."""
    headers_env: dict[str, Variable] = {}
    """Headers to send, each with the environment variable that holds its value."""
    settings: dict[str, Any] = {}
    """pydantic-ai's model settings, such as `thinking` and `extra_body`."""
    price: _PriceFields | None = None
    """A cost limit needs this when the model's price is not known."""
    tool_calls: Literal["native", "schema"] = "native"
    """`schema` is for a model with no tool calling of its own."""
    stream: bool = True
    """Whether a reply's text is asked for as the model writes it."""
    max_tokens: PositiveCount | None = None
    """The most tokens in one answer, with its thinking. Unset means up to 32,000."""
    temperature: (
        Annotated[Amount, requiring(lambda value: value <= 2, "Write a number from 0 to 2."), narrowed(maximum=2)]
        | None
    ) = None
    """Sent with each request."""
    timeout: Timeout | None = None
    """For one request. Unset means 10m."""
    context_window: PositiveCount | None = None
    """The most tokens in a request and its answer. A conversation is compacted before it reaches that."""
    fallback: OneOrMany[ModelName] = []
    """The models to try in turn when this one cannot be used."""
    patience: Annotated[Duration, between(0, limits.SLEEP)] = limits.MODEL_PATIENCE
    """How long a request is sent again while the provider answers 429."""

    @model_validator(mode="before")
    @classmethod
    def _lift_settings(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("settings"), dict):
            return data
        settings = {name: value for name, value in data["settings"].items() if value is not None}
        lifted = {name: settings.pop(name) for name in _ALSO_FIELDS if name in settings}
        for name in lifted:
            if data.get(name) is not None:
                raise wrong(("settings", name), f"The model's own `{name}` is set too. Remove one.")
        if type(lifted.get("timeout")) in (int, float):
            lifted["timeout"] = f"{lifted['timeout']}s"
        return {**data, **lifted, "settings": settings}

    @model_validator(mode="after")
    def _check_for_provider(self) -> Self:
        provider = PROVIDERS[self.provider]
        if self.provider in (COMPATIBLE, "litellm") and self.base_url is None:
            raise wrong("base_url", "This provider needs an address. Add one, such as http://127.0.0.1:8080/v1.")
        if provider.has_own_transport and "?" in (self.base_url or ""):
            raise wrong("base_url", f"The provider {self.provider} takes no query in its address. Remove it.")
        if self.headers_env and not provider.takes_headers:
            raise wrong("headers_env", f"The provider {self.provider} cannot send more headers. Remove this.")
        if self.settings:
            check_settings(self.provider, self.settings)
        self._check_headers()
        return self

    def _check_headers(self) -> None:
        plain, seen = self.settings.get("extra_headers", {}), set(_OF_TRANSPORT)
        for path, headers in ((("headers_env",), self.headers_env), (("settings", "extra_headers"), plain)):
            for name, value in headers.items():
                if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                    raise wrong((*path, name), "Write a header in ASCII, on one line, with no space in its name.")
                if name.lower() in seen:
                    raise wrong((*path, name), "Each request has this header already. Remove it.")
                seen.add(name.lower())

    def warn_of_missing_extra(self, place: Place, findings: Findings) -> None:
        """It is no mistake, since only the workers need it."""
        if extra := PROVIDERS[self.provider].extra:
            try:
                metadata.distribution(PACKAGES[extra])
            except metadata.PackageNotFoundError:
                findings.warn(place.at("provider"), how_to_install(self.provider))

    def definition(self, name: str) -> Model:
        converted = {"price", "fallback", "settings", "headers_env", *CapacityFields.model_fields}
        return Model(
            price=Price(self.price.input, self.price.output) if self.price else None,
            fallback=tuple(dict.fromkeys(self.fallback)),
            capacity=self.capacity(f"the model {name}"),
            settings=json.dumps(self.settings) if self.settings else "",
            headers_env=tuple(self.headers_env.items()),
            **self.model_dump(exclude=converted, exclude_none=True),
        )
