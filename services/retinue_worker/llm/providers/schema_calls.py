"""Tool calls for a model that has none of its own: each reply is JSON that a schema holds to a call or an answer."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.schemas.builders import TEXT, object_of
from retinue_proto.catalog import Schema
from retinue_proto.conversation import Reply, ToolResult, ToolUse, Turn, UserMessage
from retinue_worker.llm.requests import Prompt

_CALLING = 'To use a tool, reply {"tool": NAME, "arguments": {...}}. You will then be given its result.'
_ANSWERING = 'When you know the answer, reply {"answer": ANSWER}.'
_AFTER_RESULT = "If that is enough, give the answer."
_DATA_KEYWORDS = ("const", "default", "enum", "examples")


class _Choice(msgspec.Struct):
    tool: str = ""
    arguments: msgspec.Raw = msgspec.Raw(b"{}")
    answer: msgspec.Raw = msgspec.Raw()


def as_text(prompt: Prompt) -> Prompt:
    """The same prompt with no tools, calls or results, only text and an output schema."""
    lines = [prompt.instructions, ""]
    if prompt.tools:
        # A small model picks the right tool more often when no schema stands between the descriptions.
        lines += ["The arguments of each tool:", *(f"{t.name}: {_json(t.parameters)}" for t in prompt.tools), ""]
        lines += ["You have these tools:", *(f"- {t.name}: {t.description}" for t in prompt.tools), "", _CALLING]
    lines.append(_ANSWERING)
    if prompt.output_schema is not None:
        lines.append(f"ANSWER must fit this JSON Schema: {_json(prompt.output_schema)}")
    turns = [_turn_as_text(turn, prompt) for turn in prompt.turns]
    return Prompt("\n".join(lines).lstrip(), turns, (), _choices(prompt), None, prompt.temperature)


def read(reply: Reply, prompt: Prompt) -> Reply:
    """What the model chose. Text of any other shape is its answer, as from a server that ignored the schema."""
    with suppress(msgspec.DecodeError, RecursionError):
        choice = msgspec.json.decode(reply.text, type=_Choice)
        if choice.tool:
            arguments = bytes(choice.arguments).decode()
            return replace(
                reply, text="", tool_calls=(ToolUse("", choice.tool, "{}" if arguments == "null" else arguments),)
            )
        if answer := bytes(choice.answer).decode():
            is_text = prompt.output_schema is None and answer.startswith('"')
            return replace(reply, text=msgspec.json.decode(answer, type=str) if is_text else answer, tool_calls=())
    return reply


def _turn_as_text(turn: Turn, prompt: Prompt) -> Turn:
    if isinstance(turn, UserMessage):
        return turn
    if isinstance(turn, ToolResult):
        heading = "Error from" if turn.is_error else "Result of"
        parts = f"{heading} {turn.name}:\n{turn.content}", *([] if turn.is_error else [_AFTER_RESULT])
        return UserMessage(parts, turn.files)
    if turn.tool_calls:
        text = "\n".join(f'{{"tool": {_json(c.name)}, "arguments": {c.arguments}}}' for c in turn.tool_calls)
    else:
        text = f'{{"answer": {_json(turn.text) if prompt.output_schema is None else turn.text}}}'
    return replace(turn, text=text, tool_calls=())


def _choices(prompt: Prompt) -> Schema:
    definitions: dict[str, Schema] = {}

    def embedded(schema: Schema) -> Schema:
        """A schema's references start at its own root, so one that has any moves to a known place."""
        name = f"part{len(definitions)}"
        moved: Schema = _rebased(schema, f"#/$defs/{name}")
        if moved == schema:
            return schema
        definitions[name] = {key: value for key, value in moved.items() if key not in ("$id", "$schema")}
        return {"$ref": f"#/$defs/{name}"}

    options = [
        object_of({"tool": {"const": tool.name}, "arguments": embedded({"type": "object", **tool.parameters})})
        for tool in prompt.tools
    ]
    answer = TEXT if prompt.output_schema is None else embedded(prompt.output_schema)
    return {"anyOf": [*options, object_of({"answer": answer})], **({"$defs": definitions} if definitions else {})}


def _rebased(node: Any, root: str, holds_names: bool = False) -> Any:
    if isinstance(node, list):
        return [_rebased(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {
        key: value
        if key in _DATA_KEYWORDS and not holds_names
        else _rebased(value, root, not holds_names and key in ("properties", "$defs", "definitions"))
        for key, value in node.items()
    }
    if isinstance(target := moved.get("$ref"), str) and (target == "#" or target.startswith("#/")):
        moved["$ref"] = root + target[1:]
    return moved


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
