"""Which fault pydantic-ai's error, or a response that is no answer, stands for."""

import math
from contextlib import suppress

from pydantic_ai import exceptions as library
from pydantic_ai.messages import ModelResponse

from retinue_core.errors.secrets import without_secrets
from retinue_proto.base import Usage
from retinue_proto.catalog import Model
from retinue_worker.llm import faults
from retinue_worker.llm.faults import Fault
from retinue_worker.llm.requests import ModelError, key_variable

# These say more than a status does, and an error in a stream may have no status at all.
_BY_CATEGORY: dict[type[Exception], Fault] = {
    library.ModelQuotaExceededError: faults.OUT_OF_QUOTA,
    library.ModelAuthenticationError: faults.BAD_KEY,
    library.ModelContextWindowExceededError: faults.TOO_LONG,
    library.ModelNotFoundError: faults.NOT_FOUND,
}
_WITH_NO_STATUS: dict[type[Exception], Fault] = {
    library.ModelRateLimitError: faults.RATE_LIMITED,
    library.ModelRequestRejectedError: faults.REJECTED,
    library.UserError: faults.REJECTED,
    library.ModelConnectionError: faults.UNREACHABLE,
    library.ModelUnavailableError: faults.FAILED,
    library.ModelServerError: faults.FAILED,
}
_CHECK_ENTRY = (
    "Check its entry in retinue.yaml and the agent's schemas. With no native tools, set `tool_calls: schema`."
)


def error_of_exception(error: Exception, model: Model, key: str) -> ModelError:
    said = _safe(_detail(error), model, key)
    fault = _diagnose(error, model, said)
    if fault is faults.REJECTED:
        fault = fault.fixed_by(_CHECK_ENTRY)
    elif fault is faults.BAD_KEY:
        variable = key_variable(model)
        fix = f"Set {variable} to a key that may use this model, and restart the worker."
        fault = fault.fixed_by(fix) if variable else faults.NO_KEY
    headers = (error.headers if isinstance(error, library.ModelHTTPError) else None) or {}
    return fault.error(_name(model), said, retry_after=_retry_after(error), should_retry=headers.get("x-should-retry"))


def error_of_response(response: ModelResponse, usage: Usage, model: Model, key: str) -> ModelError | None:
    details = response.provider_details or {}
    reason = details.get("finish_reason")
    if response.finish_reason == "content_filter":
        return faults.DECLINED.error(_name(model), _safe(str(details.get("refusal", "")), model, key), usage)
    if reason == "model_context_window_exceeded":  # The library takes it for `max_tokens`, which would not help.
        return faults.TOO_LONG.error(_name(model), usage=usage)
    has_broken_off = model.provider == "anthropic" and reason is None
    if has_broken_off or response.state == "suspended" or "error" in (reason, response.finish_reason):
        return faults.GARBLED.error(_name(model), "it stopped early", usage)
    return None


def _diagnose(error: Exception, model: Model, said: str) -> Fault:
    if 300 <= getattr(error.__cause__, "status_code", 0) < 400:  # Only the SDK's own error keeps such a status.
        return faults.REDIRECTED
    if isinstance(error, TimeoutError):
        return faults.timed_out(model.timeout)
    if isinstance(error, library.ModelHTTPError):
        known, otherwise = _BY_CATEGORY, faults.of_status(error.status_code, said)
    else:
        known, otherwise = _BY_CATEGORY | _WITH_NO_STATUS, faults.GARBLED
    return next((fault for category, fault in known.items() if isinstance(error, category)), otherwise)


def _name(model: Model) -> str:
    return f"{model.model} at {model.base_url or model.provider}"


def _safe(said: str, model: Model, key: str) -> str:
    variable = key_variable(model)
    return without_secrets(said, {variable: key} if variable else {})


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
