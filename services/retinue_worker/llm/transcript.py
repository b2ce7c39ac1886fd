"""A job's conversation. Each turn is one entry, stored once, and so is each compaction."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from retinue_proto.conversation import COMPACTION, TURN, Compaction, Reply, Summary, Turn, UserMessage
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.threads import NOTHING_EARLIER, Earlier
from retinue_worker.llm.view import View

_decode_turn = msgspec.json.Decoder(Turn).decode
_decode_compaction = msgspec.json.Decoder(Compaction).decode


class Transcript:
    """`turns` has the thread's earlier ones, and then the job's own.

    The job's journal has the first of its own, and of the view's compactions. The rest go with its next step.
    """

    def __init__(
        self, turns: Iterable[Turn], compactions: Iterable[Compaction] = (), earlier: Earlier = NOTHING_EARLIER
    ) -> None:
        self.turns = Conversation((*earlier.turns, *turns))
        self.view = View(self.turns, len(earlier.turns), earlier.overflows)
        self.view.restore(compactions)
        self._streamed = -1  # The place of the latest reply that is to be recorded as part of the stream.

    @classmethod
    async def read(
        cls, job: Job, entries: Iterable[Entry] | None = None, earlier: Earlier = NOTHING_EARLIER
    ) -> "Transcript":
        """The transcript that `entries` hold. By default, those are the job's own."""
        entries = list(job.journal.entries.values() if entries is None else entries)
        turns = [_decode_turn(await job.blobs.read(entry.value)) for entry in entries if entry.signature == TURN]
        return cls(turns, await compactions_in(job, entries), earlier)

    @property
    def own_turns(self) -> int:
        return len(self.turns) - self.view.brief

    def stream_reply(self, job: Job, has_deltas: bool) -> None:
        """The latest turn is a reply that anyone may read. Record it before the next request."""
        if isinstance(reply := self.turns[-1], Reply) and self.own_turns > job.journal.counts[TURN]:
            self._streamed = len(self.turns) - 1 if reply.text else -1
            if has_deltas:
                job.narrator.complete(reply.text)

    @classmethod
    async def rewound(cls, job: Job) -> tuple[list[Turn], list[Summary]]:
        """In a retry: the earlier turns up to the last reply with calls, which the job then makes again."""
        if (earlier := job.journal.earlier) is None:
            return [], []
        transcript = await cls.read(job, earlier.latest_entries())
        turns = transcript.turns
        end = max((at for at, turn in enumerate(turns, 1) if isinstance(turn, Reply) and turn.tool_calls), default=0)
        if 0 < end < len(turns):
            earlier.keep_failures(lambda spec: spec.kind in ("tool", "question", "colleague", "signal"))
        return turns[:end], summary_for_retry(await compactions_in(job, earlier.latest_entries()), turns[:end])

    async def unrecorded(
        self, job: Job, more: Sequence[Turn] = (), number: Callable[[], int] | None = None
    ) -> tuple[Entry, ...]:
        """Entries for what the journal lacks, and then for `more`. By default an index is an entry's place."""
        counts, entries = job.journal.counts, list[Entry]()
        first = self.view.brief + counts[TURN]
        items = [
            *((TURN, turn, place == self._streamed) for place, turn in enumerate(self.turns[first:], first)),
            *((COMPACTION, compaction, False) for compaction in self.view.to_store(counts[COMPACTION])),
            *((TURN, turn, False) for turn in more),
        ]
        for at, (signature, item, is_streamed) in enumerate(items, len(job.journal.entries)):
            index, joins = number() if number else at, item.session if isinstance(item, UserMessage) else ""
            entries.append(Entry(index, signature, await job.store(item, f"The {signature}"), None, joins, is_streamed))
        return tuple(entries)


async def compactions_in(job: Job, entries: Iterable[Entry], signature: str = COMPACTION) -> list[Compaction]:
    return [_decode_compaction(await job.blobs.read(entry.value)) for entry in entries if entry.signature == signature]


def summary_for_retry(compactions: Iterable[Compaction], turns: Sequence[Turn]) -> list[Summary]:
    """The latest summary that ends before the calls which a retry makes again.

    Cuts are made afresh, since the window may have grown. `turns` are the job's own. The compactions, given and
    returned, are in their stored form.
    """
    reply = max((at for at, turn in enumerate(turns) if isinstance(turn, Reply)), default=0)
    summaries = [each for each in compactions if isinstance(each, Summary) and each.covers <= reply]
    return [Summary(summary.text, summary.covers, len(turns)) for summary in summaries[-1:]]
