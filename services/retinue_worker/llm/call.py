"""Send one model request: reserved with the scheduler before, settled after, and tried again if that may help."""

import random
from typing import NoReturn, Protocol, TypeVar

from retinue_proto import limits
from retinue_proto.base import NO_USAGE, RetinueError, Usage
from retinue_proto.catalog import Price
from retinue_proto.tasks import Reservation
from retinue_worker import metrics
from retinue_worker.durable.backoff import Failures, back_off
from retinue_worker.durable.job import NO_PROGRESS, Job, Progress
from retinue_worker.llm.requests import Answer, ModelError, R_co

FIRST_BACK_OFF = 0.5
MILLION = 1e6
LEAST_OUTPUT_TOKENS = 16  # OpenAI's Responses API rejects a lower limit.

Q_contra = TypeVar("Q_contra", contravariant=True)


class Backend(Protocol[Q_contra, R_co]):
    """A model, and the client that reaches it. Its methods raise ModelError."""

    name: str
    max_tokens: int
    setting: str  # By which a user raises `max_tokens`.

    async def price(self) -> Price | None:
        """The highest. It also checks what can be checked with no request."""

    async def send(self, request: Q_contra, max_tokens: int) -> Answer[R_co]:
        """Exactly one request."""


async def call_model(
    job: Job, backend: Backend[Q_contra, R_co], request: Q_contra, input_tokens: int, progress: Progress = NO_PROGRESS
) -> Answer[R_co]:
    """A whole answer. `progress` is committed with the reservation, and the job's next step settles that."""
    wanted = _reservation(job, backend.name, await backend.price(), input_tokens, backend.max_tokens)
    while True:
        granted, progress = await job.reserve(wanted, progress), NO_PROGRESS
        # Unless this learns better: a tool's timeout may cancel it, and the provider may still have done it all.
        cost = input_tokens * wanted.input_price + granted * wanted.output_price
        job.settle(Usage(0, 0, input_tokens, granted, input_tokens + granted, cost))
        try:
            answer = await backend.send(request, granted)
        except ModelError as error:
            _settle(job, backend.name, error.usage)
            raise
        _settle(job, backend.name, answer.usage)
        if not answer.was_cut_off:
            return answer
        # Where the budget cut it off, asking again lets the scheduler say what that means: a stop, or a question.
        if granted == backend.max_tokens:
            raise ModelError("output_cut_off", f"The reply was cut off at {granted} tokens. Raise {backend.setting}.")


def retry_delay(error: RetinueError, failures: int) -> float:
    """`failures` counts this one. If no other try should follow, it raises what the job fails with."""
    if error.code == "mcp_unavailable":  # The request could not be made without the server's list of tools.
        error = ModelError(error.code, error.message, retryable=True)
    if not isinstance(error, ModelError):
        raise error
    if not error.retryable or failures >= limits.MODEL_TRIES or (error.retry_after or 0) > limits.LONGEST_RETRY_AFTER:
        tried = "" if failures == 1 else f" Tried {failures} times."
        raise RetinueError(error.code, error.message + tried) from None
    # Spread out, so that a thousand agents do not come back at the same moment.
    if error.retry_after is not None:
        return error.retry_after * (1 + random.random() / 10)
    return FIRST_BACK_OFF * 2.0 ** (failures - 1) * (1 + random.random() / 2)


async def start_over(job: Job, error: ModelError) -> NoReturn:
    """For a task with no journal. It raises as `retry_delay` does, or has the task run again later."""
    failures = (await job.checkpoint(Failures)).failures + 1
    await back_off(job, retry_delay(error, failures), error.code, Progress((), await job.pack(Failures(failures))))


def _reservation(job: Job, model: str, price: Price | None, input_tokens: int, output_tokens: int) -> Reservation:
    if price is None and _has_cost_limit(job):
        raise ModelError(
            "unknown_price",
            f"max_cost_usd is set, but the price of {model} is not known. "
            "Give the model `price: {input: ..., output: ...}`, in US dollars for a million tokens.",
        )
    price, least = price or Price(0, 0), min(output_tokens, LEAST_OUTPUT_TOKENS)
    return Reservation(input_tokens, output_tokens, price.input / MILLION, price.output / MILLION, least)


def _settle(job: Job, model: str, usage: Usage) -> None:
    job.settle(usage)
    if usage != NO_USAGE:
        metrics.MODEL_TOKENS.labels(model, "input").inc(usage.input_tokens)
        metrics.MODEL_TOKENS.labels(model, "output").inc(usage.output_tokens)
        metrics.MODEL_COST.labels(model).inc(usage.cost_usd)


def _has_cost_limit(job: Job) -> bool:
    agents = (job.catalog.agents.get(name) for name in job.path)
    budgets = (job.catalog.limits, job.spec.budget, *(agent.limits for agent in agents if agent))
    return any(budget.max_cost_usd is not None for budget in budgets)
