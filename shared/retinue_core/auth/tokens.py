"""Issue, revoke and recognise people's tokens. It needs the services' credentials."""

import asyncio
import hashlib
import secrets
from functools import partial

import msgspec
from msgspec.structs import replace

from retinue_core.bus.clock import broker_clock
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import rfc3339
from retinue_proto.base import RetinueError
from retinue_proto.catalog import OWNER, Catalog, TokenHolder

TOKEN_PREFIX = "rt_"
TOKEN_ID_DIGITS = 12


class IssuedToken(msgspec.Struct, frozen=True):
    id: str  # The start of its SHA-256, which is of no use as a token.
    person: str
    issued: str
    revoked: str | None


async def issue_token(stores: Stores, person: str) -> str:
    if person != OWNER:
        _, catalog = await Catalogs(stores).current()
        if person not in catalog.people:
            known = ", ".join(dict.fromkeys((OWNER, *catalog.people)))
            raise RetinueError(
                "invalid", f"{person!r} is not one of the people ({known}). Add them to `people` in retinue.yaml."
            )
    token = f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    await stores.bus.persist(lambda: stores.tokens.write(_token_key(token), TokenHolder(person, broker_clock.now())))
    return token


async def list_tokens(stores: Stores, person: str | None = None) -> list[IssuedToken]:
    """Oldest first, with those that were revoked."""
    holders = await _holders(stores)
    return [_describe(key, holder) for key, holder in holders.items() if person in (None, holder.person)]


async def revoke_token(stores: Stores, which: str) -> list[IssuedToken]:
    """`which` is a token's id, or the token itself."""
    wanted = _token_key(which)[:TOKEN_ID_DIGITS] if which.startswith(TOKEN_PREFIX) else which
    chosen = {key: holder for key, holder in (await _holders(stores)).items() if key[:TOKEN_ID_DIGITS] == wanted}
    if not chosen:
        raise RetinueError("invalid", "There is no such token. `retinue token --list` gives their ids.")
    return await _revoke(stores, chosen)


async def revoke_tokens_of(stores: Stores, person: str) -> list[IssuedToken]:
    chosen = {key: holder for key, holder in (await _holders(stores)).items() if holder.person == person}
    if not chosen:
        raise RetinueError("invalid", f"{person!r} has no tokens. `retinue token --list` says who has.")
    return await _revoke(stores, chosen)


async def token_holder(stores: Stores, token: str) -> str | None:
    """Read for every call and never cached, so that a revocation counts at once."""
    holder, _ = await stores.bus.persist(lambda: stores.tokens.read(_token_key(token)))
    return holder.person if holder and holder.revoked is None else None


async def identify(stores: Stores, catalogs: Catalogs, token: str) -> tuple[str, Catalog]:
    """People and groups are those deployed now, not the pinned ones, so leaving a group counts at once."""
    person, (_, catalog) = await asyncio.gather(token_holder(stores, token), catalogs.current())
    if person is None:
        raise RetinueError("forbidden", "That token is unknown or revoked. Get one with `retinue token PERSON`.")
    if person != OWNER and person not in catalog.people:
        raise RetinueError("forbidden", f"{person} is no longer one of this project's people.")
    return person, catalog


async def _holders(stores: Stores) -> dict[str, TokenHolder]:
    holders = {}
    for key in await stores.bus.persist(stores.tokens.keys):
        if holder := (await stores.bus.persist(partial(stores.tokens.read, key)))[0]:
            holders[key] = holder
    return dict(sorted(holders.items(), key=lambda pair: pair[1].issued))


async def _revoke(stores: Stores, holders: dict[str, TokenHolder]) -> list[IssuedToken]:
    """The record stays, so that the list still says who had access and until when."""
    revoked = {key: replace(holder, revoked=holder.revoked or broker_clock.now()) for key, holder in holders.items()}
    for key, holder in revoked.items():
        await stores.bus.persist(partial(stores.tokens.write, key, holder))
    return [_describe(key, holder) for key, holder in revoked.items()]


def _describe(key: str, holder: TokenHolder) -> IssuedToken:
    revoked = None if holder.revoked is None else rfc3339(holder.revoked)
    return IssuedToken(key[:TOKEN_ID_DIGITS], holder.person, rfc3339(holder.issued), revoked)


def _token_key(token: str) -> str:
    """A token is 256 random bits, so a fast hash is enough to make the stored form useless."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
