"""The backend for a model of retinue.yaml."""

from msgspec.structs import replace

from retinue_proto import limits
from retinue_proto.conversation import Reply
from retinue_proto.missions import DEFAULT_MODEL
from retinue_proto.models import Price
from retinue_worker.durable.job import Job
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.faults import counted
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.llm.requests import Answer, ModelError, OnText, Prompt, address_of
from retinue_worker.llm.room import Room, check_cut


class ProjectModel:
    """Where `max_tokens` is given, `setting` says where it was set.

    The first call of `price` settles `context_window` and `max_tokens`. After that a caller may lower the second.
    """

    def __init__(
        self, job: Job, name: str | None, max_tokens: int | None = None, setting: str = "", timeout: float | None = None
    ) -> None:
        name = name or DEFAULT_MODEL
        if (model := job.catalog.models.get(name)) is None:
            raise ModelError("no_model", f"There is no model {name!r}. Add it to `models` in retinue.yaml.")
        self.model = replace(model, timeout=timeout) if timeout else model
        self.name, self.provider = model.model, model.provider
        self.context_window = model.context_window
        self.max_tokens = max_tokens or model.max_tokens or limits.DEFAULT_OUTPUT_TOKENS
        self.setting = setting if max_tokens else "the model's `max_tokens`"
        self.capacity, self.patience = model.capacity, model.patience
        self.address = address_of(model)
        self._own_settings, self._job = (max_tokens, setting, timeout), job
        self._providers = job.client(Providers)
        self._is_unset = not (max_tokens or model.max_tokens)
        self._room: Room | None = None
        self._offered = 0

    async def price(self) -> Price | None:
        with counted(self.name):
            endpoint = await self._providers.endpoint(self.model)
        self.context_window = self.context_window or endpoint.context_window
        if self._is_unset and self._room is None:
            self._room = endpoint.room
            self.max_tokens = self._offered = endpoint.room.offer(self._job, endpoint.pricing.highest)
        return endpoint.pricing.highest

    async def send(self, request: Prompt, max_tokens: int, on_text: OnText | None = None) -> Answer[Reply]:
        with counted(self.name):
            asking = self._ask(request, max_tokens, on_text)
            return await (self._room.learn_from(asking, max_tokens, self._offered) if self._room else asking)

    def fallbacks(self) -> list["ProjectModel"]:
        return [ProjectModel(self._job, name, *self._own_settings) for name in self.model.fallback]

    def input_bound(self, request: Prompt) -> int:
        return bound_of_prompt(request, self.model)

    async def _ask(self, request: Prompt, max_tokens: int, on_text: OnText | None) -> Answer[Reply]:
        answer = await self._providers.ask(self.model, request, max_tokens, self._job.blobs.get, on_text)
        return check_cut(answer, max_tokens, self.address)
