"""The most input tokens that a request can come to, which is what is reserved for it."""

import math
from collections.abc import Iterable

import msgspec

from retinue_proto.catalog import Model
from retinue_proto.conversation import Reply, ToolOffer, Turn
from retinue_worker.llm.requests import Prompt, hidden_tokens
from retinue_worker.llm.tool_schemas import with_plain_root

# In tokens: what providers and chat templates put around our text.
_REQUEST_FRAMING = 256
_ITEM_FRAMING = 48
# The lesson on tool calls that comes with any tool.
_TEMPLATE_LESSON = 256  # Of a chat template, or of `schema_calls`.
_CLAUDE_LESSON = 804  # The largest in Anthropic's price list.
_FIXED_BYTES_A_TOKEN = 3
_RESPACED = 2  # A server that parses JSON and prints it again adds at most a token of white space to each byte.
# Providers scale an image down, and charge for patches of about 28 by 28 pixels, or for tiles.
_PIXELS_A_TOKEN = 750
_SMALL_IMAGE = 4200  # Some models scale a small one up.
_LARGE_IMAGE = 16_400
_PAGE = 7000  # Of a PDF: an image of it, and its text.
_BYTES_A_PAGE = 2000  # Where the pages could not be counted.
_MOST_PAGES = 1000  # That any provider takes.


def bound_of_file(media_type: str, size: int, pages: int = 0, pixels: int = 0) -> int:
    """The most input tokens of an image or a PDF of `size` bytes. 0 stands for a count that is not known."""
    if media_type == "application/pdf":
        return _PAGE * min(pages or math.ceil(size / _BYTES_A_PAGE), _MOST_PAGES) + 2 * _ITEM_FRAMING
    image = min(max(pixels // _PIXELS_A_TOKEN, _SMALL_IMAGE), _LARGE_IMAGE) if pixels else _LARGE_IMAGE
    return image + 2 * _ITEM_FRAMING


def bound_of_turns(turns: Iterable[Turn]) -> int:
    """The most input tokens that these turns add to a request to any model: a token is at least a byte."""
    bound = 0
    for turn in turns:
        bound += _size(turn) + _ITEM_FRAMING
        if isinstance(turn, Reply):
            bound += sum(_size(call) * (_RESPACED - 1) + _ITEM_FRAMING for call in turn.tool_calls)
        elif turn.files:
            bound += sum(bound_of_file(f.media_type, f.size, f.pages, f.pixels) for f in turn.files)
    return bound


def bound_of_prompt(prompt: Prompt, model: Model | None = None) -> int:
    """The most input tokens that this prompt comes to. With no model: for any, and either way of calling tools."""
    bound = _REQUEST_FRAMING + _size(prompt.instructions) + bound_of_turns(prompt.turns)
    bound += sum(hidden_tokens(turn) for turn in prompt.turns if isinstance(turn, Reply))
    if prompt.tools or prompt.calls:
        # A compatible server may be a gateway to Claude.
        may_be_claude = model is None or "anthropic" in model.provider or "claude" in model.model.lower()
        bound += _CLAUDE_LESSON if may_be_claude else _TEMPLATE_LESSON
    # A schema can go twice: in the instructions, and as the response format.
    if prompt.output_schema is not None:
        bound += (_RESPACED + 1) * _size(prompt.output_schema) + 3 * _ITEM_FRAMING
    goes_twice = model is None or model.tool_calls == "schema"
    return bound + sum(_bound_of_tool(tool, goes_twice) for tool in prompt.tools)


def _bound_of_tool(tool: ToolOffer, goes_twice: bool) -> int:
    users_bytes = _size(ToolOffer(tool.name, tool.description, with_plain_root(tool.parameters))) - tool.fixed_bytes
    fixed = math.ceil(tool.fixed_bytes / _FIXED_BYTES_A_TOKEN)
    once = _RESPACED * users_bytes + fixed + _ITEM_FRAMING
    return once + users_bytes + fixed + _ITEM_FRAMING if goes_twice else once


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
