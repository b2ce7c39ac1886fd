"""A job's conversation. Each turn is one entry, stored once, and so is each compaction."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from retinue_proto.conversation import Compaction, Reply, Summary, Turn
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.view import View

TURN, COMPACTION = "turn", "compaction"  # The signatures of entries.

_decode_turn = msgspec.json.Decoder(Turn).decode
_decode_compaction = msgspec.json.Decoder(Compaction).decode


class Transcript:
    """The job's journal has the first of `turns`, and of the view's compactions. The rest go with its next step."""

    def __init__(self, turns: Iterable[Turn], compactions: Iterable[Compaction] = ()) -> None:
        self.turns = Conversation(turns)
        self.view = View(self.turns, compactions)

    @classmethod
    async def read(cls, job: Job, entries: Iterable[Entry] | None = None) -> "Transcript":
        """By default, the job's own."""
        entries = list(job.journal.entries.values() if entries is None else entries)
        turns = [_decode_turn(await job.blobs.read(entry.value)) for entry in entries if entry.signature == TURN]
        return cls(turns, await compactions_in(job, entries))

    @classmethod
    async def rewound(cls, job: Job) -> tuple[list[Turn], list[Summary]]:
        """In a retry: the earlier turns up to the last reply with calls, which the job then makes again."""
        if (earlier := job.journal.earlier) is None:
            return [], []
        transcript = await cls.read(job, earlier.latest_entries())
        turns = transcript.turns
        end = max((at for at, turn in enumerate(turns, 1) if isinstance(turn, Reply) and turn.tool_calls), default=0)
        if 0 < end < len(turns):
            earlier.keep_failures(lambda spec: spec.kind in ("tool", "question", "colleague"))
        return turns[:end], summary_for_retry(transcript.view.compactions, turns[:end])

    async def unrecorded(
        self, job: Job, more: Sequence[Turn] = (), number: Callable[[], int] | None = None
    ) -> tuple[Entry, ...]:
        """Entries for what the journal lacks, and then for `more`. By default an index is an entry's place."""
        counts = job.journal.counts
        items = [
            *((TURN, turn) for turn in self.turns[counts[TURN] :]),
            *((COMPACTION, compaction) for compaction in self.view.compactions[counts[COMPACTION] :]),
            *((TURN, turn) for turn in more),
        ]
        return tuple(
            [
                Entry(number() if number else at, signature, await job.store(item, f"The {signature}"))
                for at, (signature, item) in enumerate(items, len(job.journal.entries))
            ]
        )


async def compactions_in(job: Job, entries: Iterable[Entry], signature: str = COMPACTION) -> list[Compaction]:
    return [_decode_compaction(await job.blobs.read(entry.value)) for entry in entries if entry.signature == signature]


def summary_for_retry(compactions: Iterable[Compaction], turns: Sequence[Turn]) -> list[Summary]:
    """The latest that ends before the calls which are made again. Cuts are made afresh: the window may have grown."""
    reply = max((at for at, turn in enumerate(turns) if isinstance(turn, Reply)), default=0)
    summaries = [each for each in compactions if isinstance(each, Summary) and each.covers <= reply]
    return [Summary(summary.text, summary.covers, len(turns)) for summary in summaries[-1:]]
