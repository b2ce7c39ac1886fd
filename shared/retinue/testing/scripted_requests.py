"""Read a request in each provider's wire format, and find what that provider would reject."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]

_TOOL_NAME = re.compile("[A-Za-z0-9_-]{1,64}")
_DATA_URL = re.compile("data:([^;]+);base64,(.*)")


class ScriptedToolResult(NamedTuple):
    """A tool's result, as it was sent to the model."""

    name: str  # The tool's name.
    content: str  # The result as text. OpenAI's formats carry a failure as `{"error": ...}`.


class ScriptedFile(NamedTuple):
    """An image or a PDF that was sent to the model."""

    media_type: str  # Such as `image/png`.
    data: bytes  # The file's bytes.


@dataclass(frozen=True)
class ScriptedRequest:
    """A model call that the scripted model server got. It has the same fields in every provider's format."""

    model: str  # The model that was asked for.
    instructions: str  # The system prompt.
    user_text: str  # All the user's messages, joined by blank lines.
    tools: list[str]  # The names of the tools that the model may call.
    tool_results: list[ScriptedToolResult]  # The results of the conversation's tool calls, in order.
    turn: int  # How many times the model has replied in this conversation.
    max_tokens: int | None  # The limit on output, if the call set one.
    api_key: str | None = field(repr=False)  # The key that came with the call.
    body: dict[str, Any] = field(repr=False)  # The call's JSON, as it was sent.
    thinking: list[str] = field(default_factory=list)  # The reasoning of earlier replies that was sent back.
    files: list[ScriptedFile] = field(default_factory=list, repr=False)  # The conversation's images and PDFs.
    last_user_text: str = ""  # The user's latest message, which in a thread is that of the live turn.
    new_tool_results: list[ScriptedToolResult] = field(default_factory=list)  # Those since the model's last reply.


@dataclass
class Reading:
    """A request, read item by item."""

    body: Json
    max_tokens: int | None
    tools: list[str]
    instructions: list[str] = field(default_factory=list)
    user_texts: list[str] = field(default_factory=list)
    results: list[ScriptedToolResult] = field(default_factory=list)
    turn: int = 0
    old_results: int = 0  # How many came before the model's last reply.
    faults: list[str] = field(default_factory=list)
    calls: dict[str, str] = field(default_factory=dict)  # Tool names by id.
    unanswered: set[str] = field(default_factory=set)
    thinking: list[str] = field(default_factory=list)
    files: list[ScriptedFile] = field(default_factory=list)

    @property
    def file_bytes(self) -> int:
        """In the body, as base64. A provider does not count them as text."""
        return sum(len(file.data) * 4 // 3 for file in self.files)

    def message(self, role: str, content: Any) -> None:
        self.expect_results()
        if role == "assistant":
            self.turn, self.old_results = self.turn + 1, len(self.results)
        elif role == "user":
            self.user_texts += _texts(content)
            self.files += _files(content)
        else:
            self.instructions += _texts(content)

    def call(self, call_id: str, name: str) -> None:
        if call_id in self.calls:
            self.faults.append(f"The tool call id {call_id} is used twice.")
        self.calls[call_id], self.old_results = name, len(self.results)
        self.unanswered.add(call_id)

    def result(self, call_id: str, content: Any) -> None:
        if call_id not in self.unanswered:
            self.faults.append(f"The tool result {call_id} has no call just before it.")
        self.unanswered.discard(call_id)
        self.files += _files(content)
        self.results.append(ScriptedToolResult(self.calls.get(call_id, ""), "".join(_texts(content))))

    def expect_results(self) -> None:
        self.faults += [f"The tool call {call_id} has no result just after it." for call_id in sorted(self.unanswered)]
        self.unanswered.clear()

    def finish(self, api_key: str | None) -> ScriptedRequest:
        self.expect_results()
        names = (*self.tools, *self.calls.values())
        self.faults += [f"The tool name {name!r} is not valid." for name in names if not _TOOL_NAME.fullmatch(name)]
        return ScriptedRequest(
            model=self.body["model"],
            instructions="\n\n".join(self.instructions),
            user_text="\n\n".join(self.user_texts),
            tools=[] if self.body.get("tool_choice") in ("none", {"type": "none"}) else self.tools,
            tool_results=self.results,
            turn=self.turn,
            max_tokens=self.max_tokens,
            api_key=api_key,
            body=self.body,
            thinking=self.thinking,
            files=self.files,
            last_user_text=self.user_texts[-1] if self.user_texts else "",
            new_tool_results=self.results[self.old_results :],
        )


def read_chat(body: Json) -> Reading:
    tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    reading = Reading(body, body.get("max_completion_tokens") or body.get("max_tokens"), tools)
    for message in body["messages"]:
        if message["role"] == "tool":
            reading.result(message["tool_call_id"], message["content"])
            continue
        reading.message(message["role"], message.get("content"))
        reading.thinking += filter(None, [message.get("reasoning_content")])
        for call in message.get("tool_calls") or ():
            reading.call(call["id"], call["function"]["name"])
    return reading


def read_responses(body: Json) -> Reading:
    tools = [tool.get("name", tool["type"]) for tool in body.get("tools") or ()]
    reading = Reading(body, body.get("max_output_tokens"), tools, _texts(body.get("instructions")))
    if body.get("previous_response_id") or body.get("conversation"):
        reading.faults.append("The scripted model server stores no conversation. Send all of it in `input`.")
    is_replying = False  # One reply is a run of items here.
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        kind = item.get("type", "message")
        is_models = kind in ("function_call", "reasoning") or item.get("role") == "assistant"
        if is_models and not is_replying:
            reading.message("assistant", None)
        is_replying = is_models
        if kind == "function_call":
            reading.call(item["call_id"], item["name"])
        elif kind == "reasoning":
            reading.thinking += _texts(item.get("summary"))
        elif kind == "function_call_output":
            reading.result(item["call_id"], item["output"])
        elif kind == "message" and not is_models:
            reading.message(item["role"], item["content"])
    return reading


def read_messages(body: Json) -> Reading:
    tools = [tool["name"] for tool in body.get("tools") or ()]
    reading = Reading(body, body["max_tokens"], tools, _texts(body.get("system")))
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        if role == "assistant":
            reading.message(role, None)
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                reading.call(block["id"], block["name"])
            elif block["type"] == "thinking":
                reading.thinking.append(block["thinking"])
            elif block["type"] in ("image", "document"):
                reading.files += _files([block])
            elif block["type"] == "tool_result":
                reading.result(block["tool_use_id"], block.get("content"))
            elif block["type"] == "text" and not block["text"].strip():
                reading.faults.append("A text block is blank.")
            elif block["type"] == "text" and role != "assistant":
                reading.message(role, block["text"])
    if reading.calls and not tools:
        reading.faults.append("A request with tool calls must define `tools`.")
    return reading


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content or () if "text" in part]


def _files(content: Any) -> Iterator[ScriptedFile]:
    for part in content if isinstance(content, list) else ():
        if "data" in (source := part.get("source", {})):
            yield ScriptedFile(source["media_type"], base64.b64decode(source["data"]))
        url = part.get("image_url") or part.get("file", part).get("file_data") or ""
        if inline := _DATA_URL.fullmatch(url["url"] if isinstance(url, dict) else url):
            yield ScriptedFile(inline[1], base64.b64decode(inline[2]))
