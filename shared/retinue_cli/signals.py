"""Turns a request to stop into cancellation, so that a command can wind down in order."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from retinue_cli.failures import Signalled

T = TypeVar("T")

_awaiting_ctrl_c: set[asyncio.Event] = set()


@contextmanager
def next_ctrl_c() -> Iterator[asyncio.Event]:
    """The first Ctrl-C in the block sets the event, and does not stop the command."""
    _awaiting_ctrl_c.add(pressed := asyncio.Event())
    try:
        yield pressed
    finally:
        _awaiting_ctrl_c.discard(pressed)


def run_until_signalled(command: Coroutine[Any, Any, T]) -> T:
    """Raises Signalled once a signalled command has wound down. A second Ctrl-C cuts the winding down short."""
    received: list[int] = []

    async def guarded() -> T:
        task = asyncio.ensure_future(command)

        def cancel(number: int) -> None:
            if number == signal.SIGINT and _awaiting_ctrl_c and not received:
                _awaiting_ctrl_c.pop().set()
                return
            if not received or number == signal.SIGINT:
                task.cancel()
            received.append(number)

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As `nohup` leaves it.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await task

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise Signalled(received[0]) from None
