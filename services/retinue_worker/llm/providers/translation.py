"""Our turns as pydantic-ai's messages, and its response as our reply."""

import hashlib
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
import pydantic_ai
from pydantic_ai import messages as library
from pydantic_ai.tools import ToolDefinition

from retinue_proto.catalog import Model
from retinue_proto.conversation import Piece, Reply, ToolOffer, ToolResult, ToolUse, UserMessage
from retinue_worker.llm.requests import Prompt, without_code_block

# A piece's `id` and `details` mean something only to the library, so another major version of it is not given them.
_LIBRARY_GENERATION = pydantic_ai.__version__.partition(".")[0]
_FOREIGN = re.compile("[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_SURROGATE = re.compile("[\ud800-\udfff]")


class Translation:
    """Of one prompt for one model."""

    def __init__(self, model: Model, prompt: Prompt) -> None:
        self._prompt = prompt
        self._is_compatible = model.provider == "openai-compatible"
        self._system = "openai" if self._is_compatible else model.provider
        # Providers bind signed thinking to what came before it, and reject it after a hand-off has changed that.
        context = model.provider, model.base_url, model.model, prompt.instructions, prompt.tools, prompt.output_schema
        self._origin = _digest(msgspec.json.encode((_LIBRARY_GENERATION, context)))

    def messages(self) -> list[library.ModelMessage]:
        messages: list[library.ModelMessage] = []
        for is_reply, group in groupby(self._prompt.turns, lambda turn: isinstance(turn, Reply)):
            turns = list(group)
            if is_reply:
                messages += [self._response(turn) for turn in turns if isinstance(turn, Reply)]
                continue
            parts: list[library.ModelRequestPart] = [self._result(t) for t in turns if isinstance(t, ToolResult)]
            # One message, since many chat templates refuse two of the user's in a row.
            if texts := [
                part for turn in turns if isinstance(turn, UserMessage) for part in turn.parts if part.strip()
            ]:
                parts.append(library.UserPromptPart("\n\n".join(texts) if self._is_compatible else texts))
            messages.append(library.ModelRequest(parts, instructions=self._prompt.instructions or None))
        return messages

    def reply(self, response: library.ModelResponse) -> Reply:
        names = {_wire_name(tool.name): tool.name for tool in self._prompt.tools}
        text, calls, pieces = "", [], []
        for part in response.parts:
            if isinstance(part, library.ThinkingPart):
                pieces.append(
                    Piece("thinking", _storable(part.content), 0, part.id, part.signature, part.provider_details)
                )
            elif isinstance(part, library.TextPart):
                text += _storable(part.content)
                pieces.append(Piece("text", characters=len(part.content), id=part.id, details=part.provider_details))
            elif isinstance(part, library.ToolCallPart):
                arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
                name = _storable(names.get(part.tool_name, part.tool_name))
                calls.append(ToolUse(_storable(part.tool_call_id), name, _storable(arguments).strip() or "{}"))
                pieces.append(Piece("call", id=part.id, details=part.provider_details))
        if self._prompt.output_schema is not None and not calls and (bare := without_code_block(text)) != text:
            return Reply(bare)
        if any(piece.kind == "thinking" or piece.details for piece in pieces):
            return Reply(text, tuple(calls), tuple(pieces), self._origin)
        return Reply(text, tuple(calls))

    def _result(self, result: ToolResult) -> library.ToolReturnPart:
        name, call_id = _wire_name(result.name), self._wire_id(result.call_id)
        return library.ToolReturnPart(name, result.content, call_id, outcome="failed" if result.is_error else "success")

    def _response(self, reply: Reply) -> library.ModelResponse:
        is_whole = (
            reply.origin == self._origin
            and sum(piece.characters for piece in reply.pieces) == len(reply.text)
            and sum(piece.kind == "call" for piece in reply.pieces) == len(reply.tool_calls)
        )
        plain = Piece("text", characters=len(reply.text)), *[Piece("call")] * len(reply.tool_calls)
        parts = list(self._parts(reply, reply.pieces if is_whole else plain))
        return library.ModelResponse(parts, provider_name=self._system)

    def _parts(self, reply: Reply, pieces: tuple[Piece, ...]) -> Iterator[library.ModelResponsePart]:
        text, calls = reply.text, iter(reply.tool_calls)
        for piece in pieces:
            marks: dict[str, Any] = {"id": piece.id, "provider_name": self._system, "provider_details": piece.details}
            if piece.kind == "thinking":
                yield library.ThinkingPart(piece.thinking, signature=piece.signature, **marks)
            elif piece.kind == "call":
                call = next(calls)
                yield library.ToolCallPart(_wire_name(call.name), call.arguments, self._wire_id(call.id), **marks)
            else:
                content, text = text[: piece.characters], text[piece.characters :]
                if content.strip():  # Anthropic rejects a blank block.
                    yield library.TextPart(content, **marks)

    def _wire_id(self, call_id: str) -> str:
        """Some open models read the tool's name from their own ids, so a compatible server gets them unchanged."""
        return call_id if self._is_compatible else _wire_name(call_id)


def tool_definition(tool: ToolOffer) -> ToolDefinition:
    # Strict mode takes only a part of JSON Schema. Providers insist on these two keywords.
    schema = {"type": "object", "properties": {}, **tool.parameters}
    return ToolDefinition(
        name=_wire_name(tool.name), description=tool.description, parameters_json_schema=schema, strict=False
    )


def _wire_name(name: str) -> str:
    """A name that every provider accepts. The digest keeps `a.b` and `a/b` apart."""
    if 0 < len(name) <= _LONGEST_NAME and not _FOREIGN.search(name):
        return name
    suffix = f"_{_digest(name.encode())}"
    return _FOREIGN.sub("_", name)[: _LONGEST_NAME - len(suffix)] + suffix


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]


def _storable(text: str) -> str:
    """JSON can spell half a character, which UTF-8 cannot hold."""
    return _SURROGATE.sub("\ufffd", text)
