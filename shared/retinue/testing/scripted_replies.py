"""Write a reply in each provider's wire format."""

import json
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from retinue.testing.scripted_requests import Json, ScriptedRequest

Pause = float | threading.Event

_BYTES_A_TOKEN = 4
SIGNATURE = "scripted-signature"
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class ScriptedReply:
    """One reply of the scripted model server. It is cut off at the request's `max_tokens`.

    To control a stream, give `pieces` in place of `text`. Each string is sent as one piece, a number pauses for that
    many seconds, and a `threading.Event` pauses until it is set. Calls and a `fault` come after the last piece.
    """

    text: str = ""  # What the model says.
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    """Tool calls, as `(name, arguments)`. Arguments given as text are sent as they are."""
    input_tokens: int | None = None  # The usage to report. The default is a quarter of the request's bytes.
    output_tokens: int | None = None  # The usage to report. The default is a quarter of the reply's bytes.
    thinking: str = ""  # Reasoning that comes with the reply.
    hidden_tokens: int = 0  # Tokens of reasoning that are spent first and never shown.
    finish_reason: str | None = None  # Replaces the reason that the reply gives for its end.
    fault: Literal["hang", "break"] | None = None  # `hang` never sends the reply, and `break` sends half of it.
    loose: bool = False  # Departs from the shape of Chat Completions, as careless servers do.
    pieces: Sequence[str | Pause] = ()  # The pieces of a streamed text, and the pauses between them.

    def __post_init__(self) -> None:
        if self.fault not in (None, "hang", "break"):
            raise ValueError(f'A fault is "hang" or "break", not {self.fault!r}.')
        if isinstance(self.pieces, str) or not all(isinstance(piece, str | int | Pause) for piece in self.pieces):
            raise TypeError(f"`pieces` is a list of strings, seconds and threading.Events, not {self.pieces!r}.")
        if self.pieces:
            text = "".join(piece for piece in self.pieces if isinstance(piece, str))
            if self.text not in ("", text):
                raise ValueError("`pieces` make up the text. Leave `text` out.")
            object.__setattr__(self, "text", text)


@dataclass(frozen=True)
class ScriptedFailure:
    """An HTTP error that the scripted model server gives in place of a reply."""

    status: int  # The HTTP status.
    message: str = "The script failed this request."  # The error's message.
    retry_after: float | str | None = None  # The Retry-After header, as seconds or as its text.
    details: Mapping[str, Any] = field(default_factory=dict)  # More fields for the error's JSON.
    under_200: bool = False  # Sends HTTP 200, with `status` only in the body, as the error's code.


class ScriptedCall(NamedTuple):
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Output:
    """A scripted reply once it has been counted, and cut to the request's `max_tokens`."""

    model: str
    text: str
    calls: list[ScriptedCall]
    input_tokens: int
    output_tokens: int  # With the hidden ones.
    is_cut_off: bool
    thinking: str
    hidden_tokens: int
    finish_reason: str | None
    loose: bool

    @classmethod
    def of(cls, reply: ScriptedReply, request: ScriptedRequest, request_bytes: int) -> Self:
        text = reply.text
        calls = [
            ScriptedCall(_new_id("call"), name, arguments if isinstance(arguments, str) else _json(dict(arguments)))
            for name, arguments in reply.calls
        ]
        thinking = reply.thinking
        size = len((thinking + text).encode()) + sum(len(call.name + call.arguments) for call in calls)
        shown = _tokens(size) if reply.output_tokens is None else reply.output_tokens
        written = shown + reply.hidden_tokens
        allowed = min(written, request.max_tokens or written)
        hidden = min(reply.hidden_tokens, allowed)
        if allowed < written:
            room = size * (allowed - hidden) // max(shown, 1)
            thinking, room = thinking.encode()[:room].decode(errors="ignore"), max(room - len(thinking.encode()), 0)
            text, room = text.encode()[:room].decode(errors="ignore"), room - len(text.encode())
            whole, calls = calls, []
            for call in whole:
                if (room := room - len(call.name)) > 0:
                    calls.append(call._replace(arguments=call.arguments[:room]))
                room -= len(call.arguments)
        read = _tokens(request_bytes) if reply.input_tokens is None else reply.input_tokens
        is_cut_off = allowed < written
        reason = None if is_cut_off else reply.finish_reason
        return cls(request.model, text, calls, read, allowed, is_cut_off, thinking, hidden, reason, reply.loose)


def too_long(size: int, most: int) -> ScriptedFailure:
    message = f"This model's maximum context length is {_tokens(most)} tokens. The messages have {_tokens(size)}."
    return ScriptedFailure(400, message, details={"code": "context_length_exceeded"})


def error_body(failure: ScriptedFailure) -> Json:
    """One shape that both providers' SDKs read."""
    kind = _ERROR_TYPES.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
    code = failure.status if failure.under_200 else None
    error = {"type": kind, "message": failure.message, "param": None, "code": code, **failure.details}
    return {"type": "error", "error": error}


def chat_body(output: Output) -> Json:
    body = exact_chat_body(output)
    if not output.loose:
        return body
    [choice] = body["choices"]
    calls = [{"function": {"name": call.name, "arguments": _parsed(call.arguments) or None}} for call in output.calls]
    message = choice["message"] | {
        "role": None,
        "content": [{"type": "text", "text": output.text}],
        "tool_calls": calls,
    }
    reason = {"stop": "eos", "tool_calls": "stop"}.get(choice["finish_reason"], choice["finish_reason"])
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": body["usage"]}


def exact_chat_body(output: Output) -> Json:
    message: Json = {"role": "assistant", "content": output.text or (None if output.calls else "")}
    if output.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in output.calls
        ]
    if output.thinking:
        message["reasoning_content"] = output.thinking
    reason = output.finish_reason or ("length" if output.is_cut_off else "tool_calls" if output.calls else "stop")
    return {
        "id": _new_id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": output.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": output.input_tokens,
            "completion_tokens": output.output_tokens - output.hidden_tokens,  # As Gemini and Grok report it.
            "total_tokens": output.input_tokens + output.output_tokens,
        },
    }


def responses_body(output: Output) -> Json:
    reason = output.finish_reason or ("max_output_tokens" if output.is_cut_off else None)
    status = "incomplete" if reason else "completed"
    items: list[Json] = []
    if output.thinking:
        summary = [{"type": "summary_text", "text": output.thinking}]
        items.append({"type": "reasoning", "id": _new_id("rs"), "summary": summary, "encrypted_content": SIGNATURE})
    if output.text or not output.calls:
        content = [{"type": "output_text", "text": output.text, "annotations": []}]
        items.append({"type": "message", "id": _new_id("msg"), "role": "assistant", "content": content})
    for call_id, name, arguments in output.calls:
        items.append(
            {"type": "function_call", "id": _new_id("fc"), "call_id": call_id, "name": name, "arguments": arguments}
        )
    return {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": output.model,
        "status": status,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": [item | {"status": status} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": output.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": output.output_tokens,
            "output_tokens_details": {"reasoning_tokens": output.hidden_tokens},
            "total_tokens": output.input_tokens + output.output_tokens,
        },
    }


def messages_body(output: Output) -> Json:
    thinking = {"type": "thinking", "thinking": output.thinking, "signature": SIGNATURE}
    content: list[Json] = [thinking] if output.thinking else []
    content += [{"type": "text", "text": output.text}] if output.text else []
    reason = output.finish_reason or ("max_tokens" if output.is_cut_off else "tool_use" if output.calls else "end_turn")
    content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": _parsed(c.arguments)} for c in output.calls]
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": output.model,
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {"input_tokens": output.input_tokens, "output_tokens": output.output_tokens},
    }


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:  # Anthropic's whole replies have no way to carry broken arguments.
        return {}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tokens(size: int) -> int:
    return max(1, -(-size // _BYTES_A_TOKEN))


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"
