"""Ids that the console makes up for a caller."""

import hashlib


def digest(*values: object) -> str:
    """A repeated request finds its session by this, on any console. So it must be the same in every release."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
