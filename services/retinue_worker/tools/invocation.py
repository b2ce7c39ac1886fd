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
