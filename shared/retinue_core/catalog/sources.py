"""Sources: texts that a brief can cite as evidence. The text of a stored revision never changes."""

import hashlib

from retinue_core.bus.stores import Stores
from retinue_proto import codec, limits
from retinue_proto.api import SourceRequest
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Revision, Source


async def read_source(stores: Stores, source_id: str) -> Source | None:
    source, _ = await stores.bus.persist(lambda: stores.sources.read(_key(source_id)))
    return source


async def put_source(stores: Stores, request: SourceRequest, may_change_access: bool = False) -> str:
    """Store a revision and return its digest. Only `deploy` may change who sees one that exists."""
    for field in ("source_id", "revision"):
        name = getattr(request, field)
        if not name.strip() or len(name.encode()) > limits.SOURCE_NAME_BYTES:
            raise RetinueError("invalid", f"`{field}` must be 1 to {limits.SOURCE_NAME_BYTES} bytes, and not blank.")
    text = request.text.encode()
    if len(text) > limits.SOURCE_BYTES:
        raise RetinueError(
            "oversized",
            f"{request.source_id!r} is {len(text)} bytes, and the limit is {limits.SOURCE_BYTES}. Split it.",
        )
    allowed = None if request.allowed_agents is None else tuple(sorted(set(request.allowed_agents)))
    revision = Revision(await stores.blobs.put(text, lasting=True), allowed)
    await stores.until_swapped(lambda: _add(stores, request, revision, may_change_access))
    return revision.text.digest


async def _add(stores: Stores, request: SourceRequest, revision: Revision, may_change_access: bool) -> None:
    key = _key(request.source_id)
    source, version = await stores.sources.read(key)
    revisions = source.revisions if source else {}
    stored = revisions.get(request.revision)
    if stored == revision:
        return
    if stored and (stored.text != revision.text or not may_change_access):
        differs = "text" if stored.text != revision.text else "allowed_agents"
        raise RetinueError(
            "conflict",
            f"Revision {request.revision!r} of {request.source_id!r} is stored with other {differs}, "
            "and a stored revision never changes. Give this one a new revision.",
        )
    if not stored and len(revisions) >= limits.SOURCE_REVISIONS:
        raise RetinueError(
            "oversized", f"{request.source_id!r} has {len(revisions)} revisions, the limit. Use a new source_id."
        )
    updated = Source(request.source_id, revisions | {request.revision: revision})
    if len(codec.pack(updated)) > limits.BATCH_BYTES:
        raise RetinueError("oversized", f"The `allowed_agents` of {request.source_id!r} are too many. List fewer.")
    await stores.sources.swap(key, updated, version)


def _key(source_id: str) -> str:
    """A bucket's keys allow few characters, and a source's id allows any."""
    return hashlib.sha256(source_id.encode()).hexdigest()
