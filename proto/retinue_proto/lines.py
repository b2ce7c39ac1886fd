"""Sessions that run one at a time: the turns of a thread, or the firings of a schedule.

Each such line has a key, and the partition of that key decides whose turn it is.
"""

from collections.abc import Sequence
from typing import Literal

from retinue_proto import limits
from retinue_proto.base import RetinueError

WhenBusy = Literal["queue", "steer", "interrupt", "reject"]

ALL_THREADS = "all threads"  # The key for a command that concerns every thread.
_THREAD = "thread "


def thread_key(thread: str) -> str:
    return f"{_THREAD}{thread}"


def schedule_key(schedule: str) -> str:
    return f"schedule {schedule}"


def thread_of(key: str) -> str:
    """The thread's name, or an empty string if the line is not a thread."""
    return key.removeprefix(_THREAD) if key.startswith(_THREAD) else ""


def check_next_turn(thread: str, agents: Sequence[str], turns: int, agent: str) -> None:
    """Raises unless `agent` may take the next turn of a thread in which `agents` have had `turns` so far."""
    if agents and agent not in agents:
        message = f"The thread {thread} is a conversation with {agents[0]}. Choose another thread for {agent}."
        raise RetinueError("conflict", message)
    if turns >= limits.THREAD_TURNS:
        message = f"The thread {thread} has {limits.THREAD_TURNS} turns, which is the limit. Start another."
        raise RetinueError("oversized", message)
