"""A model of retinue.yaml. Periods are in seconds."""

from typing import Literal

from retinue_proto import limits
from retinue_proto.base import Message
from retinue_proto.capacity import Limit


class Price(Message, frozen=True):
    """US dollars for a million tokens."""

    input: float
    output: float


class ModelUse(Message, frozen=True):
    """Which model a request goes to, for reports and spans."""

    provider: str
    model: str
    is_priced: bool = True


class Model(Message, frozen=True):
    provider: str  # One of `providers.PROVIDERS`.
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    tool_calls: Literal["native", "schema"] = "native"
    max_tokens: int | None = None
    temperature: float | None = None
    timeout: float = 10 * limits.MINUTE
    context_window: int | None = None  # In tokens.
    fallback: tuple[str, ...] = ()
    patience: float = limits.MODEL_PATIENCE
    capacity: tuple[Limit, ...] = ()
    settings: str = ""  # pydantic-ai's model settings. They are JSON so that a Model is hashable.
    headers_env: tuple[tuple[str, str], ...] = ()  # Each header, and the variable that holds its value.
    stream: bool = True
