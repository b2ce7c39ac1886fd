"""The library's messages as Retinue's turns, and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeGuard

import msgspec
from pydantic_ai import messages as library
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from retinue_core.bounds.media import measured
from retinue_core.bounds.processes import off_the_loop
from retinue_core.formats.values import to_json
from retinue_proto import media_types
from retinue_proto.conversation import Piece, Reply, ToolOffer, ToolResult, ToolUse, Turn, UserMessage
from retinue_proto.file_values import File
from retinue_proto.files import StoredFile
from retinue_worker.durable import shown_files
from retinue_worker.durable.job import Job
from retinue_worker.libraries.user_context import jsonable
from retinue_worker.llm.completions import storable
from retinue_worker.llm.requests import Prompt

Messages = list[library.ModelMessage]
_PLACE = "retinue_place"  # In a response's metadata, which the user's history processors carry along.


@dataclass(frozen=True)
class Request:
    messages: Messages
    settings: ModelSettings
    parameters: ModelRequestParameters

    def frame(self) -> Prompt:
        """The request as a Prompt with no turns."""
        parameters, output = self.parameters, self.parameters.output_object
        said = [*map(_words, standing_parts(self.messages)), *(p.content for p in parameters.instruction_parts or ())]
        tools = [
            ToolOffer(tool.name, tool.description or "", tool.parameters_json_schema)
            for tool in parameters.declared_tool_defs.values()
        ]
        parallel, temperature = self.settings.get("parallel_tool_calls"), self.settings.get("temperature")
        instructions = "\n\n".join(filter(None, said))
        return Prompt(instructions, (), tools, output.json_schema if output else None, parallel, temperature)


Spoken = library.UserPromptPart | library.ToolReturnPart | library.RetryFeedbackPart | library.SystemPromptPart


class Item(NamedTuple):
    """A turn, and the response or the part of a request that it stands for."""

    turn: Turn
    source: library.ModelResponse | Spoken


def _is_spoken(part: library.ModelRequestPart, in_first_message: bool) -> TypeGuard[Spoken]:
    """Whether the part is a turn. A system prompt is one if it comes later, as a demand to repair an answer does."""
    return isinstance(part, Spoken) and not (in_first_message and isinstance(part, library.SystemPromptPart))


def standing_parts(messages: Messages) -> list[library.ModelRequestPart]:
    """The parts that are not turns, such as the system prompt. No compaction removes them."""
    requests = ((at, message) for at, message in enumerate(messages) if isinstance(message, library.ModelRequest))
    return [part for at, request in requests for part in request.parts if not _is_spoken(part, not at)]


def placed(response: library.ModelResponse, place: int) -> library.ModelResponse:
    return replace(response, metadata={**(response.metadata or {}), _PLACE: place})


def place_of(message: object) -> int:
    """A response's place in the transcript. -1 for a request, and for a response that the user's code made."""
    return int((message.metadata or {}).get(_PLACE, -1)) if isinstance(message, library.ModelResponse) else -1


def reply_of(response: library.ModelResponse) -> Reply:
    text = "".join(part.content for part in response.parts if isinstance(part, library.TextPart))
    calls = (
        ToolUse(storable(call.tool_call_id), storable(call.tool_name), storable(arguments_of(call)))
        for call in response.tool_calls
    )
    return Reply(storable(text), tuple(calls))


def arguments_of(call: library.ToolCallPart) -> str:
    return (call.args.strip() or "{}") if isinstance(call.args, str) else call.args_as_json_str()


def response_of(reply: Reply, **fields: Any) -> library.ModelResponse:
    calls = [library.ToolCallPart(call.name, call.arguments, call.id) for call in reply.tool_calls]
    return library.ModelResponse([library.TextPart(reply.text), *calls] if reply.text else calls, **fields)


def saying(response: library.ModelResponse, reply: Reply) -> library.ModelResponse:
    """The response with that reply's text and calls in place of its own."""
    if reply == (own := reply_of(response)):
        return response
    calls, parts = iter(reply.tool_calls), list[library.ModelResponsePart]()
    for part in response.parts:
        if isinstance(part, library.ToolCallPart):
            call = next(calls)
            parts.append(replace(part, args=call.arguments, tool_call_id=call.id))
        elif reply.text == own.text or not isinstance(part, library.TextPart):
            parts.append(part)
    return replace(response, parts=parts if reply.text == own.text else [*parts, library.TextPart(reply.text)])


async def content_of(job: Job, text: str, files: Sequence[StoredFile]) -> str | list[library.UserContent]:
    attached = [
        library.BinaryContent(await job.blobs.get(file.blob), media_type=file.media_type, identifier=file.file_id[:8])
        for file in files
    ]
    return [text, *attached] if attached else text


async def part_of(job: Job, turn: UserMessage | ToolResult) -> library.UserPromptPart | library.ToolReturnPart:
    if isinstance(turn, UserMessage):
        return library.UserPromptPart(await content_of(job, "\n\n".join(turn.parts), turn.files))
    content = await content_of(job, turn.content, turn.files)
    return library.ToolReturnPart(turn.name, content, turn.call_id, outcome="failed" if turn.is_error else "success")


def grouped(sources: Iterable[library.ModelResponse | library.ModelRequestPart]) -> Messages:
    messages: Messages = []
    for source in sources:
        if isinstance(source, library.ModelResponse):
            messages.append(source)
        elif messages and isinstance(latest := messages[-1], library.ModelRequest):
            latest.parts = [*latest.parts, source]
        else:
            messages.append(library.ModelRequest([source]))
    return messages


async def history_of(job: Job, turns: Sequence[Turn]) -> Messages:
    return grouped(
        [
            placed(response_of(turn), place) if isinstance(turn, Reply) else await part_of(job, turn)
            for place, turn in enumerate(turns)
        ]
    )


class Reader:
    """Reads one conversation's messages as turns, and measures each of their files only once."""

    def __init__(self) -> None:
        self._read: dict[bytes, StoredFile | str] = {}
        self._unstored: list[bytes] = []

    async def items(self, messages: Messages, start: int = 0) -> list[Item]:
        items = []
        for at, message in enumerate(messages[start:], start):
            if isinstance(message, library.ModelResponse):
                items.append(Item(_with_other_parts(message), message))
            else:
                items += [Item(await self._turn(part), part) for part in message.parts if _is_spoken(part, not at)]
        return items

    async def store_files(self, job: Job) -> None:
        """Call it before a turn that was read here is recorded, or is sent to a model of retinue.yaml."""
        while self._unstored:
            await job.blobs.put_file(self._unstored[-1])
            self._unstored.pop()

    async def _turn(self, part: Spoken) -> Turn:
        if isinstance(part, library.RetryFeedbackPart):
            return UserMessage((storable(part.model_response()),))
        if isinstance(part, library.ToolReturnPart):
            content: Sequence[object] = part.content_items(mode="str", wrap_if_error=False) if part.files else ()
            content = content or [part.model_response_str(wrap_if_error=False)]
        else:
            content = [part.content] if isinstance(part.content, str) else part.content
        read = [await self._text_or_file(each) for each in content]
        text = storable("\n\n".join(each for each in read if isinstance(each, str) and each))
        files = tuple(each for each in read if isinstance(each, StoredFile))
        if not isinstance(part, library.ToolReturnPart):
            return UserMessage((text,), files)
        text = text or ("The result is attached." if files else "")
        return ToolResult(part.tool_call_id, part.tool_name, text, part.outcome != "success", files)

    async def _text_or_file(self, content: object) -> StoredFile | str:
        """A file with no `file_id` is one that only the agent's own model can read."""
        if isinstance(content, library.FileUrl | library.UploadedFile):
            return StoredFile(content.identifier, "", "", 0)
        if not isinstance(content, library.BinaryContent):
            return content if isinstance(content, str) else _words(content)
        if (data := content.data) not in self._read:
            file = File.from_bytes(data, f"file{media_types.suffix_of(content.media_type)}", content.media_type)
            if kind := media_types.for_models(file.media_type, data):
                self._read[data] = await off_the_loop(measured, file.name, kind, file.file_id, data)
                self._unstored.append(data)
            else:
                self._read[data] = shown_files.text_of(file, data) or StoredFile(file.name, "", "", len(data))
        return self._read[data]


def readable(turn: Turn) -> Turn:
    """The turn without the files that are not in the store."""
    if isinstance(turn, Reply):
        return turn
    return msgspec.structs.replace(turn, files=tuple(file for file in turn.files if file.file_id))


def _words(part: object) -> str:
    return text if isinstance(text := getattr(part, "content", None), str) else ""


def _with_other_parts(response: library.ModelResponse) -> Reply:
    """Thinking and the like go back to the model too, and so count towards the size of a request."""
    others = [part for part in response.parts if not isinstance(part, library.TextPart | library.ToolCallPart)]
    pieces = (Piece("thinking", to_json(jsonable(others)).decode()),) if others else ()
    return msgspec.structs.replace(reply_of(response), pieces=pieces)
