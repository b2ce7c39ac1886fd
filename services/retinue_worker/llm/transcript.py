"""A job's conversation. Each turn is one entry, stored once."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from retinue_proto.conversation import Reply, Turn
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.llm.conversation import Conversation

SIGNATURE = "turn"

_decode = msgspec.json.Decoder(Turn).decode


class Transcript:
    """The job's journal has the first of `turns`. The rest go with its next step."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        self.turns = Conversation(turns)

    @classmethod
    async def read(cls, job: Job, entries: Iterable[Entry] | None = None) -> "Transcript":
        """By default, the job's own."""
        entries = job.journal.entries.values() if entries is None else entries
        return cls([_decode(await job.blobs.read(entry.value)) for entry in entries if entry.signature == SIGNATURE])

    @classmethod
    async def rewound(cls, job: Job) -> list[Turn]:
        """In a retry: the earlier turns up to the last reply with calls, which the job then makes again."""
        if (earlier := job.journal.earlier) is None:
            return []
        turns = (await cls.read(job, earlier.latest_entries())).turns
        end = max((at for at, turn in enumerate(turns, 1) if isinstance(turn, Reply) and turn.tool_calls), default=0)
        if 0 < end < len(turns):
            earlier.keep_failures(lambda spec: spec.kind in ("tool", "question", "colleague"))
        return turns[:end]

    def for_model(self) -> Sequence[Turn]:
        return self.turns

    async def unrecorded(
        self, job: Job, more: Sequence[Turn] = (), number: Callable[[], int] | None = None
    ) -> tuple[Entry, ...]:
        """Entries for the turns that the journal lacks, and then for `more`. By default an index is a turn's place."""
        recorded = job.journal.counts[SIGNATURE]
        values = [await job.store(turn, "The turn") for turn in (*self.turns[recorded:], *more)]
        return tuple(Entry(number() if number else at, SIGNATURE, value) for at, value in enumerate(values, recorded))
