"""An HTTP client whose requests cost the same however many are open."""

import functools
import time
from collections import deque
from typing import Any

import httpx2

from retinue_proto import limits

_TIMEOUT = httpx2.Timeout(None, connect=limits.MODEL_CONNECT_TIMEOUT)
_ONE_CONNECTION = httpx2.Limits(max_connections=1, keepalive_expiry=limits.MODEL_KEEP_ALIVE)
_trust = functools.cache(httpx2.create_ssl_context)  # Slow to make.


class Connections(httpx2.AsyncClient):
    """httpx2 looks at every connection of its pool for each request. So here each connection has a pool to itself.

    There are as many as there are requests in flight, which the worker's slots bound.
    """

    def __init__(self) -> None:
        self._idle: deque[tuple[float, httpx2.AsyncClient]] = deque()  # Each since when, the latest last.
        super().__init__(verify=_trust(), timeout=_TIMEOUT)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        """A stream is read to its end first, since only a whole answer is of use."""
        while self._idle and self._idle[0][0] < time.monotonic() - limits.MODEL_KEEP_ALIVE:
            await self._idle.popleft()[1].aclose()
        client = self._idle.pop()[1] if self._idle else _connection()
        try:
            # A redirect would be a second request, and would take the key to another host.
            return await client.send(request, follow_redirects=False)
        finally:
            self._idle.append((time.monotonic(), client))

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop()[1].aclose()
        await super().aclose()


def _connection() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=_trust(), limits=_ONE_CONNECTION, timeout=_TIMEOUT)
