"""What is said to a model and by it. Turns are stored as JSON in transcripts, so their names and defaults are fixed."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from retinue_proto.base import NO_USAGE, Message, RetinueError, Usage
from retinue_proto.catalog import Schema

_CODE_BLOCK = re.compile(r"```[a-z]*[^\S\n]*\n(.*)\n[^\S\n]*```", re.DOTALL | re.IGNORECASE)


class ToolCall(Message, frozen=True):
    id: str
    name: str
    arguments: str  # As the model wrote it, so it may not be valid JSON.


class UserMessage(Message, frozen=True, tag="user"):
    parts: tuple[str, ...]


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
    tool_calls: tuple[ToolCall, ...] = ()
    pieces: tuple[Piece, ...] = ()  # Empty unless the provider wants more back than the text and the calls.
    origin: str = ""  # The pieces are valid only for the model, instructions and tools that have this digest.


class ToolResult(Message, frozen=True, tag="result"):
    call_id: str
    name: str
    content: str
    is_error: bool = False


Turn = UserMessage | Reply | ToolResult


class ToolOffer(Message, frozen=True):
    name: str
    description: str
    parameters: Schema
    fixed_bytes: int = 0  # How much of a built-in tool's JSON is Retinue's own plain English, not a user's text.


class Prompt(Message, frozen=True):
    instructions: str
    turns: Sequence[Turn]
    tools: Sequence[ToolOffer] = ()
    output_schema: Schema | None = None
    parallel_tools: bool | None = None
    temperature: float | None = None  # None: the model's setting.

    @property
    def calls(self) -> list[ToolCall]:
        """Every tool call so far."""
        return [call for turn in self.turns if isinstance(turn, Reply) for call in turn.tool_calls]


class Answer(Message, frozen=True):
    reply: Reply
    usage: Usage  # Tokens and cost. The request itself is counted when it is reserved.
    was_cut_off: bool


class ModelError(RetinueError):
    """A request that gave no answer. `usage` is what the provider charged for it, where it said so."""

    def __init__(
        self,
        code: str,
        message: str,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage = NO_USAGE,
    ) -> None:
        super().__init__(code, message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage


def without_code_block(text: str) -> str:
    """Models often put the JSON that they were asked for in Markdown."""
    block = _CODE_BLOCK.fullmatch(text.strip())
    return block[1] if block else text
