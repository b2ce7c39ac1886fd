"""Put the chunks of a stream of Chat Completions together, as servers really write them."""

import json
import re
from io import StringIO
from typing import Any, ClassVar

from retinue_worker.llm.completions import Json, is_thought, text_of_part
from retinue_worker.llm.requests import OnText
from retinue_worker.llm.streams import Assembly

# Fields that come in fragments. Any other, such as an id or a signature, comes whole and may come again.
_PROSE = re.compile("content|refusal|arguments|text|summary|thinking|thoughts?|reasoning(_content|_text)?")


class ChatAssembly(Assembly):
    asking: ClassVar[Json] = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._first: Json = {}
        self._ending: Json = {}  # The choice that had the reason.
        self._message: Json = {}
        self._text = StringIO()
        self._thoughts: list[Any] = []  # Parts of the content.
        self._calls: list[Json] = []
        self._call_at: dict[str, Json] = {}
        self._usage: Json = {}
        self._error: Any = None
        self._is_done = False

    def add(self, event: Json) -> bool:
        choices = event.get("choices")
        choice = choices[0] if choices and isinstance(choices, list) and isinstance(choices[0], dict) else {}
        self._error = event.get("error") or choice.get("error")
        if not choice and not self._error and any(map(event.get, ("message", "detail", "errors"))):
            self._error = event
        if self._error:
            return True
        # Moonshot and Groq have places of their own for it. Where it comes again, it is the total so far.
        for holder in (event.get("x_groq"), choice, event):
            if holder and isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                self._usage |= {name: count for name, count in usage.items() if count}
        if isinstance(delta := choice.get("delta") or (None if self._has_output else choice.get("message")), dict):
            self._first, self._has_output = self._first or event, True
            self._add_delta(delta)
        # A chunk that only carries the usage may say `stop` after the real reason.
        if (reason := choice.get("finish_reason")) and not (reason == "stop" and self._ending):
            self._ending = choice
        return False

    def end(self) -> bool:
        self._is_done = True
        return True

    def _add_delta(self, delta: Json) -> None:
        for name, value in delta.items():
            if value is None:
                continue
            if name == "content":
                for part in value if isinstance(value, list) else (value,):
                    if text := text_of_part(part):
                        self._text.write(text)
                        self._say(text)
                    elif is_thought(part):
                        _extend(self._thoughts, [part])
            elif name in ("tool_calls", "function_call"):
                for fragment in value if isinstance(value, list) else (value,):
                    if fragment and isinstance(fragment, dict):
                        self._add_call(fragment)
            else:
                _merge(self._message, name, value)

    def _add_call(self, fragment: Json) -> None:
        """Servers leave out the index or the id, give every call the same one, or repeat the name in each fragment."""
        if not isinstance(function := fragment.get("function"), dict):
            function = {name: fragment[name] for name in ("name", "arguments") if name in fragment}
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        call = self._call_at.get(place := f"index {index}" if index is not None else f"id {call_id}")
        if call is None and (index is None or not name) and self._calls:
            call = self._calls[-1]
        if call is None or (name and _is_another(call, call_id, name, function.get("arguments"))):
            self._calls.append(call := {"function": {}})
        if index is not None or call_id:
            self._call_at[place] = call
        for field, value in (fragment | {"function": function}).items():
            if field != "id" or not call.get("id"):
                _merge(call, field, value)

    def _body(self) -> Json | None:
        text: Any = self._text
        content = [*self._thoughts, text] if self._thoughts else text if text.tell() or not self._calls else None
        choice = self._ending | {
            "delta": None,
            "message": self._message | {"content": content, "tool_calls": self._calls},
        }
        if self._error:
            return {"error": self._error, "choices": [choice] * self._has_output}
        if self._ending and (self._usage or self._is_done):
            return self._first | {"choices": [choice], "usage": self._usage or None}
        self.ended_oddly = bool(self._ending or self._is_done)
        return None


def _is_another(call: Json, call_id: Any, name: Any, arguments: Any) -> bool:
    """Whether a fragment that has a name begins the next call."""
    if not (own_name := call["function"].get("name")):
        return False
    if name != own_name or (call_id and call.get("id") and call_id != call["id"]):
        return True
    if isinstance(arguments, str) and not arguments.lstrip().startswith("{") and (arguments or call_id):
        return False
    if not isinstance(so_far := call["function"].get("arguments"), StringIO):
        return so_far is not None
    try:
        return not (call_id and not arguments) and isinstance(json.loads(so_far.getvalue()), dict)
    except ValueError:
        return False


def _merge(into: Json, name: str, value: Any) -> None:
    earlier = into.get(name)
    if isinstance(value, str) and (isinstance(earlier, StringIO) or _PROSE.fullmatch(name)):
        if not isinstance(earlier, StringIO):
            if earlier and not value:
                return
            earlier = into[name] = StringIO()
        earlier.write(value)
    elif isinstance(value, dict):
        earlier = into[name] = earlier if isinstance(earlier, dict) else {}
        for field, inner in value.items():
            _merge(earlier, field, inner)
    elif isinstance(value, list):
        earlier = into[name] = earlier if isinstance(earlier, list) else []
        _extend(earlier, value)
    elif value or earlier is None:
        into[name] = value


def _extend(blocks: list[Any], fragments: list[Any]) -> None:
    """A block of reasoning comes in fragments of one type and index. A signature ends it, and sealed data is whole."""
    for fragment in fragments:
        if not isinstance(fragment, dict):
            blocks += [] if fragment in blocks else [fragment]
            continue
        last = blocks[-1] if blocks else None
        if (
            not isinstance(last, dict)
            or last.get("signature")
            or "data" in fragment
            or not any(map(_PROSE.fullmatch, last))
            or any(last.get(key) != fragment.get(key) for key in ("type", "index"))
        ):
            blocks.append(last := {})
        for name, value in fragment.items():
            signed = last.get(name) if fragment.get("signature") else None
            if not (isinstance(signed, StringIO) and signed.getvalue() == value):  # It may repeat all that it signs.
                _merge(last, name, value)
