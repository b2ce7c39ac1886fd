"""What a worker learns of whether a server streams."""

import re

from retinue_worker.llm.requests import ModelError

# Not `upstream`, and not a request that the error quotes.
_STREAM = r"(?:(?<![a-z])stream(?:ing|ed|_options)?\b(?!\\?[\"']: ?[{t])|include_usage|ResponseStream|streamGenerate)"
_REFUSES = (
    r"(?:un|not? |n't )(?:\w+ )?(?:support|implement|allow|permit|recogni[sz]|accept|authori[sz]|enabled)"
    r"|(?:unknown|unexpected|invalid|additional|extra) (?:request )?(?:keyword|field|param|arg|prop|input|value|name)"
    r"|forbidden|disabled|incompatible|can(?:not|'t) (?:use|be used|stream)|must be (?:verified|(?:set to )?false)"
)
_NEAR = r"(?:(?!\. ).){0,80}"  # In the same sentence.
_REFUSAL = re.compile(f"{_STREAM}{_NEAR}(?:{_REFUSES})|(?=(?:{_REFUSES})){_NEAR}{_STREAM}", re.IGNORECASE | re.DOTALL)
_READ_CHARACTERS = 4000


class StreamSupport:
    """A server is asked for streams until it shows that it has none to give."""

    def __init__(self, is_on: bool = True) -> None:
        self.is_on = is_on
        self.has_worked = False

    def learn_from(self, error: ModelError, was_odd: bool) -> None:
        """`error` ended a request for a stream. `was_odd`: a reply came, but not as a stream that could be read.

        A server that refuses only `stream_options` is not asked for streams either, since they might have no usage.
        """
        if _REFUSAL.search(error.said[:_READ_CHARACTERS]):
            self.is_on = False
            # Whatever the status, neither the key nor the model is at fault, and no fallback is called for.
            error.code, error.cause, error.retryable, error.retry_after = "model_request", "request", True, None
        elif was_odd and not self.has_worked:
            self.is_on = False
