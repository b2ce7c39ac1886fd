"""The ways in which a model request fails, each with its code and its fix, whichever client sent it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from retinue_proto.base import NO_USAGE, Usage
from retinue_worker import metrics
from retinue_worker.llm.requests import Cause, ModelError


class Fault(NamedTuple):
    code: str
    what: str
    fix: str
    cause: Cause = "request"

    def fixed_by(self, fix: str) -> "Fault":
        return self._replace(fix=fix)

    def error(
        self,
        model: str,
        said: str = "",
        usage: Usage = NO_USAGE,
        retry_after: float | None = None,
        should_retry: str | None = None,
        window: int | None = None,
        counts_in_full: bool = False,
    ) -> ModelError:
        """`said` is the provider's own words, with no secret in them. `should_retry` is its X-Should-Retry header."""
        may_pass = _ADVICE.get(should_retry, self.code in ("model_rate_limit", "model_unavailable"))
        may_pass, window = (False, window) if self.cause == "too_long" else (may_pass, None)
        message = f"The model {model} {self.what}. {self.fix}" + (f" ({said})" if said else "")
        pause = retry_after if may_pass else None
        return ModelError(self.code, message, may_pass, pause, usage, self.cause, window, counts_in_full, said)


REDIRECTED = Fault(
    "model_request", "redirected the request", "Set `base_url` to the address that it redirects to.", "model"
)
OUT_OF_QUOTA = Fault(
    "model_request", "is out of quota", "Add credit to the account, or raise its spending limit.", "model"
)
TOO_LONG = Fault(
    "model_request",
    "cannot take so long a conversation",
    "Send less, or use a model with a larger context.",
    "too_long",
)
OVER_RATE_ALONE = Fault(
    "model_request",
    "allows fewer tokens a minute than this one request",
    "Send less, lower `max_tokens`, or have the provider raise the limit.",
)
NOT_FOUND = Fault("model_request", "was not found", "Check `model` and `base_url`.", "model")
REJECTED = Fault("model_request", "rejected the request", "Check the agent's model, settings and schemas.")
DECLINED = Fault("model_request", "declined to answer under its content policy", "Reword the task.")
BAD_KEY = Fault(
    "model_auth", "refused the API key", "Correct OPENAI_API_KEY or its client's key, and restart the worker.", "model"
)
NO_KEY = Fault(
    "model_auth", "needs an API key", "Put it in an environment variable, and name that in `api_key_env`.", "model"
)
BAD_CREDENTIALS = Fault(
    "model_auth", "refused the worker's credentials", "Correct or renew them, and restart the worker.", "model"
)
RATE_LIMITED = Fault(
    "model_rate_limit", "is rate limited", "Run fewer jobs at once, or have the provider raise the limit.", "model"
)
UNREACHABLE = Fault(
    "model_unavailable", "could not be reached", "Check that the server is up and that `base_url` is right.", "outage"
)
FAILED = Fault("model_unavailable", "failed to answer", "Check the server, or try again later.", "outage")
GARBLED = Fault(
    "model_unavailable",
    "sent a broken or incomplete answer",
    "Check the server, and that `base_url` is its API.",
    "model",
)
EMPTY = Fault("model_unavailable", "sent an empty reply", "Reword the task, or use another model.", "model")
STOPPED_BY_SERVER = Fault(
    "output_cut_off", "was cut off by its server", "Raise the server's own limit on output, or its context size."
)

_ADVICE: Mapping[str | None, bool] = {"true": True, "false": False}
_BY_STATUS = {
    401: BAD_KEY,
    402: OUT_OF_QUOTA,
    403: BAD_KEY,
    404: NOT_FOUND,
    408: FAILED,
    409: FAILED,
    413: TOO_LONG,
    425: FAILED,
    429: RATE_LIMITED,
}


def of_status(status: int, said: str) -> Fault:
    # OpenAI gives such a request the status and the code of any rate limit, though no wait lets it through.
    if status == 429 and "Request too large" in said:
        return OVER_RATE_ALONE
    return _BY_STATUS.get(status) or {3: REDIRECTED, 4: REJECTED}.get(status // 100, FAILED)


def timed_out(seconds: float) -> Fault:
    return Fault(
        "model_unavailable", f"did not answer within {seconds:g} s", "Check it, or raise its `timeout`.", "model"
    )


@contextmanager
def counted(model: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        metrics.MODEL_ERRORS.labels(model, error.code).inc()
        raise
