"""What is said to a model and by it. Turns are stored as JSON in transcripts, so their names and defaults are fixed."""

from typing import Any, Literal

from retinue_proto.base import Message
from retinue_proto.catalog import Schema
from retinue_proto.files import StoredFile

TURN, COMPACTION = "turn", "compaction"  # The signatures of their entries.


class ToolUse(Message, frozen=True):
    id: str
    name: str
    arguments: str  # As the model wrote it, so it may not be valid JSON.


class UserMessage(Message, frozen=True, tag="user"):
    parts: tuple[str, ...]
    files: tuple[StoredFile, ...] = ()  # Images and PDFs, which the model is sent as such.
    session: str = ""  # Whose message it is, if it steered another session's turn.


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


class Summary(Message, frozen=True, tag="summary"):
    """From here on, a model is sent this in place of the first `covers` turns but the brief."""

    text: str
    covers: int
    turns: int  # How many there were when it was made.


class Cut(Message, frozen=True, tag="cut"):
    """From here on, a model is sent only so much of each result in these turns."""

    most_bytes: dict[int, int]  # By the turn's place.
    turns: int


class Overflow(Message, frozen=True, tag="overflow"):
    """A model refused a request as too long. This is what is now known of how much it takes."""

    model: str
    window: int | None = None  # In tokens, if its provider said.
    room: int | None = None  # The most bytes to send it.


# In a thread, a stored place counts from the job's own brief, so those of earlier turns are negative.
Compaction = Summary | Cut | Overflow


class ToolOffer(Message, frozen=True):
    name: str
    description: str
    parameters: Schema
    fixed_bytes: int = 0  # How much of a built-in tool's JSON is Retinue's own plain English, not a user's text.
