"""Pace periodic work. Loops with related periods wake together, so an idle machine is woken far less often."""

import asyncio
import time

_EARLY = 0.01  # A timer that fires this much too soon has still met its tick.


async def next_tick(period: float) -> None:
    await asyncio.sleep(period + _EARLY - (time.monotonic() + _EARLY) % period)
