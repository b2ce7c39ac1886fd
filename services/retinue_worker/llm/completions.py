"""A reply of Chat Completions as servers really write it, brought into the shape that OpenAI gives it."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

Json = dict[str, Any]

OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_UNKNOWN = re.compile("unsupported|not supported|unrecognized|unknown|not permitted|not allowed|instead", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ENDINGS = {
    "stop": "stop eos eos_token eot end end_turn stop_sequence complete completed finished normal",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens model_length",
    "content_filter": "content_filter content_filtered refusal safety sensitive recitation guardrail_intervened",
}
_FINISH_REASONS = {word: reason for reason, words in _ENDINGS.items() for word in words.split()}
_ATTACHED = re.compile("reason|think|thought|signature|encrypted|extra_content|provider_specific")
# Nothing here reads them, and a wrong shape would fail the whole reply.
_UNREAD = ("system_fingerprint", "service_tier", "metadata", "moderation", "logprobs", "annotations", "audio")


class ErrorInReply(Exception):
    """The status was 200. `body` has the error."""

    def __init__(self, body: object, has_output: bool) -> None:
        super().__init__()
        self.body, self.has_output = body, has_output


def parse(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except ValueError:  # Python's parser also takes a byte order mark, NaN, a raw line break and half a character.
        lenient = json.loads(content.decode("utf-8-sig", "replace"), strict=False, parse_constant=lambda _: None)
        return json.loads(storable(json.dumps(lenient, ensure_ascii=False)))


def storable(text: str) -> str:
    """JSON can spell half a character, which UTF-8 cannot hold."""
    return _SURROGATE.sub("\ufffd", text)


def refuses_limit_name(said: str) -> bool:
    """Whether a server's words ask for the limit on output under its other name."""
    return any(name in said for name in OTHER_LIMIT_NAME) and bool(_UNKNOWN.search(said))


def is_finished(reason: str) -> bool:
    """Whether a tidy reply with this reason ended as a model's reply does."""
    return reason in _ENDINGS


def tidy(body: Any) -> Json:
    """Raises ErrorInReply, or ValueError if there is no reply in it. An unknown `finish_reason` is kept."""
    if not isinstance(body, dict):
        raise ValueError("The reply is not a JSON object.")
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if body.get("error") or choice.get("error") or (not choice and any(map(body.get, ("message", "detail", "errors")))):
        raise ErrorInReply(choice if choice.get("error") else body, bool(choice))
    if not isinstance(message := choice.get("message") or choice.get("delta"), dict):
        raise ValueError("The reply has no message.")
    calls = message.get("tool_calls") or message.get("function_call") or []
    message = _read(message) | {
        "role": "assistant",
        "function_call": None,
        "tool_calls": [_call(call) for call in (calls if isinstance(calls, list) else [calls])] or None,
    }
    if isinstance(parts := message.get("content"), list | dict):
        parts = parts if isinstance(parts, list) else [parts]
        message["content"] = "".join(map(text_of_part, parts))
        if thoughts := list(filter(is_thought, parts)):
            message["thinking_content"] = thoughts
    reason = str(choice.get("finish_reason") or "stop")
    ending = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS.get(reason.lower(), reason)}
    return _read(body) | {
        "id": str(body.get("id") or ""),
        "object": "chat.completion",
        "created": 0,
        "model": str(body.get("model") or ""),
        "choices": [_read(choice) | ending],
        "usage": _usage(body.get("usage")),
    }


def attachments(message: Json, but: str = "") -> Json:
    """The reasoning and signatures on a tidy message, for `attach`. `but` is a field that goes back otherwise."""
    calls = [(_attached(call), _attached(call["function"])) for call in message["tool_calls"] or ()]
    found = {"message": _attached(message, but), "calls": calls if any(map(any, calls)) else None}
    return {key: value for key, value in found.items() if value}


def attach(message: Json, attached: Json) -> None:
    """Put them back on the message that stands for the reply in a later request."""
    message.update(attached.get("message", ()))
    if thoughts := message.pop("thinking_content", None):
        message["content"] = [*thoughts, *([{"type": "text", "text": text}] if (text := message["content"]) else [])]
    for call, (outer, inner) in zip(message.get("tool_calls", ()), attached.get("calls", ()), strict=False):
        call.update(outer)
        call["function"].update(inner)


def text_of_part(part: Any) -> str:
    if isinstance(part, dict):
        part = part.get("text") if part.get("type") in (None, "text", "output_text") else ""
    return part if isinstance(part, str) else ""


def is_thought(part: Any) -> bool:
    return isinstance(part, dict) and bool(_ATTACHED.search(str(part.get("type"))))


def _attached(fields: Json, but: str = "") -> Json:
    return {key: value for key, value in fields.items() if value is not None and key != but and _ATTACHED.search(key)}


def _read(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _UNREAD}


def _call(call: Any) -> Json:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        raise ValueError("A tool call has no name.")
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "null" if arguments is None else msgspec.json.encode(arguments).decode()
    function = _attached(function) | {"name": name, "arguments": "{}" if arguments.strip() == "null" else arguments}
    # `Providers.ask` fills in an id that is missing.
    return _attached(call) | {"id": str(call.get("id") or ""), "type": "function", "function": function}


def _usage(usage: Any) -> Json | None:
    """Output is at least the total less the input, since some servers leave reasoning out of it."""
    if not isinstance(usage, dict):
        return None
    read = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    written = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    reasoned = _count(usage.get("completion_tokens_details"), "reasoning_tokens") or _count(usage, "reasoning_tokens")
    written += reasoned if reasoned > written else 0
    total = _count(usage, "total_tokens")
    if written and not read:
        read = max(total - written, 0)
    written = max(written, total - read)
    details = usage.get("prompt_tokens_details")
    cached = (
        _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens") or _count(usage, "cached_tokens")
    )
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": _count(details, "cache_write_tokens")},
    }


def _count(fields: Any, name: str) -> int:
    if isinstance(fields, dict) and (value := fields.get(name)):
        with suppress(TypeError, ValueError, OverflowError):
            return min(max(int(float(value)), 0), 2**40)
    return 0
