"""Shows one turn of a chat: the agent's replies on stdout, and what it does meanwhile on stderr."""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from retinue import Result
from retinue_cli.follow.displays import plain_console
from retinue_cli.follow.tree import TaskNode, TaskTree
from retinue_cli.output import as_json, as_text, escape_controls, one_line, report, say
from retinue_proto.streams import StreamEvent
from retinue_proto.tasks import RETRY_TIMER, ROOT_TASK

_UNTHROTTLED_NOTES = 30  # In one turn. After these, at most one note a second is shown.
_NOTE_CHARACTERS = 200


class Replies:
    """A Display. A terminal gets text as it is written. Anything else gets whole replies, as none can be taken back."""

    def __init__(self) -> None:
        self._is_live = sys.stdout.isatty()
        self._console = plain_console(stderr=True)
        self._reply, self._pieces = 0, list[str]()
        self._is_mid_line = False
        self._has_floor = asyncio.Event()  # Clear while a person is being asked.
        self._has_floor.set()
        self._hindrances: set[str] = set()
        self._notes, self._next_note_at = 0, 0.0

    async def tell(self, events: AsyncGenerator[StreamEvent, None]) -> Result:
        async with aclosing(events):
            async for event in events:
                await self._has_floor.wait()
                if event.result:
                    self._conclude(event.result)
                    return event.result
                self.take(event)
        raise AssertionError("A stream ends with a result.")

    def take(self, event: StreamEvent) -> None:
        if event.type == "progress":
            self._note(f"· {event.name}: {event.value if isinstance(event.value, str) else as_json(event.value)}")
        elif event.task != ROOT_TASK:
            return
        elif event.type == "text":
            self._write(event)
        elif event.type == "reset":
            self._pieces = []
            if self._is_live:
                self._aside("✗ The unfinished reply above is withdrawn.")
        elif event.type == "tool_call":
            self._finish_reply()
            self._note(f"· {event.name or 'a question'}")
        elif event.status != "completed":
            self._note(f"✗ {event.name or 'a question'}: {event.status}")

    def shown(self, tree: TaskTree) -> list[TaskNode]:
        return tree.traced()

    def show(self, tree: TaskTree) -> None:
        self._has_floor.set()
        for note in (_hindrance(task) for task in tree.traced() if task.is_live):
            if note and note not in self._hindrances:
                self._hindrances.add(note)
                self._note(f"· {note}")

    def hold(self, tree: TaskTree) -> None:
        self._end_line()
        self._has_floor.clear()

    def say(self, text: str) -> None:
        self._end_line()
        say(text)

    def _write(self, event: StreamEvent) -> None:
        if event.reply != self._reply:
            self._finish_reply()
        self._reply = event.reply
        self._pieces.append(event.text)
        if self._is_live and (text := event.text.removesuffix("\r")):  # Its line feed may be in the next piece.
            print(escape_controls(text), end="", flush=True)
            self._is_mid_line = not text.endswith("\n")

    def _finish_reply(self) -> str:
        text, self._pieces = "".join(self._pieces), []
        if text and not self._is_live:
            report(text.removesuffix("\n"))
        self._end_line()
        return text

    def _conclude(self, result: Result) -> None:
        """A reply that no call follows is the answer, though a structured one may be spelled otherwise."""
        last, value = self._finish_reply(), result.result
        is_said = value.strip() in last if isinstance(value, str) else bool(last)
        if result.status == "completed" and not is_said:
            report(as_text(value))

    def _note(self, text: str) -> None:
        self._notes += 1
        if self._notes <= _UNTHROTTLED_NOTES or time.monotonic() >= self._next_note_at:
            self._next_note_at = time.monotonic() + 1
            self._aside(text if len(text) <= _NOTE_CHARACTERS else f"{text[:_NOTE_CHARACTERS]}…")

    def _aside(self, text: str) -> None:
        self._end_line()
        self._console.print(one_line(text), style="dim", soft_wrap=True)

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            print(flush=True)


def _hindrance(task: TaskNode) -> str:
    if task.kind == "timer" and task.name.startswith(RETRY_TIMER):
        return f"An attempt failed with {task.name.removeprefix(RETRY_TIMER).strip()}. It will try again."
    return task.note
