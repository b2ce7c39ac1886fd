"""Catalogs in the Object Store, and the pointer to the one in force."""

from cachetools import LRUCache

from retinue_core.bus.stores import Stores
from retinue_core.fresh import FreshRead
from retinue_proto import codec
from retinue_proto.base import Blob, RetinueError
from retinue_proto.catalog import Catalog

CURRENT = "current"
CACHED_CATALOGS = 64


class Catalogs:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._cache: LRUCache[str, Catalog] = LRUCache(CACHED_CATALOGS)
        # Read for every request and never watched, so that a request sent after `deploy` returns meets the new one.
        self._pointer = FreshRead(lambda: stores.bus.persist(lambda: stores.catalog.read(CURRENT)))

    async def store(self, catalog: Catalog, lasting: bool = False) -> Blob:
        return await self._stores.blobs.put(codec.pack(catalog), lasting)

    async def publish(self, catalog: Catalog) -> str:
        blob = await self.store(catalog, lasting=True)
        await self._stores.bus.persist(lambda: self._stores.catalog.write(CURRENT, blob))
        return blob.digest

    async def is_deployed(self) -> bool:
        blob, _ = await self._pointer.get()
        return blob is not None

    async def current(self) -> tuple[str, Catalog]:
        blob, _ = await self._pointer.get()
        if blob is None:
            raise RetinueError("not_deployed", "No project has been deployed. Run `retinue deploy`.")
        return blob.digest, await self.pinned(blob.digest)

    async def pinned(self, digest: str) -> Catalog:
        catalog = self._cache.get(digest)
        if catalog is None:
            catalog = self._cache[digest] = codec.unpack(await self._stores.blobs.get(Blob(digest, 0)), Catalog)
        return catalog
