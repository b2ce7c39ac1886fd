"""A model's failure as it is recorded for an agent that deals with failures itself, so that a replay meets it too."""

from pydantic_ai import exceptions

from retinue_proto.base import Message
from retinue_worker.engines.pydantic_ai.own_model import OwnModelError

# The library's error classes, the most specific first. `fallback_on` and the like tell failures apart by them.
_CATEGORIES = (
    exceptions.ModelRateLimitError,
    exceptions.ModelQuotaExceededError,
    exceptions.ModelOverloadedError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelTimeoutError,
    exceptions.ModelConnectionError,
    exceptions.ModelContextWindowExceededError,
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelRequestRejectedError,
    exceptions.ModelAPIError,
)


class Failure(Message, frozen=True):
    category: str
    model: str
    message: str  # Retinue's, which has no secret in it.
    status: int | None = None
    retry_after: float | None = None

    @classmethod
    def of(cls, error: OwnModelError) -> "Failure | None":
        if not isinstance(original := error.original, exceptions.ModelAPIError):
            return None
        category = next(each.__name__ for each in _CATEGORIES if isinstance(original, each))
        status = original.status_code if isinstance(original, exceptions.ModelHTTPError) else None
        return cls(category, original.model_name, error.message, status, original.retry_after)

    def as_error(self) -> exceptions.ModelAPIError:
        category = getattr(exceptions, self.category)
        if self.status is None:
            error: exceptions.ModelAPIError = category(self.model, self.message, retry_after=self.retry_after)
            return error
        return exceptions.ModelHTTPError.for_category(
            None if category in (exceptions.ModelAPIError, exceptions.ModelConnectionError) else category,
            status_code=self.status,
            model_name=self.model,
            body=self.message,
            retry_after=self.retry_after,
        )
