"""Send one model request: reserved with the scheduler before, and settled after."""

import asyncio
import random
from typing import Any, NamedTuple

from retinue_proto import limits
from retinue_proto.base import NO_USAGE, Message, Outcome, RetinueError, Usage, failure
from retinue_proto.catalog import Model, Price
from retinue_proto.missions import DEFAULT_MODEL
from retinue_proto.tasks import RETRY_TIMER, Reservation, Wait
from retinue_worker import metrics
from retinue_worker.attempt import Attempt
from retinue_worker.children import Children
from retinue_worker.models.conversation import Answer, ModelError, Prompt

FIRST_BACK_OFF = 0.5
FIRST_BUSY_PAUSE, LAST_BUSY_PAUSE = 0.02, 1.0
MILLION = 1e6
LEAST_OUTPUT_TOKENS = 16  # OpenAI's Responses API rejects a lower limit.


class Failures(Message, frozen=True):
    """The checkpoint of a colleague's answer, and of a tool that runs an SDK agent."""

    failures: int = 0


class Granted(NamedTuple):
    output_tokens: int
    is_reduced: bool  # The budget, and not the model's setting, decided it.


def model_named(attempt: Attempt, name: str | None) -> Model:
    if model := attempt.catalog.models.get(name or DEFAULT_MODEL):
        return model
    raise ModelError("no_model", f"There is no model {name or DEFAULT_MODEL!r}. Add it to `models` in retinue.yaml.")


async def reserve(
    attempt: Attempt, model_name: str, price: Price | None, input_tokens: int, output_tokens: int, **step: Any
) -> Granted:
    """Commit `step` with a reservation. If a limit is reached, the scheduler takes the task and this never returns."""
    if price is None and _has_cost_limit(attempt):
        raise ModelError(
            "unknown_price",
            f"max_cost_usd is set, but the price of {model_name} is not known. "
            "Give the model `price: {input: ..., output: ...}`, in US dollars for a million tokens.",
        )
    price = price or Price(0, 0)
    wanted = Reservation(
        input_tokens,
        output_tokens,
        price.input / MILLION,
        price.output / MILLION,
        min(output_tokens, LEAST_OUTPUT_TOKENS),
    )
    pause = FIRST_BUSY_PAUSE
    while True:
        await attempt.confirm()
        try:
            granted = (await attempt.commit(reserve=wanted, **step)).output_tokens
        except RetinueError as error:
            if error.code != "busy":
                raise
            # Only requests in flight stand in the way, so this lasts no longer than they do.
            await asyncio.sleep(pause * (1 + random.random()))
            pause = min(2 * pause, LAST_BUSY_PAUSE)
        else:
            await attempt.confirm()
            return Granted(granted, granted < output_tokens)


async def ask(
    attempt: Attempt, model: Model, prompt: Prompt, input_tokens: int, max_tokens: int | None = None, **step: Any
) -> tuple[Answer, Granted]:
    """The caller settles the reservation, by committing the answer's usage as `spent`. Raises ModelError."""
    providers = attempt.runtime.providers
    price, most = await providers.prepare(model), max_tokens or model.max_tokens or limits.DEFAULT_OUTPUT_TOKENS
    granted = await reserve(attempt, model.model, price, input_tokens, most, **step)
    try:
        answer = await providers.ask(model, prompt, granted.output_tokens)
    except ModelError as error:
        count_usage(model.model, error.usage)
        raise
    count_usage(model.model, answer.usage)
    return answer, granted


async def after_failure(attempt: Attempt, error: ModelError, failures: int, **step: Any) -> dict[str, Any]:
    """The fields of the step that gives up, or that waits on a timer and so holds no worker.

    `failures` counts this one, and so must the checkpoint in `step`.
    """
    if (delay := retry_delay(error, failures)) is None:
        return {"outcome": gave_up(error, failures)}
    timer = await Children(attempt).timer(delay, f"{RETRY_TIMER} {error.code}")
    return {"spawns": (timer,), "phase": "back-off", "wait": Wait(on_spawned=(0,)), **step}


async def after_lone_failure(attempt: Attempt, error: ModelError) -> dict[str, Any]:
    """As `after_failure`, for a task that starts over and so keeps nothing but the count."""
    failures = (await attempt.unpack(attempt.grant.checkpoint, Failures) or Failures()).failures + 1
    return await after_failure(attempt, error, failures, checkpoint=await attempt.pack(Failures(failures)))


def retry_delay(error: ModelError, failures: int) -> float | None:
    """None: give up."""
    if not error.retryable or failures >= limits.MODEL_TRIES or (error.retry_after or 0) > limits.LONGEST_RETRY_AFTER:
        return None
    # Spread out, so that a thousand agents do not come back at the same moment.
    if error.retry_after is not None:
        return error.retry_after * (1 + random.random() / 10)
    return FIRST_BACK_OFF * 2.0 ** (failures - 1) * (1 + random.random() / 2)


def gave_up(error: ModelError, failures: int) -> Outcome:
    return failure(error.code, error.message if failures == 1 else f"{error.message} Tried {failures} times.")


def count_usage(model: str, usage: Usage) -> None:
    if usage != NO_USAGE:
        metrics.MODEL_TOKENS.labels(model, "input").inc(usage.input_tokens)
        metrics.MODEL_TOKENS.labels(model, "output").inc(usage.output_tokens)
        metrics.MODEL_COST.labels(model).inc(usage.cost_usd)


def _has_cost_limit(attempt: Attempt) -> bool:
    agents = (attempt.catalog.agents.get(name) for name in attempt.path)
    budgets = (attempt.catalog.limits, attempt.grant.spec.budget, *(agent.limits for agent in agents if agent))
    return any(budget.max_cost_usd is not None for budget in budgets)
