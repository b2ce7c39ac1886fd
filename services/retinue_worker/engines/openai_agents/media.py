"""Images and files among the parts of an SDK item. The SDK holds them as `data:` URLs, and Retinue in the store."""

import base64
import threading
from collections.abc import Iterable
from typing import Any

from cachetools import LRUCache, cached

from retinue_core.bounds.media import measured
from retinue_core.bounds.processes import off_the_loop
from retinue_core.formats.values import to_json
from retinue_proto import limits, media_types
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File, from_base64
from retinue_proto.files import StoredFile
from retinue_worker.durable import shown_files
from retinue_worker.durable.job import Job
from retinue_worker.llm.bounds import bound_of_file
from retinue_worker.llm.requests import ModelError

Part = dict[str, Any]

_NOTE_BYTES = 600  # Of the words that stand beside a file.


def is_media(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in ("input_image", "input_file", "image", "file")


async def parts_of(job: Job, files: Iterable[StoredFile]) -> list[Part]:
    parts = []
    for file in files:
        url = f"data:{file.media_type};base64,{base64.b64encode(await job.blobs.get(file.blob)).decode()}"
        if file.media_type == media_types.PDF:
            parts.append({"type": "input_file", "filename": file.name, "file_data": url})
        else:
            parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
    await measure(parts)
    return parts


async def measure(parts: Iterable[object]) -> None:
    """Read the parts off the event loop and cache the result. `bound_of` and the like would do it on the loop."""
    for part in parts:
        if isinstance(part, dict) and is_media(part):
            await off_the_loop(_read, part)


async def store(job: Job, part: Part) -> None:
    if await off_the_loop(_read, part):
        await job.blobs.put_file(from_base64(_payload(part)))


def bound_of(part: Part) -> int:
    read = _read(part)
    if isinstance(read, StoredFile):
        return bound_of_file(read.media_type, read.size, read.pages, read.pixels) + _NOTE_BYTES
    if read is None and part["type"] == "input_image":
        return bound_of_file("image/png", 0)
    return len(to_json(part)) + _NOTE_BYTES


def for_project_model(part: Part) -> tuple[str, tuple[StoredFile, ...]]:
    """The text that stands for the part, and its file if that is an image or a PDF."""
    read = _read(part)
    if read is None:
        raise ModelError(
            "model_request",
            "A model of retinue.yaml takes an image or a file only with its bytes, up to 20 MiB, and not by an address "
            "or a provider's id. Return a retinue.File or a `data:` URL, or use the agent's own model.",
        )
    if isinstance(read, StoredFile):
        return shown_files.attached_note(File.from_json(_reference(read))), (read,)
    return read, ()


def _reference(file: StoredFile) -> Part:
    return {"name": file.name, "media_type": file.media_type, "file_id": file.file_id, "size": file.size}


def _payload(part: Part) -> str:
    """The part's base64 or `data:` URL. Empty if the part only says where its bytes are."""
    url = part.get("image_url")
    payload = url if isinstance(url, str) and url.startswith("data:") else part.get("file_data")
    return payload if isinstance(payload, str) else ""


def _key(part: Part) -> tuple[object, ...]:
    """Python keeps a text's hash, so a later turn does not read the bytes again, and the cache does not hold them."""
    return hash(payload := _payload(part)), len(payload), str(part.get("filename"))


@cached(LRUCache(1024), key=_key, lock=threading.Lock())
def _read(part: Part) -> StoredFile | str | None:
    """An image or a PDF, or what a model is told of any other file. None if it has no bytes that can be stored."""
    if not (payload := _payload(part)):
        return None
    declared = payload[5:200].partition(";")[0] if payload.startswith("data:") else ""
    name = str(part.get("filename") or "").rpartition("/")[2] or f"file{media_types.suffix_of(declared)}"
    try:
        file = File.from_bytes(content := from_base64(payload), name, declared or None)
    except RetinueError:
        return None
    if kind := media_types.for_models(file.media_type, content):
        return measured(file.name, kind, file.file_id, content)
    text = shown_files.text_of(file, content)
    if text is None:
        return shown_files.unreadable_note(file)
    return shown_files.text_note(file, text, shown_files.start_of(text, limits.MODEL_RESULT_BYTES))
