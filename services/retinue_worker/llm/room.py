"""How long an answer may be where `max_tokens` is not set.

A budget holds only if every request has some limit, and no one figure suits all: a model that reasons needs much, a
small server refuses that much, and what one request reserves its siblings cannot. So a worker learns from each model.
"""

import math
import re
from collections.abc import Awaitable

from retinue_proto import limits
from retinue_proto.catalog import Price
from retinue_worker.durable.job import Job
from retinue_worker.llm import faults
from retinue_worker.llm.requests import Answer, ModelError, R_co

_SHARES = 16  # So many requests can be in flight under one limit.
_NEVER_REASONS = re.compile("(ft:|chat)?gpt-[34]")
_BLAMES_OUTPUT = re.compile(
    r"max(imum)?[ _]?((completion|output|new)[ _]?)?tokens|(output|completion) tokens|in the (completion|output)"
    "|Request too large for",
    re.IGNORECASE,
)
_CONTEXT_STEP = 256  # The size of a context is a multiple of it.


class Room:
    """`thinking_budget` is None unless the settings ask the model to think, and 0 if they do not say for how long."""

    def __init__(self, model: str, may_reason: bool = True, thinking_budget: int | None = None) -> None:
        self._most = max(limits.REASONING_OUTPUT_TOKENS, (thinking_budget or 0) + limits.DEFAULT_OUTPUT_TOKENS)
        self._usual = self._most if may_reason and not _NEVER_REASONS.match(model) else limits.DEFAULT_OUTPUT_TOKENS
        self._needs_all = thinking_budget is not None

    def offer(self, job: Job | None, price: Price | None) -> int:
        if self._needs_all:
            return self._most
        share = max(_tightest_limit(job, price) / _SHARES, limits.DEFAULT_OUTPUT_TOKENS) if job else math.inf
        return int(min(self._most, self._usual, share))

    async def learn_from(self, sending: Awaitable[Answer[R_co]], granted: int, offered: int) -> Answer[R_co]:
        """The answer, or an error that may be retried if another try would be offered a more fitting limit."""
        try:
            answer = await sending
        except ModelError as error:
            if not error.retryable and self._shrinks(error, granted):
                error.retryable, error.cause = True, "request"
            raise
        if answer.was_cut_off and offered <= granted < self._most:
            self._needs_all = True
            message = f"The reply was cut off at {granted} tokens. Set `max_tokens`."
            raise ModelError("output_cut_off", message, retryable=True, usage=answer.usage)
        return answer

    def _shrinks(self, error: ModelError, granted: int) -> bool:
        if error.code != "model_request" or error.counts_in_full or not _BLAMES_OUTPUT.search(error.said):
            return False
        if error.window:  # The prompt and the limit together did not fit.
            self._most, self._usual = min(self._most, error.window // 2), min(self._usual, error.window // 4)
            return self.offer(None, None) < granted
        stated = [n - n % 8 for n in map(int, re.findall(r"\b\d{4,6}\b", error.said)) if 1024 <= n < granted]
        most = max(stated) if stated and error.cause != "too_long" else max(granted // 4, limits.DEFAULT_OUTPUT_TOKENS)
        self._most = min(self._most, most)
        return most < granted


def check_cut(answer: Answer[R_co], granted: int, name: str) -> Answer[R_co]:
    """A reply that is cut off well short of its limit was stopped by the server, and no higher limit would help."""
    usage = answer.usage
    if not answer.was_cut_off or usage.output_tokens >= 0.9 * granted:
        return answer
    said, window = f"it stopped after {usage.output_tokens} tokens", round(usage.total_tokens / _CONTEXT_STEP)
    if (
        window > 1
        and abs(window * _CONTEXT_STEP - usage.total_tokens) <= 4
        and usage.input_tokens > usage.output_tokens
    ):
        raise faults.TOO_LONG.error(name, said, usage, window=window * _CONTEXT_STEP)
    raise faults.STOPPED_BY_SERVER.error(name, said, usage)


def _tightest_limit(job: Job, price: Price | None) -> float:
    """In output tokens, of the limits on this job and on those above it."""
    tightest = math.inf
    for budget in job.budgets():
        bought = budget.max_cost_usd / price.output * 1e6 if budget.max_cost_usd and price and price.output else None
        tightest = min(tightest, budget.max_total_tokens or tightest, budget.max_output_tokens or tightest)
        tightest = min(tightest, bought or tightest)
    return tightest
