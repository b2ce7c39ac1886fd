"""How far a reader of a stream has got."""

import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Progress:
    stream: str
    subject: str | None
    consumer: str | None = None  # A queue's. A log's reader has a position instead.
    position: int = 0  # The last sequence that it has finished with.
    lag: int = 0
    has_begun: bool = False  # Whether it has ever had a consumer.
    refusal: str | None = None  # Why the broker gives it no consumer, if only an operator can change that.
    _moved_at: float = field(default_factory=time.monotonic)

    @property
    def quiet_for(self) -> float:
        """Since it last got messages, or heard that there are none."""
        return time.monotonic() - self._moved_at

    def moved(self, lag: int) -> None:
        self.lag, self._moved_at = lag, time.monotonic()
