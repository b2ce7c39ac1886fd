"""Values too large for a message, in the Object Store under their SHA-256."""

import asyncio
import hashlib
import weakref

from cachetools import LRUCache
from nats.js import JetStreamContext, errors
from nats.js.object_store import OBJ_CHUNKS_PRE_TEMPLATE, OBJ_STREAM_TEMPLATE, ObjectStore

from retinue_core.bus.connection import Bus, Unavailable
from retinue_proto import limits, subjects
from retinue_proto.base import Blob, RetinueError, Value

CACHE_BYTES = 2 * limits.VALUE_BYTES


class Blobs:
    def __init__(self, bus: Bus, jetstream: JetStreamContext, objects: ObjectStore) -> None:
        self._bus = bus
        self._jetstream = jetstream
        self._objects = objects
        self._cache: LRUCache[str, bytes] = LRUCache(CACHE_BYTES, getsizeof=len)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @classmethod
    async def open(cls, bus: Bus, jetstream: JetStreamContext, replicas: int) -> "Blobs":
        bucket = bus.names.store(subjects.BLOBS)
        try:
            objects = await jetstream.object_store(bucket)
        except errors.BucketNotFoundError:
            objects = await jetstream.create_object_store(bucket, replicas=replicas)
        return cls(bus, jetstream, objects)

    async def value(self, content: bytes) -> Value:
        if len(content) > limits.VALUE_BYTES:
            raise RetinueError(
                "oversized",
                f"The value is {len(content)} bytes as JSON, and the limit is {limits.VALUE_BYTES}. "
                "Store it elsewhere and pass on its address.",
            )
        return content if len(content) <= limits.INLINE_VALUE_BYTES else await self.put(content)

    async def read(self, value: Value) -> bytes:
        return value if isinstance(value, bytes) else await self.get(value)

    async def text(self, text: str | Blob | None) -> str | None:
        return (await self.get(text)).decode() if isinstance(text, Blob) else text

    async def put(self, content: bytes) -> Blob:
        blob = Blob(hashlib.sha256(content).hexdigest(), len(content))
        async with self._lock(blob):
            await self._bus.persist(lambda: self._upload(blob, content))
        self._keep(blob, content)
        return blob

    async def get(self, blob: Blob) -> bytes:
        async with self._lock(blob):
            content = self._cache.get(blob.digest)
            if content is None:
                content = await self._bus.persist(lambda: self._download(blob))
                self._keep(blob, content)
        return content

    def _lock(self, blob: Blob) -> asyncio.Lock:
        """A thousand children that cite one source fetch it once."""
        return self._locks.setdefault(blob.digest, asyncio.Lock())

    def _keep(self, blob: Blob, content: bytes) -> None:
        if len(content) <= CACHE_BYTES:
            self._cache[blob.digest] = content

    async def _upload(self, blob: Blob, content: bytes) -> None:
        try:
            await self._objects.get_info(blob.digest)
        except errors.NotFoundError:
            await self._objects.put(blob.digest, content)

    async def _download(self, blob: Blob) -> bytes:
        """Chunk by chunk. ObjectStore.get uses an ordered consumer, which stalls across a broker restart."""
        try:
            info = await self._objects.get_info(blob.digest)
        except errors.NotFoundError:
            raise RetinueError("lost_value", f"The Object Store no longer holds {blob.digest}.") from None
        stream = OBJ_STREAM_TEMPLATE.format(bucket=info.bucket)
        subject = OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=info.bucket, obj=info.nuid)
        chunks: list[bytes] = []
        sequence = 0
        for _ in range(info.chunks or 0):
            chunk = await self._jetstream.get_msg(stream, sequence + 1, subject, direct=True, next=True)
            chunks.append(chunk.data or b"")
            sequence = chunk.seq or 0
        content = b"".join(chunks)
        if hashlib.sha256(content).hexdigest() != blob.digest:
            raise Unavailable(f"The Object Store gave a damaged copy of {blob.digest}.")
        return content
