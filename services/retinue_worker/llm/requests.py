"""One request to a model, and how it ends."""

import re
from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from msgspec.structs import replace

from retinue_proto.base import NO_USAGE, Message, RetinueError, Usage
from retinue_proto.catalog import Model, Schema
from retinue_proto.conversation import Reply, ToolOffer, ToolUse, Turn

_CODE_BLOCK = re.compile(r"```[a-z]*[^\S\n]*\n(.*)\n[^\S\n]*```", re.DOTALL | re.IGNORECASE)


# A compatible server is anyone's, so it gets a key only when its entry names one.
_USUAL_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}

# too_long: the prompt does not fit the model. model: another model may well answer. outage: so may this one, later.
Cause = Literal["request", "too_long", "model", "outage"]

# An origin that starts so depends on the model alone, and not on what came before the reply.
OF_MODEL = "model-"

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


class Answer(Message, Generic[R_co], frozen=True):
    reply: R_co
    usage: Usage  # Tokens and cost. The request itself is counted when it is reserved.
    was_cut_off: bool
    is_fallback: bool = False  # Another model gave it, so its count of tokens says little about the next request.


class ModelError(RetinueError):
    """A request that gave no answer.

    `usage` is what the provider charged for it. With `counts_in_full` nobody knows, and all that was reserved is spent.
    `window` is the size of the model's context in tokens, where a refusal states it.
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
    ) -> None:
        super().__init__(code, message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage
        self.cause = cause
        self.window = window
        self.counts_in_full = counts_in_full


def unbound(reply: Reply) -> Reply:
    """The reply as it may be sent once what came before it has changed."""
    return reply if reply.origin.startswith(OF_MODEL) else replace(reply, origin="")


def key_variable(model: Model) -> str | None:
    return model.api_key_env or _USUAL_VARIABLES.get(model.provider)


def without_code_block(text: str) -> str:
    """Models often put the JSON that they were asked for in Markdown."""
    block = _CODE_BLOCK.fullmatch(text.strip())
    return block[1] if block else text
