"""Tell a session's stream what one attempt does. Nothing here is stored, and nothing depends on its arrival.

The draft is the text of the reply that the model is writing. It is finished once a step records that reply.
"""

from collections.abc import Callable

import msgspec

from retinue_proto.base import OutcomeStatus
from retinue_proto.commands import Step
from retinue_proto.streams import StreamEvent, is_call
from retinue_proto.work import AttemptId, Child

DELTA_CHARACTERS = 16_384


class Narrator:
    __slots__ = ("_announce", "_draft", "_id", "_length", "ended", "replies")

    def __init__(self, id: AttemptId, announce: Callable[[StreamEvent], None]) -> None:
        self._id, self._announce = (id.session, id.task, id.attempt), announce
        self._draft: list[str] = []
        self._length = 0
        self.replies = 0  # How many are finished.
        # Calls that it waited for. They are told with its next verdict, since it may have gone ahead of their commit.
        self.ended: list[tuple[Child, OutcomeStatus]] = []

    def write(self, text: str) -> None:
        for start in range(0, len(text), DELTA_CHARACTERS):
            piece = text[start : start + DELTA_CHARACTERS]
            self._announce(StreamEvent(*self._id, "text", piece, self.replies + 1, self._length))
            self._draft.append(piece)
            self._length += len(piece)

    def complete(self, text: str) -> None:
        """Stream whatever it takes for the draft to read `text`."""
        if not text.startswith("".join(self._draft)):
            self.reset()
        self.write(text[self._length :])

    def reset(self, earlier_attempts_too: bool = False) -> None:
        if self._length or earlier_attempts_too:
            self._draft, self._length = [], 0
            self._announce(StreamEvent(*self._id, "reset", reply=self.replies + 1))

    def progress(self, tool: str, value: bytes) -> None:
        self._announce(StreamEvent(*self._id, "progress", call=self._id[1], name=tool, value=msgspec.Raw(value)))

    def note_entries(self, step: Step) -> None:
        for entry in step.entries:
            if entry.is_streamed:
                self._draft, self._length, self.replies = [], 0, self.replies + 1

    def note_calls(self, step: Step, first_child: int) -> None:
        """Once a step is committed, announce the calls that had ended before it and the calls that it starts."""
        while self.ended:
            child, status = self.ended.pop()
            self._announce(StreamEvent(*self._id, "tool_result", call=child.id, name=child.name, status=status))
        for task, spec in enumerate(step.spawns, first_child):
            if is_call(spec.kind, spec.call):
                self._announce(StreamEvent(*self._id, "tool_call", call=task, name=spec.name))
