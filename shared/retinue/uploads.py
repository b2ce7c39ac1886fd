"""Send a client's files to `files.put`, in parts that the broker takes."""

import asyncio
import base64
import weakref
from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from retinue_core.formats.values import to_json
from retinue_proto import limits
from retinue_proto.api import FileStored, PutFileRequest
from retinue_proto.file_values import has_unstored, unstored_in

PART_BYTES = 2 * limits.MIB
_OTHER_FIELDS = 2 * limits.KIB


class Uploads:
    def __init__(self, put: Callable[[PutFileRequest], Awaitable[FileStored]], max_body: Callable[[], int]) -> None:
        self._put, self._max_body = put, max_body
        self._sent: TTLCache[str, None] = TTLCache(4096, limits.HOUR)  # Well within an upload's lifetime.
        self._sending: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def send(self, content: bytes, name: str = "file", media_type: str | None = None) -> FileStored:
        size = min(PART_BYTES, (self._max_body() - _OTHER_FIELDS) * 3 // 4)
        if len(content) <= size:
            return await self._put(PutFileRequest(base64.b64encode(content).decode(), name, media_type))
        parts = []
        for start in range(0, len(content), size):
            data = base64.b64encode(content[start : start + size]).decode()
            parts.append((await self._put(PutFileRequest(data, part=True))).file_id)
        return await self._put(PutFileRequest(None, name, media_type, parts=parts))

    async def send_those_in(self, request: object) -> None:
        """A hundred requests that name one file send it once."""
        for file in unstored_in(to_json(request, "The request")) if has_unstored() else ():
            async with self._sending.setdefault(file.file_id, asyncio.Lock()):
                if file.file_id not in self._sent:
                    await self.send(file.content)
                    self._sent[file.file_id] = None
