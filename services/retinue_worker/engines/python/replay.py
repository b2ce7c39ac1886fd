"""What a Python agent records without awaiting: each `retinue.File(path)`, and each `ctx.changed` that was true.

Such an entry goes with the next commit, and thus no later than any call that follows from it.
"""

import asyncio
from collections.abc import Callable

from retinue.context import TaskFailed
from retinue_core.formats.values import from_json, to_json
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay

FILE = "file"
CHANGED = "changed "
# Markers count down from here, below any abort handler's steps. So one can be deleted from the code, and move no call.
FIRST_MARKER = -limits.TASK_STEPS * 1000


class AgentReplay(Replay):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._unstored: list[File] = []
        self._changes: dict[str, bool] = {}
        self._next_marker = FIRST_MARKER - sum(name.startswith(CHANGED) for name in self.journal.counts)

    def changed(self, name: str) -> bool:
        """One job always gets the same answer for one name."""
        if name not in self._changes:
            signature = CHANGED + name
            is_recorded = signature in self.journal.counts
            self._changes[name] = is_recorded or not self._has_later_calls()
            if self._changes[name] and self.journal.earlier:
                self.journal.earlier.follow_only_with(signature)
            if self._changes[name] and not is_recorded:
                self._record(Entry(self._next_marker, signature))
                self._next_marker -= 1
        return self._changes[name]

    def _has_later_calls(self) -> bool:
        if self._handler_calls is not None:
            return self._handler_calls - 1 in self.journal.entries
        return self._calls < self._recorded_calls

    def file(self, call: int, read: Callable[[], File]) -> File:
        """A replay never reads the path. The file has no bytes of its own even the first time, so nothing differs."""
        entry, inherited = self.journal.entries.get(call), self._inherited.pop(call, None)
        if entry is None:
            entry = inherited or self._entry(call, read)
            if call < 0 or not self.job.is_aborting:
                self._record(entry)
        if entry.error:
            raise TaskFailed(entry.error.code, entry.error.message)
        assert isinstance(entry.value, bytes)
        return File.from_json(from_json(entry.value))

    def _entry(self, call: int, read: Callable[[], File]) -> Entry:
        try:
            self._unstored.append(file := read())
        except RetinueError as error:
            return Entry(call, FILE, error=error.problem)
        return Entry(call, FILE, to_json(file))

    def _record(self, entry: Entry) -> None:
        self._entries.append((entry, asyncio.get_running_loop().create_future()))
        self._stirred.set()

    async def _commit(self) -> None:
        while self._unstored:
            await self.job.blobs.keep_file(self._unstored[0].file_id)
            del self._unstored[0]
        await super()._commit()
