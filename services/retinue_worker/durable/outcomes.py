"""Turn what the user's code returned or raised into an outcome."""

import logging
from collections.abc import Awaitable
from typing import Any

from retinue_core.errors.messages import describe, problem_of, safe_message
from retinue_core.formats.values import from_json, to_json
from retinue_core.schemas.validation import check_schema
from retinue_proto.base import Outcome, RetinueError, failure
from retinue_proto.codec import NewerFormat
from retinue_worker.durable.job import Job

log = logging.getLogger(__name__)
_CALLERS = ("retinue_worker.", "asyncio.", "concurrent.")  # Their frames would bury those of the user's code.


async def of(job: Job, work: Awaitable[object]) -> Outcome:
    try:
        return await completed(job, await work)
    except NewerFormat:
        raise
    except Exception as error:
        return failed(job, error)


async def completed(job: Job, result: Any, schema: dict[str, Any] | None = None) -> Outcome:
    try:
        content = to_json(result, "The result")
        if schema and (problems := await check_schema(schema, from_json(content))):
            name = job.spec.name
            return failure("invalid_output", safe_message(f"The result of {name} does not fit: {'; '.join(problems)}"))
        return Outcome("completed", await job.blobs.value(content))
    except RetinueError as error:
        return failed(job, error)


def failed(job: Job, error: BaseException) -> Outcome:
    """The record holds the message. The traceback goes to the worker's log, and the session's."""
    if not isinstance(error, RetinueError):
        log.warning(
            "%s raised %s",
            job.spec.name,
            type(error).__name__,
            extra={"session": job.session, "task": job.task, "exception": describe(error, _CALLERS)},
        )
    return Outcome("failed", error=problem_of(error))
