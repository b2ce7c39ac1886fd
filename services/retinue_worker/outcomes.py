"""Turn what the user's code returned or raised into an outcome."""

import logging
import traceback
from typing import Any

from retinue_core.errors.messages import problem_of, safe_message
from retinue_core.formats.values import from_json, to_json
from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import Outcome, RetinueError, failure
from retinue_worker.attempt import Attempt

log = logging.getLogger(__name__)


async def completed(attempt: Attempt, result: Any, schema: dict[str, Any] | None = None) -> Outcome:
    try:
        content = to_json(result, "The result")
        if schema and (problems := schema_problems(schema, from_json(content))):
            name = attempt.grant.spec.name
            return failure("invalid_output", safe_message(f"The result of {name} does not fit: {'; '.join(problems)}"))
        return Outcome("completed", await attempt.runtime.stores.blobs.value(content))
    except RetinueError as error:
        return failed(attempt, error)


def failed(attempt: Attempt, error: BaseException) -> Outcome:
    """The record holds the message. The traceback goes to the worker's log."""
    if not isinstance(error, RetinueError):
        log.warning(
            "%s raised %s",
            attempt.grant.spec.name,
            type(error).__name__,
            extra={"session": attempt.id.session, "task": attempt.id.task, "exception": describe(error)},
        )
    return Outcome("failed", error=problem_of(error))


def describe(error: BaseException) -> str:
    """A traceback with no secret in it."""
    return "".join(map(safe_message, traceback.format_exception(error)))
