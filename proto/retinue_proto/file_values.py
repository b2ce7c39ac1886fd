"""`retinue.File`. In JSON it is a reference, `{name, media_type, file_id, size}`, and its bytes travel apart.

Only the constructor reads a path, and no JSON leads to it. So a model or a client can never name a worker's file.

A file that was made in this process is listed by its id for as long as it lives. Whoever stores or sends JSON looks
there for the files that it names, and stores those first. That works at any depth, whatever wrote the JSON.
"""

import base64
import binascii
import contextlib
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec

from retinue_proto import limits, media_types
from retinue_proto.base import RetinueError
from retinue_proto.files import FILE_ID, file_ids_in

REFERENCE_FIELDS = ("name", "media_type", "file_id", "size")
DESCRIPTION = "A file. Copy the name, media_type and file_id of one that you were shown."
_SHAPE = 'A file is {"name", "media_type", "data"} with `data` in base64, or {"name", "media_type", "file_id"}.'
_BAD_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\]|^[.\s]*$")
_WRITTEN = re.compile(r'\{"name":"[^\n]{1,600}?","media_type":"[^"]+","file_id":"[0-9a-f]{64}","size":\d+\}')


class Source(Protocol):
    """Where the code that is running gets the bytes of stored files."""

    loaded: Mapping[str, bytes]

    async def read(self, file_id: str) -> bytes: ...

    def read_now(self, file_id: str) -> bytes: ...


SOURCE: ContextVar[Source | None] = ContextVar("source of files", default=None)
# Set in a Python agent, which must get the same file on a replay. It is given what reads the path.
RECORDER: ContextVar[Callable[[Callable[[], "File"]], "File"] | None] = ContextVar("recorder of files", default=None)


class Unstored:
    """The bytes of a file that was made here."""

    def __init__(self, content: bytes, file_id: str) -> None:
        self.content, self.file_id = content, file_id

    def __reduce__(self) -> tuple[Any, ...]:
        return _listed, (self.content,)


_unstored: weakref.WeakValueDictionary[str, Unstored] = weakref.WeakValueDictionary()


class File:
    """A file of up to 20 MiB, for a brief, or for a tool to take or return.

    The constructor reads `path` at once. By default `name` is the path's last part, and `media_type` is guessed from
    the bytes and the name. A larger file raises `RetinueError` with `oversized`.
    """

    name: str  # Such as `report.pdf`, with no directory.
    media_type: str  # Such as `application/pdf`.
    file_id: str  # The SHA-256 of its bytes.
    size: int | None  # In bytes. None only if the file was made from a reference that had no size.
    _content: bytes | None = None
    _unstored: Unstored | None = None

    def __init__(self, path: str | os.PathLike[str], *, name: str | None = None, media_type: str | None = None) -> None:
        def read() -> File:
            return File.from_bytes(_read(Path(path)), Path(path).name if name is None else name, media_type)

        recorder = RECORDER.get()
        vars(self).update(vars(recorder(read) if recorder else read()))

    @classmethod
    def from_bytes(cls, content: bytes, name: str, media_type: str | None = None) -> Self:
        """Make a file from bytes in memory."""
        if not isinstance(content, bytes | bytearray | memoryview):
            raise RetinueError("invalid", f"A file holds bytes, not {type(content).__name__}. Encode it first.")
        check_size(len(content := bytes(content)), name)
        unstored = _listed(content)
        file = cls._of(name, media_type, unstored.file_id, len(content), content)
        file._unstored = unstored
        return file

    @classmethod
    def from_json(cls, value: object) -> Self:
        """Make a file from a reference, `{name, media_type, file_id}`, or from `{name, media_type, data}`.

        `data` is in base64. Anything else, such as a path, raises `RetinueError` with `invalid`.
        """
        if isinstance(value, cls):
            return value
        if isinstance(value, msgspec.Struct):
            value = msgspec.to_builtins(value)
        if not isinstance(value, Mapping):
            raise RetinueError("invalid", f"{_SHAPE} A path is not read. In Python, pass retinue.File(path).")
        if unknown := [key for key in value if key not in (*REFERENCE_FIELDS, "data")]:
            raise RetinueError("invalid", f"A file has no field {str(unknown[0])[:80]!r}. {_SHAPE}")
        name, media_type, file_id, size = map(value.get, REFERENCE_FIELDS)
        name = "file" if name is None else name
        if (value.get("data") is None) == (file_id is None):
            raise RetinueError("invalid", f"A file has either `data` or `file_id`. {_SHAPE}")
        if file_id is None:
            return cls.from_bytes(from_base64(value["data"]), name, media_type)
        check_id(file_id)
        source = SOURCE.get()
        content = source.loaded.get(file_id) if source else None
        size = len(content) if content is not None else size if type(size) is int else None
        return cls._of(name, media_type, file_id, size, content)

    @classmethod
    def _of(cls, name: object, media_type: object, file_id: str, size: int | None, content: bytes | None) -> Self:
        if not isinstance(name, str) or _BAD_NAME.search(name) or len(name.encode()) > limits.FILE_NAME_BYTES:
            rule = f"1 to {limits.FILE_NAME_BYTES} bytes with no slash or control character, as in report.pdf"
            raise RetinueError("invalid", f"A file's `name` must be {rule}; got {ascii(name)[:80]}.")
        media_type = media_types.guessed(name, content or b"") if media_type is None else media_type
        if not isinstance(media_type, str) or not media_types.MEDIA_TYPE.fullmatch(media_type):
            got = ascii(media_type)[:80]
            raise RetinueError("invalid", f"The `media_type` of {name!r} must be like image/png; got {got}.")
        file = cls.__new__(cls)
        file.name, file.media_type, file.file_id, file.size, file._content = name, media_type, file_id, size, content
        return file

    def to_json(self) -> dict[str, Any]:
        """Return the file's reference, `{name, media_type, file_id, size}`, which does not hold the bytes."""
        return {field: value for field in REFERENCE_FIELDS if (value := getattr(self, field)) is not None}

    async def read(self) -> bytes:
        """Return the bytes, in any agent, step or tool. A client reads a stored file with `Client.read_file`."""
        if self._content is not None:
            return self._content
        unstored = _unstored.get(self.file_id)
        return unstored.content if unstored else await self._source().read(self.file_id)

    def read_bytes(self) -> bytes:
        """Return the bytes, in a tool or in a step that is not async. An agent's own code uses `await file.read()`."""
        return self._source().read_now(self.file_id) if self._content is None else self._content

    def read_text(self, encoding: str = "utf-8-sig") -> str:
        """Return what `read_bytes` gives, decoded as text."""
        return self.read_bytes().decode(encoding)

    def _source(self) -> Source:
        if (source := SOURCE.get()) is None:
            raise RuntimeError(f"The bytes of {self.name!r} are in the store. Use `client.read_file(file)`.")
        return source

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, File) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self.name, self.media_type, self.file_id

    def __repr__(self) -> str:
        return f"File({', '.join(f'{field}={value!r}' for field, value in self.to_json().items())})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        def validate(value: object) -> File:
            try:
                return cls.from_json(value)
            except RetinueError as error:
                raise ValueError(error.message.removesuffix(".")) from None

        written = core_schema.plain_serializer_function_ser_schema(_written)
        return core_schema.no_info_plain_validator_function(validate, serialization=written)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        fields = {field: {"type": "integer" if field == "size" else "string"} for field in REFERENCE_FIELDS}
        return {"type": "object", "description": DESCRIPTION, "properties": fields, "required": ["name", "media_type"]}

    @property
    def __pydantic_serializer__(self) -> Any:
        """How pydantic writes one that it meets where no annotation names it."""
        from pydantic_core import SchemaSerializer

        return SchemaSerializer(self.__get_pydantic_core_schema__())


def unstored_in(content: bytes) -> list[Unstored]:
    """The files of this process that some JSON names. Holding them keeps them listed."""
    return [each for each in map(_unstored.get, file_ids_in(content)) if each] if _unstored else []


def unstored_by_id(file_id: str) -> Unstored | None:
    return _unstored.get(file_id)


def has_unstored() -> bool:
    return bool(_unstored)


def files_in(value: object) -> list[File]:
    """The references in a JSON value, each once and in order. One that is written whole in a text counts too."""
    files: dict[File, None] = {}
    for candidate in _candidates(value):
        with contextlib.suppress(RetinueError, ValueError):
            files[File.from_json(msgspec.json.decode(candidate) if isinstance(candidate, str) else candidate)] = None
    return list(files)


def _candidates(value: object) -> Iterator[object]:
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            yield from (_written_in(part) if '"file_id":"' in part else ())
        elif isinstance(part, Mapping):
            if "file_id" in part and "media_type" in part and all(key in REFERENCE_FIELDS for key in part):
                yield part
            else:
                pending += reversed(list(part.values()))
        elif isinstance(part, list | tuple):
            pending += reversed(part)


def _written_in(text: str) -> Iterator[str]:
    start = '{"name":"'
    return (found[0] for rest in text.split(start)[1:] if (found := _WRITTEN.match(start + rest[:1200])))


def from_base64(text: object) -> bytes:
    """Also with line breaks, in the alphabet for URLs, without padding, or as a `data:` URL."""
    if isinstance(text, bytes):
        return text
    if isinstance(text, str):
        with contextlib.suppress(ValueError):
            return binascii.a2b_base64(text, strict_mode=True)
        bare = "".join((text.partition(";base64,")[2] or text if text.startswith("data:") else text).split())
        with contextlib.suppress(ValueError):
            return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)
    raise RetinueError("invalid", "A file's `data` is not base64. Encode its bytes, even if they are text.")


def check_id(file_id: object) -> None:
    if not isinstance(file_id, str) or not FILE_ID.fullmatch(file_id):
        got = ascii(file_id)[:80]
        raise RetinueError("invalid", f"A `file_id` is 64 hex digits, as `files.put` gives it; got {got}.")


def check_size(size: int, name: object) -> None:
    if size > limits.FILE_BYTES:
        limit = f"{limits.FILE_BYTES} ({limits.FILE_BYTES // limits.MIB} MiB)"
        raise RetinueError(
            "oversized", f"{str(name)[:80]!r} has {size} bytes, and a file's limit is {limit}. Split it."
        )


def _written(value: object) -> object:
    return value.to_json() if isinstance(value, File) else value


def _listed(content: bytes) -> Unstored:
    file_id = hashlib.sha256(content).hexdigest()
    return _unstored.setdefault(file_id, Unstored(content, file_id))


def _read(path: Path) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise RetinueError("invalid", f"There is no file {str(path)!r}. Check the path.")
        check_size(path.stat().st_size, path.name)
        return path.read_bytes()
    except OSError as error:
        raise RetinueError("invalid", f"{str(path)!r} cannot be read: {error.strerror}. Check it.") from None
