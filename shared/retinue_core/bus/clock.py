"""The broker's time. It stamps every command, so a deadline or an age means nothing by any other clock."""

import time


class BrokerClock:
    """Runs on the monotonic clock between readings, so setting this machine's time does not move it."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def now(self) -> float:
        """This machine's time, until the first reading."""
        return time.time() if self._offset is None else time.monotonic() + self._offset

    def skew(self) -> float:
        """How many seconds this machine is ahead."""
        return time.time() - self.now()

    def adjust(self, reading: float, asked_at: float) -> None:
        """The broker read its clock at some moment since the monotonic time `asked_at`.

        An estimate that agrees with that is kept, so a reply that was held up does no harm.
        """
        answered_at = time.monotonic()
        self._offset = min(max(self.now() - answered_at, reading - answered_at), reading - asked_at)


# One for the process, like the clock that it stands in for.
broker_clock = BrokerClock()
