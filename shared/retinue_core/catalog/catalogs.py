"""Catalogs in the Object Store, and the pointer to the one in force."""

import asyncio
import operator
import time
from collections.abc import Callable

from cachetools import LRUCache

from retinue_core.bus.blobs import BlobStore
from retinue_core.bus.coalescing import CoalescedRead
from retinue_core.bus.stores import Stores
from retinue_proto import codec, limits
from retinue_proto.base import Blob, RetinueError
from retinue_proto.catalog import Catalog

CURRENT = "current"
CACHED_CATALOGS = 64
CACHED_BYTES = 32 * limits.MIB  # Packed. A mission that comes with its request makes a catalog of its own.
# A reading of the pointer is used for this long, and `change` waits as long. So a request that is sent after a deploy
# has returned meets the new catalog, with no watch that could go silent.
POINTER_SECONDS = 0.1


class PinnedCatalogs:
    """Stores catalogs, and reads them back by their digests through a cache."""

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs
        self._cache: LRUCache[str, tuple[Catalog, int]] = LRUCache(CACHED_BYTES, getsizeof=operator.itemgetter(1))

    async def store(self, catalog: Catalog) -> str:
        return (await self.blobs.put(codec.pack(catalog))).digest

    async def pinned(self, digest: str) -> Catalog:
        if (cached := self._cache.get(digest)) is None:
            packed = await self.blobs.get(Blob(digest, 0))
            share = min(max(len(packed), CACHED_BYTES // CACHED_CATALOGS), CACHED_BYTES)
            cached = self._cache[digest] = codec.unpack(packed, Catalog), share
        return cached[0]


class Catalogs(PinnedCatalogs):
    def __init__(self, stores: Stores) -> None:
        super().__init__(stores.blobs)
        self._stores = stores
        self._read = CoalescedRead(lambda: stores.bus.persist(lambda: stores.catalog.read(CURRENT)))
        self._latest: tuple[float, Blob | None] = 0.0, None  # When the pointer was last read, and its value.

    async def publish(self, catalog: Catalog) -> str:
        return (await self.change(lambda _: catalog))[0]

    async def change(self, change: Callable[[Catalog], Catalog]) -> tuple[str, Catalog]:
        """Gives the new catalog's digest, and the one that it replaced. Of two changes at once, neither is lost."""

        async def swap() -> tuple[str, Catalog]:
            pointer, revision = await self._stores.catalog.read(CURRENT)
            try:
                before = await self.pinned(pointer.digest) if pointer else Catalog()
            except RetinueError as error:
                if error.code != "lost_value":  # A deploy is the way to mend that.
                    raise
                before = Catalog()
            blob = await self._stores.blobs.put(codec.pack(change(before)), lasting=True)
            await self._stores.catalog.swap(CURRENT, blob, revision)
            return blob.digest, before

        changed = await self._stores.until_swapped(swap)
        await asyncio.sleep(POINTER_SECONDS * 1.1)
        return changed

    async def deployed(self) -> Catalog:
        """The catalog in force, or an empty one before the first deploy."""
        return (await self.current())[1] if await self.is_deployed() else Catalog()

    async def is_deployed(self) -> bool:
        return await self._pointer() is not None

    async def current(self) -> tuple[str, Catalog]:
        blob = await self._pointer()
        if blob is None:
            raise RetinueError("not_deployed", "No project has been deployed. Run `retinue deploy`.")
        return blob.digest, await self.pinned(blob.digest)

    async def _pointer(self) -> Blob | None:
        now, (asked_at, blob) = time.monotonic(), self._latest
        if blob is None or now - asked_at > POINTER_SECONDS:
            blob, _ = await self._read.get()
            self._latest = now, blob
        return blob
