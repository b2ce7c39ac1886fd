"""Limits that sessions share. Each has a key, and the partition of that key hands out its permits."""

from typing import Literal

from retinue_proto.base import Message, Priority

# pace: a provider has answered 429, and its size is learnt from further refusals.
Setting = Literal["concurrency", "rate", "max_parallel", "pace"]


class Limit(Message, frozen=True):
    """At most `most` permits are out. With `seconds`, one that was used stays out that long after its use began."""

    setting: Setting
    of: str  # In words, such as "the tool refund".
    most: int = 0
    seconds: float = 0.0
    per: str = ""  # A label, each value of which has a limit of its own. The kernel moves it into `of`.
    is_nested: bool = False  # A job above may hold what this one would wait for, so it binds only background work.

    @property
    def key(self) -> str:
        """A key always has a space in it, and a session id never has."""
        return f"{self.setting} of {self.of}"


def is_key(id: str) -> bool:
    """Whether the `session` of a command names a limit or a line instead."""
    return " " in id


def setting_of(key: str) -> str:
    return key.partition(" ")[0]


class Waiter(Message, frozen=True):
    """One request for a permit. A session never uses a ticket twice."""

    session: str
    task: int
    ticket: int
    most: int = 0  # This and `seconds` are the limit as the session's own definitions state it.
    seconds: float = 0.0
    priority: Priority = "normal"


class Refusal(Message, frozen=True):
    """A provider answered a request with 429."""

    pace: Limit
    retry_after: float | None = None
