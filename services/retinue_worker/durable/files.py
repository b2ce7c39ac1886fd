"""Give the user's code the bytes of stored files."""

import asyncio
import threading
from collections.abc import Mapping

from retinue_core.bus.blobs import ACTING_FOR, BlobStore
from retinue_core.formats.values import encode, from_json
from retinue_proto import file_values, limits
from retinue_proto.catalog import Tool
from retinue_worker.durable.job import Job


class _Source:
    def __init__(self, blobs: BlobStore, loaded: Mapping[str, bytes]) -> None:
        self.loaded = loaded
        self._blobs, self._loop, self._thread = blobs, asyncio.get_running_loop(), threading.get_ident()

    async def read(self, file_id: str) -> bytes:
        """It may be awaited on any event loop, since a tool on a thread may run its own."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._blobs.get_file(file_id), self._loop))

    def read_now(self, file_id: str) -> bytes:
        if threading.get_ident() == self._thread:
            raise RuntimeError("Fetching this file would block the worker's event loop. Use `await file.read()`.")
        return asyncio.run_coroutine_threadsafe(self._blobs.get_file(file_id), self._loop).result()


def offer_files(job: Job) -> None:
    """Let this asyncio task read stored files, and likewise the tasks and threads that it starts."""
    file_values.SOURCE.set(_Source(job.blobs, {}))
    ACTING_FOR.set(job.started_by)


async def load_arguments(job: Job, tool: Tool, arguments: bytes) -> None:
    """Fetch a call's files before its function is entered, so that one that is missing leaves no doubt."""
    if b'"file_id"' not in arguments or file_values.DESCRIPTION.encode() not in encode(tool.parameters):
        return
    await job.prepare_call()
    loaded, room = {}, limits.PRELOADED_BYTES
    for file in file_values.files_in(list(from_json(arguments).values())):
        if (room := room - await job.blobs.keep_file(file.file_id)) >= 0:
            loaded[file.file_id] = await job.blobs.get_file(file.file_id)
    file_values.SOURCE.set(_Source(job.blobs, loaded))
