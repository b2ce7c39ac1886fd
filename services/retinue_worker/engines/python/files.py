"""`retinue.File(path)` in an agent's own code is recorded like a step, so that a replay never reads the path."""

import asyncio
from collections.abc import Callable

from retinue.context import TaskFailed
from retinue_core.formats.values import from_json, to_json
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File
from retinue_proto.tasks import Entry
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay

SIGNATURE = "file"


class ReplayWithFiles(Replay):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._unstored: list[File] = []

    def file(self, call: int, read: Callable[[], File]) -> File:
        """It cannot wait, so its entry goes with the next commit, and thus no later than any call that uses it.

        The file that it gives has no bytes of its own even the first time, so that a replay differs in nothing.
        """
        entry, inherited = self.journal.entries.get(call), self._inherited.pop(call, None)
        if entry is None:
            entry = inherited or self._entry(call, read)
            if call < 0 or not self.job.is_aborting:
                self._entries.append((entry, asyncio.get_running_loop().create_future()))
                self._stirred.set()
        if entry.error:
            raise TaskFailed(entry.error.code, entry.error.message)
        assert isinstance(entry.value, bytes)
        return File.from_json(from_json(entry.value))

    def _entry(self, call: int, read: Callable[[], File]) -> Entry:
        try:
            self._unstored.append(file := read())
        except RetinueError as error:
            return Entry(call, SIGNATURE, error=error.problem)
        return Entry(call, SIGNATURE, to_json(file))

    async def _commit(self) -> None:
        while self._unstored:
            await self.job.blobs.keep_file(self._unstored[0].file_id)
            del self._unstored[0]
        await super()._commit()
