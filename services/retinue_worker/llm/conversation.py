"""A list of turns that no request has to walk, so that a late turn costs what an early one does."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from retinue_proto.conversation import Reply, ToolUse, Turn, UserMessage


@dataclass(slots=True)
class Tally:
    turns: int = 0
    replies: int = 0
    user_messages: int = 0
    call_ids: set[str] = field(default_factory=set)
    # The place of the latest reply with thinking, by its origin and by whether it is blank otherwise.
    thoughts: dict[tuple[str, bool], int] = field(default_factory=dict)


@dataclass(slots=True)
class Sent:
    """What earlier requests made of the turns. `providers.window` keeps it."""

    context: object = None  # All else that the messages depend on.
    messages: list[Any] = field(default_factory=list)  # In the provider's format, for the first `turns` turns.
    turns: int = 0
    ends: list[tuple[int, int]] = field(default_factory=list)  # The turns and messages of each later request.


class Conversation(list[Turn]):
    """Turns may only be added, and only at the end."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        super().__init__(turns)
        self.sent = Sent()
        self._tally = Tally()

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "Conversation":
        return turns if isinstance(turns, cls) else cls(turns)

    def tally(self) -> Tally:
        tally = self._tally
        for place, turn in enumerate(self[tally.turns :], tally.turns):
            if isinstance(turn, UserMessage):
                tally.user_messages += 1
            elif isinstance(turn, Reply):
                tally.replies += 1
                tally.call_ids.update(call.id for call in turn.tool_calls)
                if any(piece.kind == "thinking" for piece in turn.pieces):
                    tally.thoughts[turn.origin, is_blank(turn)] = place
        tally.turns = len(self)
        return tally


def is_blank(reply: Reply) -> bool:
    return not (reply.tool_calls or reply.text.strip())


def with_unique_ids(reply: Reply, earlier: Set[str]) -> Reply:
    """Some servers leave ids out, or number each reply's calls from zero."""
    calls: dict[str, ToolUse] = {}
    number = len(earlier)
    for call in reply.tool_calls:
        while not call.id or call.id in earlier or call.id in calls:
            number += 1
            # Nine letters and digits, the one form that Mistral's chat template accepts.
            call = replace(call, id=f"call{number:05}")
        calls[call.id] = call
    return replace(reply, tool_calls=tuple(calls.values()))
