"""What is said to a model and by it. Turns are stored as JSON in transcripts, so their names and defaults are fixed."""

from typing import Any, Literal

from retinue_proto.base import Message
from retinue_proto.catalog import Schema
from retinue_proto.files import StoredFile


class ToolUse(Message, frozen=True):
    id: str
    name: str
    arguments: str  # As the model wrote it, so it may not be valid JSON.


class UserMessage(Message, frozen=True, tag="user"):
    parts: tuple[str, ...]
    files: tuple[StoredFile, ...] = ()  # Images and PDFs, which the model is sent as such.


class Piece(Message, frozen=True):
    """One block of a reply as its provider sent it. Text and calls are stored once, in the reply itself."""

    kind: Literal["thinking", "text", "call"]
    thinking: str = ""
    characters: int = 0  # How much of the reply's text this is.
    id: str | None = None
    signature: str | None = None
    details: dict[str, Any] | None = None


class Reply(Message, frozen=True, tag="reply"):
    text: str = ""
    tool_calls: tuple[ToolUse, ...] = ()
    pieces: tuple[Piece, ...] = ()  # Empty unless the provider wants more back than the text and the calls.
    origin: str = ""  # The pieces are valid only for the model, instructions and tools that have this digest.


class ToolResult(Message, frozen=True, tag="result"):
    call_id: str
    name: str
    content: str
    is_error: bool = False
    files: tuple[StoredFile, ...] = ()


Turn = UserMessage | Reply | ToolResult


class ToolOffer(Message, frozen=True):
    name: str
    description: str
    parameters: Schema
    fixed_bytes: int = 0  # How much of a built-in tool's JSON is Retinue's own plain English, not a user's text.
