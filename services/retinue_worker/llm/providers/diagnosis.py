"""Which fault a failed exchange, or a response that is no answer, stands for, and whether it may have cost tokens."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

import httpx2
from pydantic_ai import exceptions as library
from pydantic_ai.messages import ModelResponse

from retinue_core.errors.secrets import without_secrets
from retinue_proto.base import NO_USAGE, Usage
from retinue_proto.catalog import Model
from retinue_proto.providers import PROVIDERS
from retinue_worker.llm import completions, faults
from retinue_worker.llm.complaints import Complaint
from retinue_worker.llm.faults import Fault
from retinue_worker.llm.providers.connections import Exchange
from retinue_worker.llm.requests import ModelError, address_of

# The library knows providers' own codes for these, which say more than a status does.
_BY_CATEGORY: dict[type[Exception], Fault] = {
    library.ModelQuotaExceededError: faults.OUT_OF_QUOTA,
    library.ModelContextWindowExceededError: faults.TOO_LONG,
}
_BEHIND_A_400: dict[type[Exception], Fault] = _BY_CATEGORY | {
    library.ModelAuthenticationError: faults.BAD_KEY,
    library.ModelNotFoundError: faults.NOT_FOUND,
    library.ModelRateLimitError: faults.RATE_LIMITED,
}
_WITH_NO_STATUS: dict[type[Exception], Fault] = _BEHIND_A_400 | {
    library.ModelRequestRejectedError: faults.REJECTED,
    library.UserError: faults.REJECTED,
    library.ModelConnectionError: faults.UNREACHABLE,
    httpx2.TransportError: faults.UNREACHABLE,
    library.ModelUnavailableError: faults.FAILED,
    library.ModelServerError: faults.FAILED,
}
_CHECK_ENTRY = (
    "Check its entry in retinue.yaml and the agent's schemas. With no native tools, set `tool_calls: schema`."
)
# In the names of AWS's and Google's errors, whose classes only an extra has.
_NO_CREDENTIALS = re.compile("Credential|RefreshError")
_NOT_SENT = re.compile("InvalidEndpoint|ParamValidation")
_OUTPUT = re.compile(rb'content_block_|"(choices|output|candidates)": ?\[\s*\{')


class Diagnosis:
    """`secrets` maps variables to what the server is given. `variable` holds the key, if it is known which does."""

    def __init__(self, model: Model, secrets: dict[str, str], variable: str | None) -> None:
        self._model, self._secrets, self._variable = model, secrets, variable
        self._name = address_of(model)
        self._provider = PROVIDERS[model.provider]

    def of_exception(self, error: Exception, exchange: Exchange) -> ModelError:
        if refusal := self._of_wire(exchange, error):
            return refusal
        if isinstance(error, library.ModelHTTPError):
            complaint = Complaint.read(error.body, error.status_code)
            is_under_200 = error.in_stream or exchange.has_begun
            return self._of_complaint(complaint, error.headers or {}, is_under_200, _has_output(exchange), error)
        # A validation error goes on to quote the body in excerpts, and half a key cannot be recognised.
        said = str(error.message if isinstance(error, library.AgentRunError) else error).partition("\n")[0]
        fault = next((fault for kind, fault in _WITH_NO_STATUS.items() if isinstance(error, kind)), faults.GARBLED)
        if isinstance(error, TimeoutError):
            fault = faults.timed_out(self._model.timeout)
        elif _NO_CREDENTIALS.search(type(error).__name__):
            fault = faults.BAD_KEY
        elif _NOT_SENT.search(type(error).__name__):
            fault = faults.REJECTED
        elif exchange.has_begun and fault in (faults.UNREACHABLE, faults.RATE_LIMITED):
            fault = faults.GARBLED
        was_sent = exchange.was_sent or exchange.has_begun
        if self._provider.has_own_transport and not exchange.has_begun:
            was_sent = fault.code == "model_unavailable" and getattr(error, "phase", None) not in ("connect", "pool")
        return self._error(fault, said, counts_in_full=was_sent)

    def of_response(self, response: ModelResponse, usage: Usage | None, exchange: Exchange) -> ModelError | None:
        """`usage` is None if the server reported none."""
        details = response.provider_details or {}
        reason = details.get("finish_reason")
        is_stream = self._provider.api == "anthropic" or (exchange.is_live and not exchange.assembly)
        has_broken_off = is_stream and reason is None and response.finish_reason is None
        if response.finish_reason == "content_filter":
            fault, said = faults.DECLINED, str(details.get("refusal", ""))
        elif reason == "model_context_window_exceeded":  # The library takes it for `max_tokens`, which would not help.
            fault, said = faults.TOO_LONG, ""
        elif has_broken_off or response.state != "complete" or response.finish_reason == "error":
            fault, said = faults.GARBLED, f"it stopped early{f': {reason}' if reason else ''}"
        elif reason and not response.finish_reason:
            fault, said = faults.GARBLED, f"it stopped early: {reason}"
        elif not response.parts:
            return self._of_wire(exchange)
        else:
            return None
        is_unknown = usage is None or has_broken_off
        return self._of_wire(exchange) or self._error(fault, said, usage or NO_USAGE, counts_in_full=is_unknown)

    def _of_wire(self, exchange: Exchange, error: Exception | None = None) -> ModelError | None:
        """An error in the response as it came, of which an SDK keeps only what it expects."""
        if (response := exchange.response) is None:
            return None
        if not response.is_success:
            complaint = Complaint.read(response.content, response.status_code)
            return self._of_complaint(complaint, response.headers, False, False, error)
        if isinstance(error, completions.ErrorInReply):
            return self._of_complaint(Complaint.read(error.body), response.headers, True, error.has_output, None)
        with suppress(ValueError, RecursionError):
            if isinstance(body := completions.parse(response.content), dict) and body.get("error"):
                complaint = Complaint.read(body["error"])
                return self._of_complaint(complaint, response.headers, True, _has_output(exchange), error)
        return None

    def _of_complaint(
        self,
        complaint: Complaint,
        headers: Mapping[str, str],
        is_under_200: bool,
        has_output: bool,
        error: Exception | None,
    ) -> ModelError:
        known = _BEHIND_A_400 if complaint.fault is faults.REJECTED else _BY_CATEGORY
        category = next((fault for kind, fault in known.items() if isinstance(error, kind)), None)
        fault, counts_in_full = complaint.judged(is_under_200, has_output, category)
        said = ": ".join(filter(None, (f"HTTP {complaint.status}" if complaint.status else "", complaint.words)))
        advice = _retry_after(error, headers), headers.get("x-should-retry")
        return self._error(fault, said, NO_USAGE, *advice, complaint.window, counts_in_full)

    def _error(
        self,
        fault: Fault,
        said: str,
        usage: Usage = NO_USAGE,
        retry_after: float | None = None,
        should_retry: str | None = None,
        window: int | None = None,
        counts_in_full: bool = False,
    ) -> ModelError:
        if fault is faults.REJECTED:
            fault = fault.fixed_by(_CHECK_ENTRY)
        elif fault is faults.BAD_KEY and self._variable:
            fault = fault.fixed_by(f"Set {self._variable} to a key that may use this model, and restart the worker.")
        elif fault is faults.BAD_KEY:
            fault = faults.BAD_CREDENTIALS if self._secrets or self._provider.extra else faults.NO_KEY
        said = without_secrets(said, self._secrets)
        return fault.error(self._name, said, usage, retry_after, should_retry, window, counts_in_full)


def _has_output(exchange: Exchange) -> bool:
    return exchange.has_output or (exchange.response is not None and bool(_OUTPUT.search(exchange.response.content)))


def _retry_after(error: Exception | None, headers: Mapping[str, str]) -> float | None:
    seconds = error.retry_after if isinstance(error, library.ModelAPIError) else None
    if seconds is None:
        seconds = library.ModelHTTPError(429, "", headers=headers).retry_after
    if seconds is None:
        with suppress(ValueError):  # The library reads only whole seconds.
            seconds = float(headers.get("retry-after", ""))
    return seconds if seconds is not None and 0 <= seconds < math.inf else None
