"""What the modules that write SQL share."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

Queue = Callable[[str, Sequence[Any]], object]  # Takes a statement and its row: `Database.queue`, or `execute`.

# A family is a first session and its retries. This finds the families of the sessions that meet the first `{}`. The
# second `{}` may add other ways to be related.
FAMILIES = """
WITH RECURSIVE family (id, retry_of, fork_of, position) AS (
    SELECT id, retry_of, fork_of, position FROM sessions WHERE {}
    UNION SELECT kin.id, kin.retry_of, kin.fork_of, kin.position
    FROM family CROSS JOIN sessions AS kin ON kin.id = family.retry_of OR kin.retry_of = family.id {}
)
"""


def as_json(value: object) -> str:
    """As a parameter for `json_each`, which is how a query takes a list of any length."""
    return msgspec.json.encode(value).decode()
