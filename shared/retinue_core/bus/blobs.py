"""Values too large for a message, in the Object Store under their SHA-256."""

import abc
import asyncio
import base64
import contextlib
import hashlib
import itertools
import json
import math
import weakref
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from urllib.parse import quote, unquote

from cachetools import LRUCache, TTLCache
from nats.js import JetStreamContext, errors
from nats.js.api import ObjectInfo, ObjectMeta, ObjectMetaOptions
from nats.js.object_store import OBJ_META_PRE_TEMPLATE, OBJ_STREAM_TEMPLATE, ObjectStore

from retinue_core.bus.chunks import chunks_subject, read_chunks
from retinue_core.bus.connection import TRANSIENT, Bus, Unavailable
from retinue_proto import codec, limits, subjects
from retinue_proto.base import Blob, RetinueError, Value
from retinue_proto.file_values import unstored_by_id, unstored_in
from retinue_proto.files import no_such_file

CACHE_BYTES = 2 * limits.VALUE_BYTES
CHUNK_BYTES = 512 * limits.KIB  # Writing one takes a round trip and a sync.
# How many values of up to each size are fetched at once. So a small one never waits for a large one, and all together
# stay below the 64 MiB that the broker holds for a connection.
LANES = ((256 * limits.KIB, 64), (4 * limits.MIB, 4), (math.inf, 2))
DAMAGED_COPIES = 30  # Before a value counts as lost. A replica may be behind, or a writer about to repair it.
# An object's description is a list of these marks. None is ever taken off.
LASTING = "lasting"  # Pruning must leave it.
FILE = "file"  # Its id is enough to read it. A source's or a transcript's digest is not, as it may be no secret.
UPLOAD = "upload"  # A client may be about to refer to it.
PART = "part"  # Of an upload.
REFERS = "refers"  # It may name files, so pruning must look inside.
_STORED_BY = "by:"  # Before a person's name. Only a file has these.

# The person whose call is being served, or who started the session whose task is running.
ACTING_FOR: ContextVar[str] = ContextVar("person", default="")


class BlobStore(abc.ABC):
    """A small value stays inline, and a large one is stored under its digest."""

    @abc.abstractmethod
    async def put(self, content: bytes) -> Blob: ...

    @abc.abstractmethod
    async def get(self, blob: Blob) -> bytes: ...

    async def put_file(self, content: bytes) -> Blob:
        return await self.put(content)

    async def get_file(self, file_id: str) -> bytes:
        """Raises `missing`."""
        return await self.get(Blob(file_id, 0))

    async def renew_file(self, file_id: str) -> int:
        return len(await self.get_file(file_id))

    async def keep_file(self, file_id: str) -> int:
        """Store the file or renew its time, so that no prune takes it before a record names it. Returns its size."""
        unstored = unstored_by_id(file_id)
        return (await self.put_file(unstored.content)).size if unstored else await self.renew_file(file_id)

    async def value(self, content: bytes) -> Value:
        """The files that this process made and `content` names are stored first."""
        if len(content) > limits.VALUE_BYTES:
            raise RetinueError(
                "oversized",
                f"The value is {len(content)} bytes as JSON, and the limit is {limits.VALUE_BYTES}. "
                "Store it elsewhere and pass on its address.",
            )
        for file in unstored_in(content):
            await self.put_file(file.content)
        return content if len(content) <= limits.INLINE_VALUE_BYTES else await self.put(content)

    async def read(self, value: Value) -> bytes:
        return value if isinstance(value, bytes) else await self.get(value)

    async def text(self, text: str | Blob | None) -> str | None:
        return (await self.get(text)).decode() if isinstance(text, Blob) else text


class Blobs(BlobStore):
    def __init__(self, bus: Bus, jetstream: JetStreamContext, objects: ObjectStore) -> None:
        self._bus = bus
        self._jetstream = jetstream
        self._objects = objects
        self._bucket = bus.names.store(subjects.BLOBS)
        self._stream = OBJ_STREAM_TEMPLATE.format(bucket=self._bucket)
        self._just_written: TTLCache[str, set[str]] = TTLCache(1024, limits.SHORTEST_GRACE / 5)  # With its marks.
        self._files: LRUCache[str, Blob] = LRUCache(4096)  # Objects that are known to have the mark FILE.
        self._cache: LRUCache[str, bytes] = LRUCache(CACHE_BYTES, getsizeof=len)
        self._unnamed: LRUCache[str, bytes] = LRUCache(CACHE_BYTES, getsizeof=len)  # Written, and in no command yet.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._lanes = [(size, asyncio.Semaphore(count)) for size, count in LANES]
        self._downloads: dict[str, asyncio.Task[bytes]] = {}

    async def put(self, content: bytes, lasting: bool = False) -> Blob:
        """Pruning deletes a value that no kept session refers to, unless it is `lasting`."""
        blob = await self.put_marked(content, *[LASTING] * lasting, *[REFERS] * (b"file_id" in content))
        if not lasting:
            self._keep(blob, content)
            if len(content) <= CACHE_BYTES:
                self._unnamed[blob.digest] = content
        return blob

    async def put_marked(self, content: bytes, *marks: str) -> Blob:
        blob, wanted = Blob(await _digest_of(content), len(content)), set(marks)
        if FILE in wanted and (person := ACTING_FOR.get()):
            wanted.add(_STORED_BY + quote(person, safe=""))
        async with self._lock(blob):
            written = self._just_written.get(blob.digest)
            if LASTING in wanted or written is None or not wanted <= written:
                tries = itertools.count()
                await self._bus.persist(lambda: self._upload(blob, content, wanted, is_retry=next(tries) > 0))
                self._just_written[blob.digest] = wanted
        return blob

    async def put_file(self, content: bytes) -> Blob:
        blob = await self.put_marked(content, FILE)
        self._files[blob.digest] = blob
        return blob

    async def get_file(self, file_id: str) -> bytes:
        try:
            return await self.get(self._files.get(file_id) or await self.find(file_id, FILE))
        except RetinueError as error:
            raise no_such_file(file_id) if error.code == "lost_value" else error from None

    async def renew_file(self, file_id: str) -> int:
        async with self._lock(Blob(file_id, 0)):
            if FILE not in self._just_written.get(file_id, ()) or file_id not in self._files:
                self._files[file_id] = await self.find(file_id, FILE, renews=True)
                self._just_written[file_id] = {FILE}
            return self._files[file_id].size

    async def who_stored(self, file_id: str) -> list[str]:
        described = await self._bus.persist(lambda: self._describe(file_id))
        marks = marks_of(described[0]) if described else ()
        return sorted(unquote(mark.removeprefix(_STORED_BY)) for mark in marks if mark.startswith(_STORED_BY))

    async def find(self, digest: str, mark: str, renews: bool = False) -> Blob:
        """Raises `missing` alike for an object that does not exist and for one without that mark."""

        async def look() -> Blob:
            info, sequence = await self._describe(digest) or (None, 0)
            if info is None or mark not in marks_of(info):
                raise no_such_file(digest, mark)
            if renews:
                await self._rewrite(info, sequence)
            return Blob(digest, info.size or 0)

        return await self._bus.persist(look)

    @contextlib.asynccontextmanager
    async def naming(self, message: bytes) -> AsyncIterator[None]:
        """Wraps the append of `message`. Its large values are stored again first, if a prune may have taken them."""
        digests = codec.digests_in(message) if self._unnamed else []
        for digest in digests:
            if digest not in self._just_written and (content := self._unnamed.get(digest)):
                await self.put(content)
        yield
        for digest in digests:
            self._unnamed.pop(digest, None)

    async def get(self, blob: Blob, cache: bool = True) -> bytes:
        async with self._lock(blob):
            if (content := self._cache.get(blob.digest)) is not None:
                return content
            return await asyncio.shield(self._downloads.get(blob.digest) or await self._start_download(blob, cache))

    async def discard(self, blob: Blob) -> None:
        if described := await self._bus.persist(lambda: self._describe(blob.digest)):
            await self.delete_unless_renewed(*described)

    async def delete_unless_renewed(self, info: ObjectInfo, sequence: int) -> bool:
        """`info` is the description stored at `sequence`. Its fence settles a race with a writer of the same value."""
        try:
            tombstone = await self._rewrite(info.evolve(deleted=True), sequence)
        except TRANSIENT:
            return False
        stream, chunks = self._stream, chunks_subject(info)
        await self._bus.persist(lambda: self._jetstream.purge_stream(stream, subject=chunks))
        await self._bus.persist(lambda: self._jetstream.purge_stream(stream, tombstone + 1, self._subject(info.name)))
        return True

    def _lock(self, blob: Blob) -> asyncio.Lock:
        """A thousand children that cite one source fetch it once."""
        return self._locks.setdefault(blob.digest, asyncio.Lock())

    def _keep(self, blob: Blob, content: bytes) -> None:
        if len(content) <= CACHE_BYTES:
            self._cache[blob.digest] = content

    async def _upload(self, blob: Blob, content: bytes, marks: set[str], is_retry: bool) -> None:
        """If nats-py hears no answer to an object's description, it deletes the chunks, even though that was stored."""
        info, sequence = await self._describe(blob.digest) or (None, 0)
        description = " ".join(sorted(marks | marks_of(info) if info else marks)) or None
        if info and not is_retry and await self._has_its_chunks(info):
            await self._rewrite(info.evolve(description=description), sequence)  # Renews its time.
        else:
            options = ObjectMetaOptions(max_chunk_size=min(CHUNK_BYTES, self._bus.max_body, len(content) + 1))
            await self._objects.put(blob.digest, content, ObjectMeta(description=description, options=options))

    async def _has_its_chunks(self, info: ObjectInfo) -> bool:
        stream = await self._jetstream.stream_info(self._stream, chunks_subject(info))
        return sum((stream.state.subjects or {}).values()) == (info.chunks or 0)

    async def _describe(self, digest: str) -> tuple[ObjectInfo, int] | None:
        """As ObjectStore.get_info, but with the sequence that a fence needs."""
        try:
            message = await self._jetstream.get_last_msg(self._stream, self._subject(digest))
        except errors.NotFoundError:
            return None
        info = ObjectInfo.from_response(json.loads(message.data or b""))
        return None if info.deleted else (info, message.seq or 0)

    async def _rewrite(self, info: ObjectInfo, sequence: int) -> int:
        headers = {"Nats-Rollup": "sub", "Nats-Expected-Last-Subject-Sequence": str(sequence)}
        body = json.dumps(info.as_dict()).encode()
        return (await self._jetstream.publish(self._subject(info.name), body, headers=headers)).seq

    def _subject(self, digest: str) -> str:
        return OBJ_META_PRE_TEMPLATE.format(bucket=self._bucket, obj=base64.urlsafe_b64encode(digest.encode()).decode())

    async def _start_download(self, blob: Blob, cache: bool) -> asyncio.Task[bytes]:
        """It goes on if its caller gives up, so that a value too slow for one call is in the cache for the next."""
        lane = next(lane for size, lane in self._lanes if blob.size <= size)
        await lane.acquire()

        async def download() -> bytes:
            misses = itertools.count(1)
            content = await self._bus.persist(lambda: self._download(blob, misses))
            if cache:
                self._keep(blob, content)
            return content

        def end(task: asyncio.Task[bytes]) -> None:
            lane.release()
            del self._downloads[blob.digest]
            if not task.cancelled():
                task.exception()  # There may be nobody left to hear of it.

        task = self._downloads[blob.digest] = asyncio.create_task(download())
        task.add_done_callback(end)
        return task

    async def _download(self, blob: Blob, misses: Iterator[int]) -> bytes:
        try:
            info = await self._objects.get_info(blob.digest)
        except errors.NotFoundError:
            raise RetinueError("lost_value", f"The Object Store no longer holds {blob.digest}.") from None
        content = b"".join(await read_chunks(self._bus, self._jetstream, info))
        if await _digest_of(content) == blob.digest:
            return content
        damaged = f"The Object Store gave a damaged copy of {blob.digest}."
        raise Unavailable(damaged) if next(misses) < DAMAGED_COPIES else RetinueError("lost_value", damaged)


def marks_of(info: ObjectInfo) -> set[str]:
    return set((info.description or "").split())


async def _digest_of(content: bytes) -> str:
    digest = hashlib.sha256(content) if len(content) < limits.MIB else await asyncio.to_thread(hashlib.sha256, content)
    return digest.hexdigest()
