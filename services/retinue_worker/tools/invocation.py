"""What each kind of tool gives `call_tool`."""

from collections.abc import Awaitable, Callable

from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_worker.durable.job import Job

# Enters the tool's code, or sends the call to its server.
Invocation = Callable[[], Awaitable[Outcome]]
# It is given the tool as the session pinned it, and must have no effect of its own.
Prepare = Callable[[Job, Tool], Awaitable[Invocation]]


class CallLost(RetinueError):
    """A call was begun and no answer came, so nobody knows whether it took effect."""

    retry_after: float | None = None  # In seconds, if the server said when to come back.


class TurnedAway(RetinueError):
    """A server refused a request before it began on it. If it `is_busy`, it asked for the same request later."""

    def __init__(self, code: str, message: str, is_busy: bool = False, retry_after: float | None = None) -> None:
        super().__init__(code, message)
        self.is_busy, self.retry_after = is_busy, retry_after
