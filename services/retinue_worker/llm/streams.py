"""Read a stream of Chat Completions or Responses into the body that the same reply has when it is sent whole.

So a reply is checked, counted and diagnosed by the same code however it came, and a piece of text costs little.
"""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from io import StringIO
from typing import Any, ClassVar

import httpx2
import msgspec

from retinue_worker.llm.completions import Json
from retinue_worker.llm.requests import OnText

# Seconds from the last event to the end of the body. A connection that is left before then cannot be used again.
_LINGER = 0.5
_AS_EVENTS = {"Content-Type": "text/event-stream"}  # Not every server says so.
_NO_REQUEST = httpx2.Request("POST", "")
_LAST_OF_RESPONSES = ("response.completed", "response.incomplete", "response.failed")


class Assembly(ABC):
    """Puts the events of one reply together, and passes its text on as it comes."""

    asking: ClassVar[Json]  # The fields of a request that ask for a stream.

    def __init__(self, on_text: OnText) -> None:
        self.has_events = False
        self.ended_oddly = False  # It did not just break off, so this may be how the server ends every stream.
        self._on_text = on_text
        self._has_output = False
        self._half = ""  # Of a character, whose other half the next piece has.

    async def read(self, body: AsyncIterable[bytes]) -> bytes:
        """A body with no events is given as it is. Raises httpx2.ReadError if the stream stops short."""
        before_events: list[bytes] = []

        async def watched() -> AsyncIterator[bytes]:
            async for data in body:
                if not self.has_events:
                    before_events.append(data)
                yield data
            yield b"\n\n"  # The last event may lack its end.

        response = httpx2.Response(200, headers=_AS_EVENTS, content=watched(), request=_NO_REQUEST)
        response.encoding = "utf-8-sig"
        events = aiter(httpx2.EventSource(response, max_event_size=None))
        async for event in events:
            if event.data and self._is_last(event):
                break
        with suppress(Exception):  # The reply is whole, whatever becomes of the connection.
            async with asyncio.timeout(_LINGER):
                async for _ in events:
                    pass
        return self.whole() if self.has_events else b"".join(before_events)

    def whole(self) -> bytes:
        if (body := self._body()) is None:
            raise httpx2.ReadError("it stopped early")
        # In ASCII, where the halves of a character that two pieces shared are one again.
        return json.dumps(body, default=StringIO.getvalue).encode()

    @abstractmethod
    def add(self, event: Json) -> bool:
        """Take in an event, and say whether it is the last."""

    def end(self) -> bool:
        """The server says that the stream is over."""
        return True

    @abstractmethod
    def _body(self) -> Json | None: ...

    def _is_last(self, event: httpx2.ServerSentEvent) -> bool:
        self.has_events = True
        if event.data.startswith("[DONE]"):
            return self.end()
        try:
            fields = msgspec.json.decode(event.data)
        except ValueError:
            try:  # Python's parser also takes NaN, a raw line break and half a character.
                fields = json.loads(event.data, strict=False, parse_constant=lambda _: None)
            except ValueError:
                if event.event == "message":  # A part of the reply is lost.
                    raise httpx2.ReadError("an event is not JSON") from None
                fields = event.data
        if event.event == "error" and not (isinstance(fields, dict) and fields.get("error")):
            fields = {"error": fields}
        return isinstance(fields, dict) and self.add(fields)

    def _say(self, text: str) -> None:
        if self._half or not text.isascii():
            text, self._half = self._half + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._half = text[:-1], text[-1]
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        if text:
            self._on_text(text)


class ResponsesAssembly(Assembly):
    """Its last event has the whole response."""

    asking: ClassVar[Json] = {"stream": True}

    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._items: list[Any] = []
        self._last: Json | None = None

    def add(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._has_output = True
            if (text := event.get("delta")) and isinstance(text, str):
                self._say(text)
        elif kind == "response.output_item.added":
            self._has_output = True
        elif kind == "response.output_item.done":
            self._items.append(event.get("item"))
        elif kind in _LAST_OF_RESPONSES and isinstance(response := event.get("response"), dict):
            self._last = {"status": kind.removeprefix("response."), **response}
        elif kind == "error" or event.get("error"):
            self._last = {"error": event.get("error") or event}
        return self._last is not None

    def end(self) -> bool:
        self.ended_oddly = True
        return True

    def _body(self) -> Json | None:
        if self._last is None:
            return None
        # Some servers do not repeat the items. An error is judged by whether there are any.
        begun = [{"type": "message", "content": []}] * (self._has_output and bool(self._last.get("error")))
        return self._last | {"output": self._last.get("output") or self._items or begun}
