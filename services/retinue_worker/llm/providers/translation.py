"""Our turns as pydantic-ai's messages, and its response as our reply."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
import pydantic_ai
from pydantic_ai import messages as library
from pydantic_ai import models
from pydantic_ai.tools import ToolDefinition

from retinue_proto.catalog import Model
from retinue_proto.conversation import Piece, Reply, ToolOffer, ToolResult, ToolUse, UserMessage
from retinue_proto.files import StoredFile
from retinue_proto.providers import PROVIDERS, SELF_HOSTED
from retinue_worker.llm.completions import storable
from retinue_worker.llm.requests import ATTACHED, HIDDEN, OF_MODEL, Files, Prompt, without_code_block
from retinue_worker.llm.tool_schemas import with_plain_root

# A piece's `id` and `details` mean something only to the library, so another major version of it is not given them.
_LIBRARY_GENERATION = pydantic_ai.__version__.partition(".")[0]
_FOREIGN = re.compile("[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_HOSTED_MODEL = re.compile(r"claude|gemini|gpt-\d|^o\d", re.IGNORECASE)


class Translation:
    """Translates one prompt for one model."""

    def __init__(self, model: Model, sdk: models.Model, prompt: Prompt, files: Files) -> None:
        self._model, self._prompt, self._files, self._system = model, prompt, files, sdk.system
        api = PROVIDERS[model.provider].api
        self._is_chat = api == "chat"
        # Claude binds signed thinking to what came before it, and rejects it after a hand-off has changed that.
        # Other servers reject a history that lacks theirs.
        self._is_bound = api in ("anthropic", "bedrock")

    @cached_property
    def _origin(self) -> str:
        model = self._model
        if self._is_bound:
            return self._bound_origin
        return OF_MODEL + _digest(
            msgspec.json.encode((_LIBRARY_GENERATION, model.provider, model.base_url, model.model))
        )

    @cached_property
    def _bound_origin(self) -> str:
        """Replies of format 1 have this one, whatever their provider."""
        model, prompt = self._model, self._prompt
        context = model.provider, model.base_url, model.model, prompt.instructions, prompt.tools, prompt.output_schema
        return _digest(msgspec.json.encode((_LIBRARY_GENERATION, context)))

    def messages(self) -> list[library.ModelMessage]:
        messages: list[library.ModelMessage] = []
        for is_reply, group in groupby(self._prompt.turns, lambda turn: isinstance(turn, Reply)):
            turns = list(group)
            if is_reply:
                messages += [self._response(turn) for turn in turns if isinstance(turn, Reply)]
                continue
            parts: list[library.ModelRequestPart] = [self._result(t) for t in turns if isinstance(t, ToolResult)]
            # One message, since many chat templates refuse two of the user's in a row.
            said = [turn for turn in turns if isinstance(turn, UserMessage)]
            texts = [part for turn in said for part in turn.parts if part.strip()]
            if files := [self._file(file) for turn in said for file in turn.files]:
                parts.append(library.UserPromptPart([*texts, *files]))
            elif texts:
                parts.append(library.UserPromptPart("\n\n".join(texts) if self._is_chat else texts))
            messages.append(library.ModelRequest(parts, instructions=self._prompt.instructions or None))
        return messages

    def tool(self, tool: ToolOffer) -> ToolDefinition:
        # A server of one's own turns the whole schema into a grammar, unless it is a gateway.
        takes_any = self._model.provider in SELF_HOSTED and not _HOSTED_MODEL.search(self._model.model)
        # Strict mode takes only a part of JSON Schema. Providers insist on these two keywords.
        schema = {
            "type": "object",
            "properties": {},
            **(tool.parameters if takes_any else with_plain_root(tool.parameters)),
        }
        return ToolDefinition(
            name=_wire_name(tool.name), description=tool.description, parameters_json_schema=schema, strict=False
        )

    def reply(self, response: library.ModelResponse, attached: dict[str, Any] | None) -> Reply:
        names = {_wire_name(tool.name): tool.name for tool in self._prompt.tools}
        text, calls, pieces = "", [], [Piece("thinking", id=ATTACHED, details=attached)] if attached else []
        for part in response.parts:
            if isinstance(part, library.ThinkingPart):
                pieces.append(
                    Piece("thinking", storable(part.content), 0, part.id, part.signature, part.provider_details)
                )
            elif isinstance(part, library.TextPart):
                text += storable(part.content)
                pieces.append(Piece("text", characters=len(part.content), id=part.id, details=part.provider_details))
            elif isinstance(part, library.ToolCallPart):
                arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
                name = storable(names.get(part.tool_name, part.tool_name))
                calls.append(ToolUse(storable(part.tool_call_id), name, storable(arguments).strip() or "{}"))
                pieces.append(Piece("call", id=part.id, details=part.provider_details))
        if self._prompt.output_schema is not None and not calls:
            text = without_code_block(text)
        if any(piece.kind == "thinking" or piece.details for piece in pieces):
            return Reply(text, tuple(calls), tuple(pieces), self._origin)
        return Reply(text, tuple(calls))

    def _file(self, file: StoredFile) -> library.BinaryContent:
        content = self._files[file.file_id]
        return library.BinaryContent(content, media_type=file.media_type, identifier=file.file_id[:8])

    def _result(self, result: ToolResult) -> library.ToolReturnPart:
        name, call_id = _wire_name(result.name), self._wire_id(result.call_id)
        content = [result.content, *map(self._file, result.files)] if result.files else result.content
        return library.ToolReturnPart(name, content, call_id, outcome="failed" if result.is_error else "success")

    def _response(self, reply: Reply) -> library.ModelResponse:
        pieces = self._pieces(reply)
        attached = pieces[0].details if pieces[0].id == ATTACHED else None
        parts = list(self._parts(reply, pieces))
        return library.ModelResponse(parts, provider_name=self._system, provider_details=attached)

    def _pieces(self, reply: Reply) -> Sequence[Piece]:
        """The pieces that may be sent back, fitted to the reply, whose text or calls may have been changed since."""
        text, calls = [Piece("text", characters=len(reply.text))], [Piece("call")] * len(reply.tool_calls)
        if not reply.pieces or (reply.origin != self._origin and reply.origin != self._bound_origin):
            return text + calls
        own_calls = [piece for piece in reply.pieces if piece.kind == "call"]
        if sum(piece.characters for piece in reply.pieces) == len(reply.text) and len(own_calls) == len(calls):
            return reply.pieces
        thinking = [] if self._is_bound else [piece for piece in reply.pieces if piece.kind == "thinking"]
        return thinking + text + (own_calls if len(own_calls) == len(calls) and not self._is_bound else calls)

    def _parts(self, reply: Reply, pieces: Sequence[Piece]) -> Iterator[library.ModelResponsePart]:
        text, calls = reply.text, iter(reply.tool_calls)
        for piece in pieces:
            marks: dict[str, Any] = {"id": piece.id, "provider_name": self._system, "provider_details": piece.details}
            if piece.id in (ATTACHED, HIDDEN):
                continue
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
        """Some open models read the tool's name from their own ids, so their servers get them unchanged."""
        return call_id if self._is_chat else _wire_name(call_id)


def _wire_name(name: str) -> str:
    """A name that every provider accepts. The digest keeps `a.b` and `a/b` apart."""
    if 0 < len(name) <= _LONGEST_NAME and not _FOREIGN.search(name):
        return name
    suffix = f"_{_digest(name.encode())}"
    return _FOREIGN.sub("_", name)[: _LONGEST_NAME - len(suffix)] + suffix


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]
