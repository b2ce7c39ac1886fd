"""The SDK's conversation items, as they are recorded and as Retinue's own turns."""

from collections.abc import Iterable, Mapping
from typing import Any

import agents as sdk
import pydantic
from msgspec.structs import replace
from openai.types import responses

from retinue_core.formats.values import to_json
from retinue_proto.base import Message
from retinue_proto.conversation import Reply, ToolResult, ToolUse, Turn, UserMessage
from retinue_proto.files import StoredFile
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import media

Item = Any  # A dict in the format of the Responses API.
Replies = Mapping[str, Reply]  # By the id of the first call.

_ITEM_BYTES = 96  # Stands for the tokens that a chat template puts around an item.
_NO_ID = "__fake_id__"  # The SDK leaves this id out of what it sends.


class Response(Message, frozen=True):
    """The record of one model response. A model of retinue.yaml gives a `reply`, and the SDK's own an `output`."""

    input_tokens: int
    output_tokens: int
    output: list[dict[str, Any]] = []
    reply: Reply | None = None

    def items(self, taken_ids: set[str]) -> list[Item]:
        """Some servers number each reply's calls from zero, and the SDK would take a repeated id for a repeat."""
        output = [dict(item) for item in (_as_items(self.reply) if self.reply else self.output)]
        for call in filter(is_call, output):
            number = len(taken_ids)
            while not call.get("call_id") or call["call_id"] in taken_ids:
                number += 1
                call["call_id"] = f"call{number:05}"
            taken_ids.add(call["call_id"])
        return output

    def for_sdk(self, output: list[Item]) -> sdk.ModelResponse:
        tokens = self.input_tokens + self.output_tokens
        usage = sdk.Usage(1, self.input_tokens, output_tokens=self.output_tokens, total_tokens=tokens)
        response = sdk.ModelResponse([], usage, None)
        # Built without validation, as the client builds them: a provider may send fields and values that are new.
        response.output = responses.Response.model_construct(output=output).output
        return response

    def as_reply(self, output: list[Item]) -> Reply:
        return replace(self.reply or Reply(text_of_messages(output)), tool_calls=calls_in(output))


def dump(item: pydantic.BaseModel) -> Item:
    return item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)


def as_list(input: str | list[Item]) -> list[Item]:
    return [user_message(input)] if isinstance(input, str) else input


def user_message(text: str) -> Item:
    return {"role": "user", "content": text}


async def as_input(job: Job, opening: UserMessage) -> str | list[Item]:
    text = "\n\n".join(opening.parts)
    if not opening.files:
        return text
    return [{"role": "user", "content": [text_part(text), *await media.parts_of(job, opening.files)]}]


async def of_turns(job: Job, turns: Iterable[Turn]) -> list[Item]:
    conversation: list[Item] = []
    for turn in turns:
        if isinstance(turn, Reply):
            conversation += _as_items(turn)
        elif isinstance(turn, ToolResult):
            conversation.append({"type": "function_call_output", "call_id": turn.call_id, "output": turn.content})
        else:
            conversation += as_list(await as_input(job, turn))
    return conversation


def text_part(text: str) -> media.Part:
    return {"type": "input_text", "text": text}


async def store_files(job: Job, conversation: Iterable[Item]) -> None:
    """Call it before the conversation goes through `as_turns` to a model of retinue.yaml."""
    for item in conversation:
        for part in filter(media.is_media, _parts(item)):
            await media.store(job, part)


def is_call(item: Item) -> bool:
    return bool(item.get("type") == "function_call")


def is_result(item: Item) -> bool:
    return bool(item.get("type") == "function_call_output")


def calls_in(output: Iterable[Item]) -> tuple[ToolUse, ...]:
    return tuple(map(_as_call, filter(is_call, output)))


def text_of(content: str | list[Item]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def text_of_messages(output: list[Item]) -> str:
    return "".join(text_of(item["content"]) for item in output if item.get("type") == "message")


def bound_of_items(conversation: Iterable[Item]) -> int:
    """The most input tokens that they come to: a token is at least a byte."""
    return sum(_bound_of_item(item) + _ITEM_BYTES for item in conversation)


def _bound_of_item(item: Item) -> int:
    """An image or a PDF costs what it shows, and not what its base64 weighs."""
    if not any(map(media.is_media, parts := _parts(item))):
        return len(to_json(item))
    frame = {key: value for key, value in item.items() if value is not parts}
    return len(to_json(frame)) + sum(media.bound_of(p) if media.is_media(p) else len(to_json(p)) for p in parts)


def _parts(item: Item) -> list[Any]:
    parts = item.get("output" if is_result(item) else "content")
    return parts if isinstance(parts, list) else []


def as_turns(conversation: list[Item], earlier: Replies) -> list[Turn]:
    """The items as turns for a model of retinue.yaml. `earlier` has the thinking to send back with its calls."""
    turns: list[Turn] = []
    names: dict[str, str] = {}
    for item in conversation:
        latest = turns[-1] if turns else None
        if is_result(item):
            text, files = _text_and_files(item["output"])
            turns.append(ToolResult(item["call_id"], names.get(item["call_id"], ""), text, files=files))
        elif is_call(item):
            names[item["call_id"]] = item["name"]
            reply = turns.pop() if isinstance(latest, Reply) else Reply()
            assert isinstance(reply, Reply)
            original = reply if reply.tool_calls else earlier.get(item["call_id"], reply)
            turns.append(Reply(reply.text, (*reply.tool_calls, _as_call(item)), original.pieces, original.origin))
        elif item.get("role") == "assistant":
            text = text_of(item["content"])
            if isinstance(latest, Reply):
                turns[-1] = replace(latest, text=latest.text + text)
            else:
                turns.append(Reply(text))
        elif "role" in item:
            text, files = _text_and_files(item["content"])
            turns.append(UserMessage((text,), files))
    return turns


def _text_and_files(content: str | list[Item]) -> tuple[str, tuple[StoredFile, ...]]:
    text = text_of(content)
    shown = [] if isinstance(content, str) else [media.for_project_model(p) for p in content if "text" not in p]
    # One that came as a retinue.File has its note already.
    notes = [note for note, files in shown if not any(file.file_id in text for file in files)]
    return "\n\n".join(filter(None, (text, *notes))), tuple(file for _, files in shown for file in files)


def _as_call(item: Item) -> ToolUse:
    return ToolUse(item["call_id"], item["name"], item["arguments"])


def _as_items(reply: Reply) -> list[Item]:
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": _NO_ID, "role": "assistant", "status": "completed", "content": content}
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in reply.tool_calls
    ]
    return [message, *calls] if reply.text or not calls else [*calls]
