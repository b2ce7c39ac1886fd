"""Quote a name that a user gave, and suggest the one that was meant."""

import difflib
from collections.abc import Collection

from retinue_proto import limits

_NAMES_LISTED = 20


def quoted(name: object) -> str:
    return repr(str(name)[: limits.NAME_BYTES])


def closest(name: str, known: Collection[str]) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[: limits.NAME_BYTES].casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Collection[str], otherwise: str = "") -> str:
    """The fix for a name that is not among `known`: the one that was probably meant, or what there is."""
    if meant := closest(name, known):
        return f"Did you mean {quoted(meant)}?"
    listed = ", ".join(sorted(known)[:_NAMES_LISTED]) + (", ..." if len(known) > _NAMES_LISTED else "")
    return f"Choose from: {listed}. {otherwise}".strip() if known else otherwise or "There are none."
