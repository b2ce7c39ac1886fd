"""A person's role, and which sessions are a caller's own."""

import hashlib

from retinue_core.formats.values import from_json
from retinue_proto.api import CallerRate, Identity
from retinue_proto.catalog import Access, Catalog


def identity_of(person: str, catalog: Catalog) -> Identity:
    access = catalog.access.get(person, Access())
    if access.role != "caller":
        return Identity(person, access.role)
    return Identity(person, access.role, access.agents, from_json(access.context or b"{}"), CallerRate(*access.rate))


def own_prefix(caller: str) -> str:
    """The console puts it before every session id and thread name that a caller gives, so none can be another's."""
    return f"c{hashlib.sha256(caller.encode()).hexdigest()[:12]}-"
