"""Bound what the console holds for its callers: bodies that it has read, and replies that they are slow to read."""

import asyncio
import contextlib
from collections.abc import Iterator

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue_console.responses import JSON
from retinue_proto import limits
from retinue_proto.base import RetinueError

CHUNK_BYTES = 256 * limits.KIB


class HeldBytes:
    def __init__(self) -> None:
        self._held = 0

    @contextlib.contextmanager
    def hold(self, size: int) -> Iterator[None]:
        if size > limits.SMALL_CALL_BYTES and self._held and self._held + size > limits.CONSOLE_HELD_BYTES:
            raise RetinueError("unavailable", "The console is busy with other large requests and replies. Try again.")
        self._held += size
        try:
            yield
        finally:
            self._held -= size


class HeldReply(Response):
    """It is written in chunks. Given all at once, the server would buffer it out of sight."""

    def __init__(self, content: bytes, held: HeldBytes, media_type: str = JSON) -> None:
        super().__init__(content, media_type=media_type)
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held.hold(len(self.body)), contextlib.suppress(TimeoutError):
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            for start in range(0, len(self.body), CHUNK_BYTES):
                chunk, more = self.body[start : start + CHUNK_BYTES], start + CHUNK_BYTES < len(self.body)
                async with asyncio.timeout(limits.CONSOLE_BODY_PERIOD):
                    await send({"type": "http.response.body", "body": chunk, "more_body": more})
