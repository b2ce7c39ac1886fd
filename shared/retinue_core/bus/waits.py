"""Wait for an event, but not for ever."""

import asyncio
from contextlib import suppress


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> bool:
    """Whether `event` is set. Not `wait_for`: on Python 3.11 that swallows a cancellation that comes with the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
