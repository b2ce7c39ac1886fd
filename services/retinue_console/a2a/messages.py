"""Read a message's parts as a brief, a mission's input or an answer."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec
from a2a import types as wire
from a2a.utils.errors import ContentTypeNotSupportedError

from retinue_console.a2a.card import ANY_FILE, TEXT, fields_taking
from retinue_console.conversations import Offer
from retinue_console.gateway import Visitor
from retinue_proto.base import RetinueError

EXACT_INTEGERS = 2**53  # The protocol's numbers are doubles.
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*+={0,2}\s*")


@dataclass(frozen=True)
class Piece:
    kind: str | None  # `text`, `data`, or `raw` for a file, whose value is its reference.
    value: Any
    field: object  # Of a mission's input, if the part names one.


async def pieces_of(visitor: Visitor, message: wire.Message, as_sent: list[dict[str, Any]]) -> list[Piece]:
    """It stores the files. Data is read from the parts `as_sent`, in which no large integer has been rounded."""
    for at, (part, sent) in enumerate(zip(message.parts, as_sent, strict=True)):
        if part.HasField("url"):
            raise ContentTypeNotSupportedError(f"parts[{at}] is a URL, and none is fetched. Send the bytes in `raw`.")
        # Protobuf lets a `data` of null displace the rest, and skips what is not base64.
        if ("data" in sent) + sum(sent.get(key) is not None for key in ("text", "raw", "url")) != 1:
            raise RetinueError("invalid", f"parts[{at}] must have exactly one of `text`, `data` and `raw`.")
        if not _BASE64.fullmatch(sent.get("raw") or ""):
            raise RetinueError("invalid", f"The `raw` of parts[{at}] must be the file's bytes in base64, and no more.")
    pieces = []
    for part, sent in zip(message.parts, as_sent, strict=True):
        value: Any = part.text
        if (kind := part.WhichOneof("content")) == "data":
            value = _with_integers(sent["data"])
        elif kind == "raw":
            stored = await visitor.put_bytes(part.raw, part.filename or "file", part.media_type or None)
            value = msgspec.to_builtins(stored)
        pieces.append(Piece(kind, value, (sent.get("metadata") or {}).get("field")))
    return pieces


def brief_of(pieces: list[Piece]) -> dict[str, Any]:
    fields = _by_kind(pieces)
    if not (task := fields.pop("text", "")).strip():
        raise RetinueError("invalid", "The message has no text. Add a text part that says what the agent should do.")
    return {"task": task, **fields}


def answer_of(pieces: list[Piece]) -> Any:
    fields = _by_kind(pieces)
    return next(iter(fields.values())) if len(fields) == 1 else fields


def input_of(mission: Offer, pieces: list[Piece]) -> dict[str, Any]:
    """The fields of the data parts. Any other part fills the field that it names, or the only one that it could."""
    fields: dict[str, Any] = {}
    for at, piece in sorted(enumerate(pieces), key=lambda each: (each[1].kind != "data", each[1].field is None)):
        if isinstance(piece.field, str):
            more = {piece.field: piece.value}
        elif piece.field is not None:
            raise RetinueError("invalid", f"The `field` in the metadata of parts[{at}] must be a field's name.")
        elif piece.kind != "data":
            more = {_only_field(mission, piece, fields, at): piece.value}
        elif not isinstance(more := piece.value, dict):
            raise RetinueError("invalid", f"The data of parts[{at}] must be an object with the mission's input.")
        if twice := more.keys() & fields.keys():
            raise RetinueError("invalid", f"Two parts give the field {min(twice)[:80]!r}. Keep one.")
        fields |= more
    return fields


def _only_field(mission: Offer, piece: Piece, given: dict[str, Any], at: int) -> str:
    free = [name for name in fields_taking(TEXT if piece.kind == "text" else ANY_FILE, mission) if name not in given]
    likely = [name for name in free if name in mission.input_schema.get("required", ())] or free
    if not likely:
        raise ContentTypeNotSupportedError(
            f"The input of {mission.name} has no field left for parts[{at}]. Send one data part, even if empty."
        )
    if len(likely) > 1:
        raise RetinueError(
            "invalid", f"parts[{at}] could be any of: {', '.join(likely)}. Name one as `field` in the part's metadata."
        )
    return likely[0]


def _by_kind(pieces: list[Piece]) -> dict[str, Any]:
    texts, data, files = ([each.value for each in pieces if each.kind == kind] for kind in ("text", "data", "raw"))
    fields: dict[str, Any] = {"text": "\n\n".join(texts)} if texts else {}
    if data:
        fields["data"] = data[0] if len(data) == 1 else data
    return fields | ({"files": files} if files else {})


def _with_integers(value: Any) -> Any:
    """A client that is built on protobuf writes 5 as 5.0."""
    if isinstance(value, dict):
        return {key: _with_integers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= EXACT_INTEGERS else value
