"""Turn whatever a request raised into one message that names the fix."""

import math
from contextlib import suppress

from pydantic_ai import exceptions as library

from retinue_proto.catalog import Model
from retinue_worker.models.conversation import ModelError
from retinue_worker.models.keys import key_variable, without_secrets

_TRANSIENT_STATUSES = (408, 409, 425)


def model_error(error: Exception, model: Model, key: str) -> ModelError:
    code, fault, fix = _diagnose(error, model)
    variable = key_variable(model)
    said = without_secrets(_detail(error), {variable: key} if variable else {})
    message = f"The model {model.model} at {model.base_url or model.provider} {fault}. {fix}"
    is_retryable = code in ("model_rate_limit", "model_unavailable")
    retry_after = _retry_after(error) if is_retryable else None
    return ModelError(code, f"{message} ({said})" if said else message, is_retryable, retry_after)


def _diagnose(error: Exception, model: Model) -> tuple[str, str, str]:
    """The code, what went wrong, and the fix."""
    status = error.status_code if isinstance(error, library.ModelHTTPError) else 0
    if 300 <= getattr(error.__cause__, "status_code", 0) < 400:  # Only the SDK's own error keeps such a status.
        return "model_request", "redirected the request", "Set `base_url` to the address that it redirects to."
    if isinstance(error, library.ModelQuotaExceededError) or status == 402:
        return "model_request", "is out of quota", "Add credit to the account, or raise its spending limit."
    if isinstance(error, library.ModelAuthenticationError) or status in (401, 403):
        if variable := key_variable(model):
            fix = f"Set {variable} to a key that may use this model, and restart the worker."
            return "model_auth", "refused the API key", fix
        return "model_auth", "needs an API key", "Put it in an environment variable, and name that in `api_key_env`."
    if isinstance(error, library.ModelRateLimitError) or status == 429:
        return "model_rate_limit", "is rate limited", "Run fewer jobs at once, or have the provider raise the limit."
    if isinstance(error, library.ModelContextWindowExceededError) or status == 413:
        return "model_request", "cannot take so long a conversation", "Send less, or use a model with a larger context."
    if isinstance(error, library.ModelNotFoundError) or status == 404:
        return "model_request", "was not found", "Check `model` and `base_url` in retinue.yaml."
    is_rejection = 400 <= status < 500 and status not in _TRANSIENT_STATUSES
    if is_rejection or isinstance(error, library.ModelRequestRejectedError | library.UserError):
        fix = "Check its entry in retinue.yaml and the agent's schemas. With no native tools, set `tool_calls: schema`."
        return "model_request", "rejected the request", fix
    if isinstance(error, TimeoutError):
        return "model_unavailable", f"did not answer within {model.timeout:g} s", "Check it, or raise its `timeout`."
    if isinstance(error, library.ModelConnectionError) and not status:
        return "model_unavailable", "could not be reached", "Check that the server is up and that `base_url` is right."
    if status or isinstance(error, library.ModelUnavailableError | library.ModelServerError):
        return "model_unavailable", "failed to answer", "Check the server, or try again later."
    return (
        "model_unavailable",
        "sent a broken or incomplete answer",
        "Check the server, and that `base_url` is its API.",
    )


def _detail(error: Exception) -> str:
    if not isinstance(error, library.ModelHTTPError):
        # A validation error goes on to quote the body in excerpts, and half a key cannot be recognised.
        return str(error.message if isinstance(error, library.AgentRunError) else error).partition("\n")[0]
    said = error.body
    for field in ("error", "message"):
        said = said.get(field, said) if isinstance(said, dict) else said
    return f"HTTP {error.status_code}: {said}" if said else f"HTTP {error.status_code}"


def _retry_after(error: Exception) -> float | None:
    seconds = error.retry_after if isinstance(error, library.ModelAPIError) else None
    if seconds is None and isinstance(error, library.ModelHTTPError):
        with suppress(ValueError):  # The library reads only whole seconds.
            seconds = float((error.headers or {}).get("retry-after", ""))
    return seconds if seconds is not None and 0 <= seconds < math.inf else None
