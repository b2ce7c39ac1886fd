"""One request to a model, and how it ends."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Literal, TypeVar

from msgspec.structs import replace

from retinue_proto.base import NO_USAGE, Message, RetinueError, Usage
from retinue_proto.catalog import Model, Schema
from retinue_proto.conversation import Piece, Reply, ToolOffer, ToolUse, Turn
from retinue_proto.files import StoredFile

_CODE_BLOCK = re.compile(r"```[a-z]*[^\S\n]*\n(.*)\n[^\S\n]*```", re.DOTALL | re.IGNORECASE)

# too_long: the prompt does not fit the model. model: another model may well answer. outage: so may this one, later.
Cause = Literal["request", "too_long", "model", "outage"]

# An origin that starts so depends on the model alone, and not on what came before the reply.
OF_MODEL = "model-"
# The ids of pieces that are Retinue's notes on a reply: what a server attached to it, and how long it reasoned.
ATTACHED, HIDDEN = "retinue-attached", "retinue-hidden"

Files = Mapping[str, bytes]  # The contents of those that a request has, by id.
# Takes each piece of a reply's visible text as it arrives. It is cheap, and never raises.
OnText = Callable[[str], None]

R_co = TypeVar("R_co", covariant=True)


class Prompt(Message, frozen=True):
    instructions: str
    turns: Sequence[Turn]
    tools: Sequence[ToolOffer] = ()
    output_schema: Schema | None = None
    parallel_tools: bool | None = None
    temperature: float | None = None  # None: the model's setting.

    @property
    def calls(self) -> list[ToolUse]:
        """Every tool call so far."""
        return [call for turn in self.turns if isinstance(turn, Reply) for call in turn.tool_calls]


def address_of(model: Model) -> str:
    """How errors name a model of retinue.yaml. Callers with the same address slow down together."""
    return f"{model.model} at {model.base_url or model.provider}"


def kind_of(file: StoredFile) -> str:
    return "image" if file.media_type.startswith("image/") else "document"


class Answer(Message, Generic[R_co], frozen=True):
    reply: R_co
    usage: Usage  # Tokens and cost. The request itself is counted when it is reserved.
    was_cut_off: bool
    is_fallback: bool = False  # Another model gave it, so its count of tokens says little about the next request.
    is_estimate: bool = False  # The server reported no usage.


class ModelError(RetinueError):
    """A request that gave no answer.

    `usage` is what the provider charged for it. With `counts_in_full` nobody knows, and all that was reserved is spent.
    `window` is the size of the model's context in tokens, where a refusal states it. `said` is the provider's words.
    """

    def __init__(
        self,
        code: str,
        message: str,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage = NO_USAGE,
        cause: Cause = "request",
        window: int | None = None,
        counts_in_full: bool = False,
        said: str = "",
    ) -> None:
        super().__init__(code, message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage
        self.cause = cause
        self.window = window
        self.counts_in_full = counts_in_full
        self.said = said

    @property
    def is_rejection(self) -> bool:
        """The model did not run, because of something in the request that another might have otherwise."""
        return self.code == "model_request" and self.cause == "request" and not self.counts_in_full


def unbound(reply: Reply) -> Reply:
    """The reply as it may be sent once what came before it has changed."""
    return reply if reply.origin.startswith(OF_MODEL) else replace(reply, origin="")


def with_hidden_tokens(reply: Reply, usage: Usage) -> Reply:
    """Thinking that is sent back counts as it was generated, though only a summary or a signature shows."""
    shown = len(reply.text) + sum(len(piece.thinking) for piece in reply.pieces)
    if not reply.pieces or usage.output_tokens <= shown + sum(len(call.arguments) for call in reply.tool_calls):
        return reply
    return replace(reply, pieces=(*reply.pieces, Piece("thinking", id=HIDDEN, details={"tokens": usage.output_tokens})))


def hidden_tokens(reply: Reply) -> int:
    last = reply.pieces[-1] if reply.pieces else None
    return last.details["tokens"] if last and last.id == HIDDEN and last.details else 0


def without_code_block(text: str) -> str:
    """Models often put the JSON that they were asked for in Markdown."""
    block = _CODE_BLOCK.fullmatch(text.strip())
    return block[1] if block else text
