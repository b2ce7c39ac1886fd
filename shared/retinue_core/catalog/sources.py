"""Sources: texts that a brief can cite as evidence. The text of a stored revision never changes."""

import asyncio
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from retinue_core.bus.stores import Stores
from retinue_proto import codec, limits
from retinue_proto.api import SourceRequest
from retinue_proto.base import Blob, RetinueError
from retinue_proto.catalog import Revision, Source

# Two requests for one new revision would both store their texts before one of them was refused.
_writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


class ProjectSource(SourceRequest, frozen=True):
    """A revision in retinue.yaml."""

    locked: bool = False


async def read_source(stores: Stores, source_id: str) -> Source | None:
    source, _ = await stores.bus.persist(lambda: stores.sources.read(_key(source_id)))
    return source


async def put_source(stores: Stores, request: SourceRequest) -> str:
    """Store a client's revision, and return its digest."""
    revision = replace(_revision(request), from_client=True)
    await _write(stores, request, lambda source: _with_client_revision(source, request.revision, revision))
    return revision.text.digest


async def deploy_sources(stores: Stores, sources: Sequence[ProjectSource], warn: Callable[[str], None] | None) -> None:
    """A revision that is stored with other text refuses them all, or with `warn` is marked as disputed."""
    revisions = [_revision(request) for request in sources]
    for request, revision in zip(sources, revisions, strict=True):
        source = await read_source(stores, request.source_id)
        if source and (stored := source.revisions.get(request.revision)) and stored.text != revision.text:
            conflict = _conflict(source, request.revision, "text, by a client" if stored.from_client else "text")
            if warn is None:
                raise conflict
            warn(f"{conflict.message} A brief that cites {request.revision!r} is refused.")
    locked = {request.source_id for request in sources if request.locked}
    for request, revision in zip(sources, revisions, strict=True):
        change = functools.partial(_with_project_revision, request.revision, revision, request.source_id in locked)
        await _write(stores, request, change)


def _revision(request: SourceRequest) -> Revision:
    for field in ("source_id", "revision"):
        name = getattr(request, field)
        if len(name.encode()) > limits.SOURCE_NAME_BYTES or not name.strip():
            raise RetinueError("invalid", f"`{field}` must be 1 to {limits.SOURCE_NAME_BYTES} bytes, and not blank.")
    text = request.text.encode()
    if len(text) > limits.SOURCE_BYTES:
        raise RetinueError(
            "oversized",
            f"{request.source_id!r} is {len(text)} bytes, and the limit is {limits.SOURCE_BYTES}. Split it.",
        )
    names = request.allowed_agents or ()
    if sum(map(len, names)) + len(names) > limits.BATCH_BYTES:
        raise _too_many_agents(request.source_id)
    allowed = None if request.allowed_agents is None else tuple(sorted(set(request.allowed_agents)))
    return Revision(Blob(hashlib.sha256(text).hexdigest(), len(text)), allowed)


async def _write(stores: Stores, request: SourceRequest, change: Callable[[Source], Source]) -> None:
    """No prune frees a source's text, so it is stored only once `change` has accepted it."""
    key = _key(request.source_id)

    async def swap() -> None:
        stored, version = await stores.sources.read(key)
        source = stored or Source(request.source_id, {})
        updated = change(source)
        if request.revision not in source.revisions:
            await stores.blobs.put(request.text.encode(), lasting=True)
        if updated != source:
            await stores.sources.swap(key, updated, version)

    async with _writing.setdefault(key, asyncio.Lock()):
        await stores.until_swapped(swap)


def _with_client_revision(source: Source, name: str, revision: Revision) -> Source:
    stored = source.revisions.get(name)
    if source.locked:
        raise RetinueError(
            "forbidden",
            f"{source.source_id!r} is locked, so it takes revisions only from a deploy. Add this one to retinue.yaml.",
        )
    if stored is None:
        _check_room(source.source_id, source.revisions | {name: revision})
        return replace(source, revisions=source.revisions | {name: revision})
    if (stored.text, stored.allowed_agents) != (revision.text, revision.allowed_agents):
        raise _conflict(source, name, "text" if stored.text != revision.text else "allowed_agents")
    return source


def _with_project_revision(name: str, revision: Revision, locked: bool, source: Source) -> Source:
    """Only a deploy may change who sees a revision. Clients' revisions do not count towards a deploy's limit."""
    if (stored := source.revisions.get(name)) and stored.text != revision.text:
        revision = replace(stored, disputed=True)
    revisions = source.revisions | {name: revision}
    if not revision.disputed:
        _check_room(source.source_id, {name: each for name, each in revisions.items() if not each.from_client})
    return Source(source.source_id, revisions, locked)


def _check_room(source_id: str, revisions: dict[str, Revision]) -> None:
    if len(revisions) > limits.SOURCE_REVISIONS:
        raise RetinueError(
            "oversized", f"{source_id!r} has {limits.SOURCE_REVISIONS} revisions, the limit. Use a new source_id."
        )
    if len(codec.pack(revisions)) > limits.BATCH_BYTES:
        raise _too_many_agents(source_id)


def _too_many_agents(source_id: str) -> RetinueError:
    return RetinueError("oversized", f"The `allowed_agents` of {source_id!r} are too many. List fewer.")


def _conflict(source: Source, name: str, differs: str) -> RetinueError:
    return RetinueError(
        "conflict",
        f"Revision {name!r} of {source.source_id!r} is stored with other {differs}, "
        "and a stored revision never changes. Give this one a new revision.",
    )


def _key(source_id: str) -> str:
    """A bucket's keys allow few characters, and a source's id allows any."""
    return hashlib.sha256(source_id.encode()).hexdigest()
