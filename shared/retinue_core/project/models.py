"""An entry under `models` in retinue.yaml."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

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
from retinue_proto import limits
from retinue_proto.models import Model, Price


class _PriceFields(Section):
    input: Amount
    """US dollars for a million input tokens."""
    output: Amount
    """US dollars for a million output tokens."""


class ModelFields(CapacityFields):
    refused_keys = dict.fromkeys(("api_key", "apiKey", "key", "token"), NO_SECRETS.format("api_key_env"))

    provider: Literal["openai", "anthropic", "openai-compatible"]
    """The API that it speaks. `openai-compatible` is Chat Completions at `base_url`."""
    model: Text
    """The provider's name for the model."""
    base_url: Url | None = None
    """The server's address. `openai-compatible` requires it."""
    api_key_env: Variable | None = None
    """The environment variable that holds the key. Unset means the provider's usual one."""
    price: _PriceFields | None = None
    """A cost limit needs this when the model's price is not known."""
    tool_calls: Literal["native", "schema"] = "native"
    """`schema` is for a model with no tool calling of its own."""
    max_tokens: PositiveCount | None = None
    """The most tokens in one answer."""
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

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.provider == "openai-compatible" and self.base_url is None:
            raise wrong("base_url", "This provider needs an address. Add one, such as http://127.0.0.1:8080/v1.")
        return self

    def definition(self, name: str) -> Model:
        return Model(
            price=Price(self.price.input, self.price.output) if self.price else None,
            fallback=tuple(dict.fromkeys(self.fallback)),
            capacity=self.capacity(f"the model {name}"),
            **self.model_dump(exclude={"price", "fallback", *CapacityFields.model_fields}, exclude_none=True),
        )
