"""Large values, held in memory."""

import hashlib

from retinue_core.bus.blobs import BlobStore
from retinue_proto.base import Blob, RetinueError


class MemoryBlobs(BlobStore):
    """What it lacks is read from `behind`, to which nothing is ever written."""

    def __init__(self, behind: BlobStore | None = None) -> None:
        self._behind = behind
        self._contents: dict[str, bytes] = {}

    async def put(self, content: bytes) -> Blob:
        blob = Blob(hashlib.sha256(content).hexdigest(), len(content))
        self._contents[blob.digest] = content
        return blob

    async def get(self, blob: Blob) -> bytes:
        if blob.digest in self._contents:
            return self._contents[blob.digest]
        if self._behind is None:
            raise RetinueError("missing", f"There is no file or value {blob.digest[:80]!r}.")
        return await self._behind.get(blob)

    async def get_file(self, file_id: str) -> bytes:
        if self._behind and file_id not in self._contents:
            return await self._behind.get_file(file_id)
        return await super().get_file(file_id)
