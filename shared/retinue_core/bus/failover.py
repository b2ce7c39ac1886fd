"""Leave a server of a cluster that is up but cut off from the others.

Such a server still answers pings, and for a while reads too, so only a probe that needs the rest can tell. A probe also
fails during an election, or when what it asks for is down everywhere. So a connection moves only to a server through
which the same probe succeeds.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

from retinue_core.bus.credentials import without_credentials
from retinue_core.bus.nats_client import NatsClient
from retinue_core.bus.ticks import next_tick
from retinue_proto.base import RetinueError

PROBE_PERIOD = 1.0
PROBE_SECONDS = 1.5

log = logging.getLogger(__name__)


class Connection(Protocol):
    nats: NatsClient

    async def close(self) -> None: ...


C = TypeVar("C", bound=Connection)


class Failover(Generic[C]):
    def __init__(
        self, connection: C, connect_to: Callable[[str], Awaitable[C]], probe: Callable[[C, float], Awaitable[bool]]
    ) -> None:
        """`probe` is given a connection and its timeout."""
        self._connection = connection
        self._connect_to = connect_to
        self._probe = probe
        self.suspicion = asyncio.Event()
        self.is_cut_off = False

    async def run(self, only_on_suspicion: bool) -> None:
        nats = self._connection.nats
        while True:
            if only_on_suspicion:
                await self.suspicion.wait()
            if nats.is_connected:
                self.is_cut_off = not await self._probe(self._connection, PROBE_SECONDS)
            while self.is_cut_off and nats.is_connected:
                await self._look_for_better()
                if only_on_suspicion:
                    break
            self.suspicion.clear()
            await next_tick(PROBE_PERIOD)

    async def _look_for_better(self) -> None:
        nats, began = self._connection.nats, time.monotonic()
        # On a link that is merely slow or busy, a new connection would win, and the move would cut transfers off.
        if (delay := await nats.round_trip()) is None:
            return
        server, others, timeout = nats.connected_url, nats.other_servers, PROBE_SECONDS + 2 * delay
        works_here, *works_there = await asyncio.gather(
            self._probe(self._connection, timeout), *(self._works_through(url, timeout) for url in others)
        )
        self.is_cut_off = not works_here
        if self.is_cut_off and any(works_there) and nats.connected_url == server:
            better = others[works_there.index(True)]
            log.warning("this NATS server is cut off from its cluster: moving to %s", without_credentials(better))
            await nats.move_to(better)
        elif self.is_cut_off:
            await asyncio.sleep(began + PROBE_PERIOD - time.monotonic())

    async def _works_through(self, url: str, timeout: float) -> bool:
        with contextlib.suppress(RetinueError):
            trial = await self._connect_to(url)
            try:
                return await self._probe(trial, timeout)
            finally:
                await trial.close()
        return False
