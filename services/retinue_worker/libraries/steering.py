"""The messages that steered a job's turn, for a replay to put back where they came."""

from collections.abc import Iterable

import msgspec

from retinue_proto.conversation import TURN, UserMessage
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job


class RecordedSteering:
    def __init__(self, job: Job) -> None:
        earlier = job.journal.earlier.latest_entries() if job.journal.earlier else ()
        # In a retry, the earlier run's replies are taken over, and so are the messages that they answer.
        self._recorded = _by_place(earlier) | _by_place(job.journal.entries.values())

    async def take(self, job: Job, place: int) -> list[UserMessage]:
        """The recorded messages that start at `place` among the job's own turns. Each is given only once."""
        messages: list[UserMessage] = []
        while entry := self._recorded.pop(place + len(messages), None):
            messages.append(msgspec.json.decode(await job.blobs.read(entry.value), type=UserMessage))
        return messages


def _by_place(entries: Iterable[Entry]) -> dict[int, Entry]:
    turns = (entry for entry in entries if entry.signature == TURN)
    return {place: entry for place, entry in enumerate(turns) if entry.joins}
