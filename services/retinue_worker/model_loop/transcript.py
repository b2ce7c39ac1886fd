"""A job's conversation. Each turn is one entry, stored once."""

from collections.abc import Iterable, Sequence

import msgspec

from retinue_proto.tasks import Entry
from retinue_worker.attempt import Attempt
from retinue_worker.journal import Journal
from retinue_worker.models.conversation import Turn

SIGNATURE = "turn"

_decode = msgspec.json.Decoder(Turn).decode


async def read_turns(attempt: Attempt, entries: Iterable[Entry]) -> list[Turn]:
    read = attempt.runtime.stores.blobs.read
    return [_decode(await read(entry.value)) for entry in entries if entry.signature == SIGNATURE]


async def unrecorded(attempt: Attempt, journal: Journal, turns: Sequence[Turn]) -> tuple[Entry, ...]:
    """The entries for those of `turns` that the journal does not have yet."""
    later = enumerate(turns[len(journal.entries) :], len(journal.entries))
    return tuple([Entry(index, SIGNATURE, await attempt.store(turn, "The turn")) for index, turn in later])
