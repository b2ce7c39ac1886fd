"""Publish definitions and issue tokens. Both need the services' credentials."""

import hashlib
import secrets
import time
from collections.abc import Iterable

from retinue_core.bus.stores import Stores
from retinue_core.catalogs import Catalogs
from retinue_core.sources import put_source
from retinue_proto.api import SourceRequest
from retinue_proto.base import RetinueError
from retinue_proto.catalog import OWNER, Catalog, TokenHolder


async def deploy(stores: Stores, catalog: Catalog, sources: Iterable[SourceRequest]) -> str:
    """Make `catalog` the one that new sessions pin, and return its digest."""
    for source in sources:
        await put_source(stores, source, may_change_access=True)
    return await Catalogs(stores).publish(catalog)


async def issue_token(stores: Stores, person: str) -> str:
    if person != OWNER:
        _, catalog = await Catalogs(stores).current()
        if person not in catalog.people:
            known = ", ".join((OWNER, *catalog.people))
            raise RetinueError(
                "invalid", f"{person!r} is not one of the people ({known}). Add them to `people` in retinue.yaml."
            )
    token = f"rt_{secrets.token_urlsafe(32)}"
    await stores.bus.persist(lambda: stores.tokens.write(_token_key(token), TokenHolder(person, time.time())))
    return token


async def token_holder(stores: Stores, token: str) -> str | None:
    holder, _ = await stores.bus.persist(lambda: stores.tokens.read(_token_key(token)))
    return holder.person if holder else None


async def identify(stores: Stores, catalogs: Catalogs, token: str) -> tuple[str, Catalog]:
    """People and groups are those deployed now, not the pinned ones, so leaving a group counts at once."""
    person = await token_holder(stores, token)
    if person is None:
        raise RetinueError("forbidden", "That token is not known. Get one with `retinue token PERSON`.")
    _, catalog = await catalogs.current()
    if person != OWNER and person not in catalog.people:
        raise RetinueError("forbidden", f"{person} is no longer one of this project's people.")
    return person, catalog


def _token_key(token: str) -> str:
    """A token is 256 random bits, so a fast hash is enough to make the stored form useless."""
    return hashlib.sha256(token.encode()).hexdigest()
