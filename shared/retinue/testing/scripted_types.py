"""What a script is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class ScriptedToolResult(NamedTuple):
    name: str
    content: str


@dataclass(frozen=True)
class ScriptedRequest:
    """A request to the scripted model server, the same whichever provider's format it came in."""

    model: str
    instructions: str
    user_text: str  # All that the user said, joined by blank lines.
    tools: list[str]  # The names of those that may be called.
    tool_results: list[ScriptedToolResult]
    turn: int  # How many times the model has replied so far.
    max_tokens: int | None
    api_key: str | None = field(repr=False)
    body: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class ScriptedReply:
    """A call's arguments are a mapping, or text that is sent as it is. Tokens default to a quarter of the bytes."""

    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class ScriptedFailure:
    """An HTTP error. `retry_after` is seconds, or the text of the Retry-After header."""

    status: int
    message: str = "The script failed this request."
    retry_after: float | str | None = None


ScriptedAnswer = str | ScriptedReply | ScriptedFailure
Script = Callable[[ScriptedRequest], ScriptedAnswer] | Sequence[ScriptedAnswer]
