"""The backend for a model of retinue.yaml."""

from msgspec.structs import replace

from retinue_proto import limits
from retinue_proto.conversation import Reply
from retinue_proto.missions import DEFAULT_MODEL
from retinue_proto.models import Price
from retinue_worker.durable.job import Job
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.llm.requests import Answer, ModelError, Prompt


class ProjectModel:
    """Where `max_tokens` is given, `setting` says where it was set."""

    def __init__(
        self, job: Job, name: str | None, max_tokens: int | None = None, setting: str = "", timeout: float | None = None
    ) -> None:
        name = name or DEFAULT_MODEL
        if (model := job.catalog.models.get(name)) is None:
            raise ModelError("no_model", f"There is no model {name!r}. Add it to `models` in retinue.yaml.")
        self.model = replace(model, timeout=timeout) if timeout else model
        self.name, self.provider = model.model, model.provider
        self.context_window = model.context_window  # `price` fills in what the library knows.
        self.max_tokens = max_tokens or model.max_tokens or limits.DEFAULT_OUTPUT_TOKENS
        self.setting = setting if max_tokens else "the model's `max_tokens`"
        self.capacity, self.patience = model.capacity, model.patience
        self.address = f"{model.model} at {model.base_url or model.provider}"
        self._own_settings, self._job = (max_tokens, setting, timeout), job
        self._providers = job.client(Providers)

    async def price(self) -> Price | None:
        endpoint = await self._providers.endpoint(self.model)
        self.context_window = self.context_window or endpoint.context_window
        return endpoint.pricing.highest

    async def send(self, request: Prompt, max_tokens: int) -> Answer[Reply]:
        return await self._providers.ask(self.model, request, max_tokens)

    def fallbacks(self) -> list["ProjectModel"]:
        return [ProjectModel(self._job, name, *self._own_settings) for name in self.model.fallback]

    def input_bound(self, request: Prompt) -> int:
        return bound_of_prompt(request, self.model)
