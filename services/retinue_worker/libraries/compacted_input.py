"""The compactions of what a library would send a model.

They follow that input and not the job's transcript, so no summary brings back what the user's filter took out.
"""

from retinue_proto.conversation import COMPACTION
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Progress
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.transcript import compactions_in, summary_for_retry
from retinue_worker.llm.view import Count, View


class CompactedInput:
    """Its compactions are not calls of the replay: they are read back only when a request is really to be sent.

    An input that does not extend the previous one starts a new CompactedInput, and `restarts` counts those.
    """

    def __init__(self, replay: NamedReplay, restarts: int) -> None:
        self.view = View(Conversation())
        self._replay, self._restarts = replay, restarts
        self._signature = f"{COMPACTION} {restarts + 1}" if restarts else COMPACTION
        self._is_restored = False
        self._frame: object = None

    @property
    def may_be_compacted(self) -> bool:
        """Whether a recorded model call may have been sent less than the library's whole input."""
        return bool(self._replay.journal.earlier or self._replay.journal.counts[self._signature])

    def note_frame(self, frame: object) -> None:
        """`frame` is all of a request but its turns. Once that changes, the provider's last count no longer holds."""
        if frame != self._frame:
            self._frame, self.view.count = frame, Count()

    async def restore(self) -> None:
        if self._is_restored:
            return
        job, journal = self._replay.job, self._replay.journal
        compactions = await compactions_in(job, journal.entries.values(), self._signature)
        if journal.earlier and not compactions:
            earlier = await compactions_in(job, journal.earlier.latest_entries(), self._signature)
            compactions += summary_for_retry(earlier, self.view.turns[self.view.brief :])
        self.view.restore(compactions)
        self._is_restored = True

    async def progress(self) -> Progress:
        replay = self._replay
        new = self.view.to_store(replay.journal.counts[self._signature])
        values = [await replay.job.store(compaction, "The compaction") for compaction in new]
        return Progress(tuple(Entry(replay.fresh_number(), self._signature, value) for value in values))
