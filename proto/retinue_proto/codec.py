"""The envelope around every stored record and internal message: MessagePack `[format, body]`.

The same record packs to other bytes in each format, so a signature or a fingerprint must never cover packed bytes.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from retinue_proto.base import Blob
from retinue_proto.files import file_ids_in

FORMAT = 2

T = TypeVar("T")


class NewerFormat(Exception):
    """A reader must stop at such a record: skipping it would lose what it holds."""

    def __init__(self, found: int, known: int = FORMAT, what: str = "data in format") -> None:
        super().__init__(
            f"Found {what} {found}, but this release of Retinue reads only up to {known}. Upgrade this service."
        )


class Envelope(msgspec.Struct, array_like=True, frozen=True):
    format: int
    body: msgspec.Raw
    # If true, `body` is a Blob that holds the real record, envelope and all.
    stored: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode_envelope = msgspec.msgpack.Decoder(Envelope).decode
_decoder: Callable[[Any], msgspec.msgpack.Decoder[Any]] = cache(msgspec.msgpack.Decoder)
_PLAIN = tuple(_encode((known, None))[:-1] for known in range(1, FORMAT + 1))
_DIGEST = re.compile(rb"\xd9\x40([0-9a-f]{64})")  # A SHA-256 in hex, as MessagePack writes it.


def pack(record: object) -> bytes:
    return _encode((FORMAT, record))


def pack_stored(blob: Blob) -> bytes:
    return _encode((FORMAT, blob, True))


def is_plain(data: bytes) -> bool:
    """Whether `data` is itself a record, in a format that this release reads, judged by its envelope's first bytes."""
    return data.startswith(_PLAIN)


def digests_in(data: bytes | msgspec.Raw) -> list[str]:
    """The digest of every Blob in packed data, and any other text that looks like a digest."""
    return [digest.decode() for digest in _DIGEST.findall(memoryview(data))]


def references_in(data: bytes) -> list[str]:
    """The digest of every Blob and every file that `data` may refer to. A user's value names a file in JSON."""
    return digests_in(data) + file_ids_in(data)


def format_of(data: bytes) -> int:
    return _decode_envelope(data).format


def unpack_or_blob(data: bytes, shape: type[T]) -> T | Blob:
    envelope = _decode_envelope(data)
    if envelope.format > FORMAT:
        raise NewerFormat(envelope.format)
    record: T | Blob = _decoder(Blob if envelope.stored else shape).decode(envelope.body)
    return record


def unpack(data: bytes, shape: type[T]) -> T:
    record = unpack_or_blob(data, shape)
    if isinstance(record, Blob) and shape is not Blob:
        raise msgspec.ValidationError("Expected a record, got a reference to the Object Store")
    return record  # type: ignore[return-value]
