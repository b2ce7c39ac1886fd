"""Write a reply as each provider's server-sent events, with the pauses and the fault that its script asks for."""

import json
from collections.abc import Callable, Iterator

from retinue.testing.scripted_replies import (
    SIGNATURE,
    Output,
    Pause,
    ScriptedReply,
    exact_chat_body,
    messages_body,
    responses_body,
)
from retinue.testing.scripted_requests import Json

Events = Callable[[Output, list[str], Json], Iterator[Json | str]]

_EMPTY_ITEMS: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}, "reasoning": {}}


def streamed(events_of: Events, reply: ScriptedReply, output: Output, request: Json) -> list[str | Pause]:
    """What to send, and where to pause."""
    plan = _plan(reply, output.text)
    events = list(events_of(output, [step for step in plan if isinstance(step, str)], request))
    if not reply.pieces:
        return [*map(_written, events[: len(events) // 2] if reply.fault == "break" else events)]
    rest, parts = iter(events), list[str | Pause]()
    for step in plan:
        if not isinstance(step, str):
            parts.append(step)
            continue
        for event in rest:
            parts.append(_written(event))
            if _has_text(event):
                break
    return parts if reply.fault else [*parts, *map(_written, rest)]


def _plan(reply: ScriptedReply, text: str) -> list[str | Pause]:
    """`text` is what `max_tokens` left of the reply's."""
    plan: list[str | Pause] = []
    for step in reply.pieces or _halves(text):
        if isinstance(step, str):
            step, text = text[: len(step)], text[len(step) :]
        if step:
            plan.append(step)
    return plan


def _has_text(event: Json | str) -> bool:
    match event:
        case {"choices": [{"delta": {"content": _}}]} | {"type": "response.output_text.delta"} | {"delta": {"text": _}}:
            return True
    return False


def _written(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def chat_events(output: Output, pieces: list[str], request: Json) -> Iterator[Json | str]:
    body: Json = exact_chat_body(output) | {"object": "chat.completion.chunk"}
    [choice], usage = body.pop("choices"), body.pop("usage")
    deltas: list[Json] = [{"role": "assistant"}, *({"reasoning_content": half} for half in _halves(output.thinking))]
    deltas += ({"content": piece} for piece in pieces)
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for half in _halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield body | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield body | {"choices": [], "usage": usage}
    yield "[DONE]"


def responses_events(output: Output, pieces: list[str], _request: Json) -> Iterator[Json]:
    body = responses_body(output)
    begun: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": body | begun})]
    for index, item in enumerate(body["output"]):
        at: Json = {"output_index": index, "item_id": item["id"]}
        empty = _EMPTY_ITEMS[item["type"]]
        events.append(("output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}))
        if item["type"] == "message":
            [part], at = item["content"], at | {"content_index": 0}
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": piece, "logprobs": []}) for piece in pieces]
            events.append(("output_text.done", at | {"text": part["text"], "logprobs": []}))
            events.append(("content_part.done", at | {"part": part}))
        elif item["type"] == "function_call":
            events += [("function_call_arguments.delta", at | {"delta": half}) for half in _halves(item["arguments"])]
            events.append(("function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((body["status"], {"response": body}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def messages_events(output: Output, pieces: list[str], _request: Json) -> Iterator[Json]:
    body = messages_body(output)
    begun: Json = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": body | begun}
    arguments = (call.arguments for call in output.calls)
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(output.thinking)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        else:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(next(arguments))]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": output.output_tokens}}
    yield {"type": "message_stop"}


def _halves(text: str) -> list[str]:
    """More than one delta, so that a client has to join them."""
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]
