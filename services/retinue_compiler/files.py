"""Store and read files. An upload that is too large for one message comes as parts, which any replica can join."""

import asyncio

from retinue_core.bus.admission import COPIES, Admission
from retinue_core.bus.blobs import FILE, PART, UPLOAD, Blobs
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_proto import verbs
from retinue_proto.api import FileContent, FileDetails, FileRequest, FileStored, PutFileRequest
from retinue_proto.base import Blob, RetinueError
from retinue_proto.file_values import File, check_id, check_size, from_base64


class FileVerbs:
    def __init__(self, blobs: Blobs, admission: Admission) -> None:
        self._blobs = blobs
        self._admission = admission

    @handles(verbs.FILES_PUT)
    async def _put(self, request: PutFileRequest) -> FileStored:
        if (request.data is None) == (request.parts is None) or (request.part and request.parts):
            raise RetinueError("invalid", "`files.put` takes either `data`, in base64, or the `parts` to join.")
        File.from_bytes(b"", request.name, request.media_type)  # A bad name is refused before any work.
        content = from_base64(request.data) if request.parts is None else await self._joined(request)
        file = await asyncio.to_thread(File.from_bytes, content, request.name, request.media_type)
        await self._admission.admit(len(content) // COPIES)  # Unlike a request, it is stored once.
        await self._blobs.put_marked(content, *((PART,) if request.part else (FILE, UPLOAD)))
        return FileStored(file.name, file.media_type, file.file_id, len(content))

    @handles(verbs.FILES_GET)
    async def _get(self, request: FileRequest) -> FileContent:
        check_id(request.file_id)
        blob = await self._blobs.find(request.file_id, FILE)
        await make_room(2 * blob.size)
        return FileContent(blob.digest, blob.size, await self._blobs.get(blob, cache=False))

    @handles(verbs.FILES_DESCRIBE)
    async def _describe(self, request: FileRequest) -> FileDetails:
        check_id(request.file_id)
        blob = await self._blobs.find(request.file_id, FILE)
        return FileDetails(blob.digest, blob.size, await self._blobs.who_stored(blob.digest))

    async def _joined(self, request: PutFileRequest) -> bytes:
        parts: list[Blob] = []
        for part in request.parts or ():
            check_id(part)
            parts.append(await self._blobs.find(part, PART))
        check_size(size := sum(part.size for part in parts), request.name)
        await make_room(2 * size)
        return b"".join([await self._blobs.get(part, cache=False) for part in parts])
