"""Read a provider's error, whatever its shape and whichever client got it, and say which fault it stands for."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from retinue_worker.llm import faults
from retinue_worker.llm.faults import Fault


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_READ_CHARACTERS = 4000  # Of a page of HTML, or of an error that quotes the whole prompt.
_NESTING = 4  # A gateway's error may hold its upstream's.
_WORDS = ("message", "Message", "detail", "msg", "error_description")
_NO_QUOTA = _any_of(
    "insufficient_quota", "credit.balance(_exhausted| is too low)", r"(billing_hard|spend|usage)_limit_\w"
)
_TOO_LONG = _any_of(
    "context(?! deadline| cancel).{0,40}(exceed|overflow|too (long|large|small)|is full)",
    "(exceed|(greater|longer|larger) than).{0,60}(context(?! deadline)|max(imum)?[ _](model|prompt|input|seq))",
    "maximum (context|prompt|input) (length|size)",
    "(prompt|input|request|messages?|conversation|payload|entity)( is| was| are)?[ _]too[ _](long|large)",
    "too many (input )?tokens|reduce the length|too large for model|model token limit|tokens_limit_reached",
    r"tokens.{0,30}must be <=|must have less than \d+ tokens|range of input length|input tokens? (count|exceed)",
)
_WINDOWS = [
    re.compile(pattern.replace("N", r"(\d[\d,]{2,10})"), re.IGNORECASE)
    for pattern in (
        r"\d (?:tokens )?> N",
        r"(?:context|model|prompt|sequence)[ _](?:length|size|window|limit) ?(?:is only|is|of only|of|\(|:|=) ?N",
        "N maximum context",
        r"(?:tokens allowed \(|must be <= |less than |token limit: |limit of )N",
    )
]
_POLICY = _any_of("moderation|flagged|content[ _-]?(policy|filter|management)|data_inspection_failed|Exists Risk")
_BAD_KEY = _any_of("(invalid|incorrect|expired)[ _]api[ _-]?key|api[ _-]?key.{0,12}(invalid|not valid|expired)")
_UNSUPPORTED = _any_of("input is not supported")  # llama.cpp says so with a 500.
_STATUSES = {
    _any_of("rate.?limit|too.many.requests|resource_exhausted|throttl"): 429,
    _any_of("overloaded|unavailable"): 503,
    _any_of("authentication|unauthorized|permission"): 401,
    _any_of("not_found"): 404,
    _any_of("invalid_request|bad.?request|invalid_argument"): 400,
    _any_of("server_error|api_error"): 500,
}


class Complaint(NamedTuple):
    status: int | None  # The response's, or under HTTP 200 the one that the error stands for.
    words: str
    codes: str = ""
    stated_window: int | None = None

    @classmethod
    def read(cls, body: object, status: int | None = None) -> "Complaint":
        errors = _errors_in(body, _NESTING)
        words = dict.fromkeys(filter(None, map(_words_of, errors)))
        fields = [error for error in errors if isinstance(error, dict)]
        codes = [str(error[key]) for error in fields for key in ("code", "status", "type", "Code") if error.get(key)]
        said = ": ".join(words) or (json.dumps(errors[-1], default=str) if errors and errors[-1] else "")
        if status is None:
            numbers = (int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code))
            named = (n for text in (" ".join(codes), said) for pattern, n in _STATUSES.items() if pattern.search(text))
            status = next(numbers, None) or next(named, None)
        window = next((error["n_ctx"] for error in fields if type(error.get("n_ctx")) is int), None)
        return cls(status, said, " ".join(codes), window)

    @property
    def fault(self) -> Fault:
        status, text = self.status, f"{self.codes} {self.words[:_READ_CHARACTERS]}"
        if _NO_QUOTA.search(text):
            return faults.OUT_OF_QUOTA
        if status not in (401, 402, 429):
            if _TOO_LONG.search(text):
                return faults.TOO_LONG
            if status in (None, 400, 403, 422, 451) and _POLICY.search(text):
                return faults.DECLINED
            if _BAD_KEY.search(text):
                return faults.BAD_KEY
            if _UNSUPPORTED.search(text):
                return faults.REJECTED
        return faults.of_status(status, text) if status else faults.FAILED._replace(cause="model")

    @property
    def window(self) -> int | None:
        """The size of the context, in tokens."""
        stated = (found[1] for pattern in _WINDOWS if (found := pattern.search(self.words[:_READ_CHARACTERS])))
        return self.stated_window or int(next(stated, "0").replace(",", "")) or None

    def judged(self, is_under_200: bool, has_output: bool, fault: Fault | None = None) -> tuple[Fault, bool]:
        """The fault, and whether the model may have run, so that the request counts in full."""
        fault = fault or self.fault
        if not is_under_200:
            return fault, self.status in (504, 524)  # A gateway gave up waiting, and the model may have gone on.
        if has_output and fault.code == "model_rate_limit":  # Or it would be sent again, counted as free.
            return faults.GARBLED, True
        return fault, has_output or (fault.code == "model_unavailable" and self.status not in (503, 529))


def _errors_in(body: Any, depth: int) -> list[Any]:
    """The body, and each error that it wraps, from the outside in."""
    if isinstance(body, str | bytes):
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(body), dict | list):
                body = parsed
    if isinstance(body, list):
        body = body[0] if body else None
    if not isinstance(body, dict):
        return [body.decode(errors="replace") if isinstance(body, bytes) else body] if body else []
    metadata = body.get("metadata")
    inner = [body.get(key) for key in ("error", "Error", "errors")]
    inner += [body.get(key) for key in ("detail", "message") if not isinstance(body.get(key), str)]
    inner += [metadata.get("raw"), metadata.get("reasons")] if isinstance(metadata, dict) else []
    return [body, *(error for each in inner if each and depth for error in _errors_in(each, depth - 1))]


def _words_of(error: Any) -> str:
    if isinstance(error, dict):
        words = next((error[key] for key in _WORDS if isinstance(error.get(key), str)), "")
        # A server that checks requests with pydantic names the field only there.
        error = f"{place[-1]}: {words}" if words and isinstance(place := error.get("loc"), list) and place else words
    return str(error).strip()
