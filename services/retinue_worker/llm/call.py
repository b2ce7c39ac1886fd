"""Send one model request: reserved with the scheduler before, settled after, and tried again if that may help."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn, Protocol, TypeVar

from msgspec.structs import replace

from retinue_core.formats.durations import format_duration
from retinue_proto import limits
from retinue_proto.base import NO_USAGE, RetinueError, Usage
from retinue_proto.capacity import Limit, Refusal
from retinue_proto.models import ModelUse, Price
from retinue_proto.tasks import Reservation
from retinue_worker import metrics
from retinue_worker.durable.backoff import Failures, back_off
from retinue_worker.durable.job import NO_PROGRESS, Job, Progress
from retinue_worker.llm.requests import Answer, ModelError, OnText, R_co

FIRST_BACK_OFF = 0.5
MILLION = 1e6
LEAST_OUTPUT_TOKENS = 16  # OpenAI's Responses API rejects a lower limit.
_REFUND = Usage(requests=-1)  # A request is counted as it is reserved.

# aside: no part of the job's own conversation. A message can steer the other two, and `live` streams its text.
Voice = Literal["aside", "held", "live"]
Q_contra = TypeVar("Q_contra", contravariant=True)


class Backend(Protocol[Q_contra, R_co]):
    """A model, and the client that reaches it. Its methods raise ModelError."""

    name: str
    address: str  # Callers with the same one slow down together.
    max_tokens: int
    setting: str  # By which a user raises `max_tokens`.
    patience: float

    @property
    def provider(self) -> str: ...

    @property
    def capacity(self) -> tuple[Limit, ...]: ...

    def fallbacks(self) -> Sequence["Backend[Q_contra, R_co]"]: ...

    def input_bound(self, request: Q_contra) -> int: ...

    async def price(self) -> Price | None:
        """The highest price of a token. It also checks what can be checked with no request."""

    async def send(self, request: Q_contra, max_tokens: int, on_text: OnText | None = None) -> Answer[R_co]:
        """Send exactly one request."""


async def call_model(
    job: Job,
    backend: Backend[Q_contra, R_co],
    request: Q_contra,
    input_tokens: int,
    progress: Progress = NO_PROGRESS,
    *,
    may_queue: bool = True,
    takes_part: bool = False,
    voice: Voice = "aside",
) -> Answer[R_co]:
    """A whole answer. `progress` is committed with the reservation, and the job's next step settles that.

    To wait for a permit, the task leaves its worker, and later goes on from its last commit. Code that would then
    repeat other requests must not queue, and gets a 429 as an error to retry. A caller that `takes_part` of an
    answer gets one that `max_tokens` cut off.
    """
    call, chain = _Call(job, progress, may_queue, takes_part, voice), (backend, *backend.fallbacks())
    first = min(job.awaited_fallback, len(chain) - 1)
    job.awaited_fallback, errors = 0, list[ModelError]()
    for place, model in enumerate(chain[first:], first):
        try:
            answer = await call.ask(model, request, model.input_bound(request) if place else input_tokens, place)
        except ModelError as error:
            errors.append(error)
            if error.cause not in ("model", "outage") and error.code != "model_auth":
                break
        else:
            return replace(answer, is_fallback=True) if place else answer
    raise most_hopeful(errors)


@dataclass(slots=True)
class _Call:
    job: Job
    progress: Progress  # Until it is committed.
    may_queue: bool
    takes_part: bool
    voice: Voice

    async def ask(
        self, backend: Backend[Q_contra, R_co], request: Q_contra, input_tokens: int, place: int
    ) -> Answer[R_co]:
        job, pace = self.job, Limit("pace", f"the model {backend.address}", seconds=limits.PACE_PERIOD)
        price = await backend.price()  # It may settle what `max_tokens` is.
        model = ModelUse(backend.provider, backend.name, price is not None)
        wanted = _reservation(job, backend.name, price, input_tokens, backend.max_tokens)
        if job.turn and self.voice != "aside":
            wanted = replace(wanted, declined=job.turn.declined)
        while True:
            capacity = (*backend.capacity, pace) if self.may_queue and job.is_paced(pace) else backend.capacity
            granted = await job.reserve(replace(wanted, capacity=capacity, fallback=place, model=model), self.progress)
            self.progress = NO_PROGRESS
            # Count it in full until the answer comes: a tool's timeout may cancel it after the provider did it all.
            cost = input_tokens * wanted.input_price + granted * wanted.output_price
            job.settle(reserved := Usage(0, 0, input_tokens, granted, input_tokens + granted, cost))
            try:
                answer = await backend.send(request, granted, job.narrator.write if self.voice == "live" else None)
            except ModelError as error:
                job.narrator.reset()
                _settle(job, backend.name, reserved if error.counts_in_full else error.usage)
                if error.code != "model_rate_limit" or not error.retryable:
                    raise
                await self._slow_down(error, pace, backend.patience)
                continue
            _settle(job, backend.name, answer.usage)
            if not answer.was_cut_off or (self.takes_part and granted == backend.max_tokens):
                return answer
            job.narrator.reset()
            # Where the budget cut it off, asking again lets the scheduler say what that means: a stop, or a question.
            if granted == backend.max_tokens:
                message = f"The reply was cut off at {granted} tokens. Raise {backend.setting}."
                raise ModelError("output_cut_off", message)

    async def _slow_down(self, error: ModelError, pace: Limit, patience: float) -> None:
        """After a 429, slow every caller of the model.

        Returns if the request is to be sent again, and raises if not.
        """
        self.job.settle(error.usage + _REFUND)
        pause, waited = error.retry_after or 0.0, 0.0
        # Others are not held for longer than they would wait. They try, and fail or fall back as this one does.
        if pause < patience:
            waited = await self.job.slow_down(Refusal(pace, error.retry_after))
        if waited + pause >= patience:
            why = f"It was refused for {waited:.0f} s" + (f", and asked for {pause:.0f} s more" if pause else "")
            message = f"{error.message} {why}. Its `patience` is {format_duration(patience)}."
            raise ModelError(error.code, message, cause="model")
        if not self.may_queue:
            raise error


def most_hopeful(errors: list[ModelError]) -> ModelError:
    """Of the errors of a model and its fallbacks, the one that decides what follows. It tells of them all."""
    if len(errors) == 1:
        return errors[0]
    chosen = min(errors, key=lambda error: (error.cause != "too_long", error.cause != "outage", not error.retryable))
    chosen.message = " Then: ".join(error.message for error in errors)
    return chosen


def retry_delay(error: RetinueError, failures: int) -> float:
    """The seconds until another try. `failures` counts this one. If no try should follow, it raises the job's error."""
    if error.code == "mcp_unavailable":  # The request could not be made without the server's list of tools.
        error = ModelError(error.code, error.message, retryable=True, retry_after=getattr(error, "retry_after", None))
    if not isinstance(error, ModelError):
        raise error
    pause = max(_back_off(failures), error.retry_after or 0)
    if error.code == "model_rate_limit":
        has_tried_enough = failures * pause > limits.MODEL_PATIENCE
    elif error.cause == "outage":
        has_tried_enough = sum(map(_back_off, range(1, failures))) >= limits.MODEL_OUTAGE
    else:
        has_tried_enough = failures >= limits.MODEL_TRIES
    if not error.retryable or has_tried_enough or pause > limits.LONGEST_RETRY_AFTER:
        tried = "" if failures == 1 else f" Tried {failures} times."
        raise RetinueError(error.code, error.message + tried) from None
    # Spread out, so that a thousand agents do not come back at the same moment.
    return pause * (1 + random.random() / (10 if error.retry_after else 2))


def _back_off(failures: int) -> float:
    return min(FIRST_BACK_OFF * 2.0 ** (failures - 1), limits.LONGEST_MODEL_PAUSE)


async def start_over(job: Job, error: ModelError) -> NoReturn:
    """Have a task with no journal run again after a pause. If no try should follow, it raises as `retry_delay` does."""
    failures = (await job.checkpoint(Failures)).failures + 1
    await back_off(job, retry_delay(error, failures), error.code, Progress((), await job.pack(Failures(failures))))


def _reservation(job: Job, model: str, price: Price | None, input_tokens: int, output_tokens: int) -> Reservation:
    if price is None and any(budget.max_cost_usd is not None for budget in job.budgets()):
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
