"""What the backends share that send a request to the model which the user gave a library's agent."""

import asyncio
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from retinue_core.errors.secrets import without_secrets
from retinue_proto import limits
from retinue_proto.catalog import Price
from retinue_worker.durable.job import Job
from retinue_worker.llm import faults
from retinue_worker.llm.pricing import Pricing
from retinue_worker.llm.requests import Answer, OnText
from retinue_worker.llm.room import Room
from retinue_worker.llm.stream_support import StreamSupport

Q = TypeVar("Q")
R = TypeVar("R")


@dataclass
class Learnt:
    """What a worker has found out about one model at one address, through one library."""

    room: Room
    streaming: StreamSupport
    wants_max_completion_tokens: bool = False


class OwnModelBackend(ABC, Generic[Q, R]):
    """Once it has a `job`, an unset `max_tokens` takes only a share of that job's limits."""

    job: Job | None = None
    capacity = ()
    patience = limits.MODEL_PATIENCE

    def __init__(self, name: str, base_url: str | None, own_max_tokens: int | None, priced_by: str | None) -> None:
        """`priced_by` is the provider whose price list has the model. With None, the model's name decides."""
        self.name, self._priced_by = name, priced_by
        self._own_max_tokens = own_max_tokens
        self.max_tokens = self._offered = own_max_tokens or limits.DEFAULT_OUTPUT_TOKENS
        self._learnt = _learnt_of(type(self).__module__, name, base_url)

    def fallbacks(self) -> list[Self]:
        return []

    async def price(self) -> Price | None:
        price = (await asyncio.to_thread(self._pricing)).highest
        if not self._own_max_tokens and self.max_tokens == self._offered:
            self.max_tokens = self._offered = self._learnt.room.offer(self.job, price)
        return price

    async def send(self, request: Q, max_tokens: int, on_text: OnText | None = None) -> Answer[R]:
        with faults.counted(self.name):
            asking = self._ask(request, max_tokens, on_text if self._learnt.streaming.is_on else None)
            room = self._learnt.room
            return await (asking if self._own_max_tokens else room.learn_from(asking, max_tokens, self._offered))

    @abstractmethod
    async def _ask(self, request: Q, max_tokens: int, on_text: OnText | None) -> Answer[R]:
        """Send exactly one request. With no `on_text`, it must not ask for a stream."""

    def _pricing(self) -> Pricing:
        return _pricing_of(self.name, self._priced_by)


def without_key(said: str, client: object) -> str:
    """A server's error may quote the key that `client` sent it."""
    key = getattr(client, "api_key", None)
    return without_secrets(said, {"API key": key} if isinstance(key, str) else {})


@functools.lru_cache(maxsize=512)
def _learnt_of(_library: str, model: str, _base_url: str | None) -> Learnt:
    return Learnt(Room(model), StreamSupport())


@functools.lru_cache(maxsize=512)
def _pricing_of(model: str, provider: str | None) -> Pricing:
    return Pricing(model, provider=provider)
