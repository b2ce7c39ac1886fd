"""Have the library translate only the end of a conversation, and put what it made of the rest in front.

pydantic-ai and the SDKs walk every message many times for each request. So they are given a window: a marker, then
the latest turns. On its way out, all up to the marker is replaced by the messages that earlier requests sent. The
result must equal what the whole conversation gives, and each rule below is there for that.
"""

import secrets
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from retinue_proto.conversation import Reply, ToolResult, Turn, UserMessage
from retinue_worker.llm.conversation import Conversation, Sent, is_blank

_MARK = secrets.token_hex(16)  # It is never sent, so no reply or result can hold it.
_MARKER = UserMessage((_MARK,))
# Anthropic's cache breakpoints go on the end of this request and of the one before, so those are translated again.
_OPEN_ENDS = 2


class Window:
    """The turns to translate for one request. `context` is everything else that decides how they are translated."""

    def __init__(self, conversation: Conversation, context: object) -> None:
        tally = conversation.tally()
        # A model's first thought changes the messages before it, and so does a user's message once it has thought.
        context = context, len(tally.thoughts), tally.user_messages if tally.thoughts else 0
        if conversation.sent.context != context:
            conversation.sent = Sent(context)
        self._conversation, self._sent = conversation, conversation.sent
        start = self._start = self._sent.turns
        self.turns: Sequence[Turn] = conversation
        if start:
            # How a reply is sent can depend on whether the model has ever thought.
            thoughts = (self._exchange(place) for place in sorted(tally.thoughts.values()) if place < start)
            self.turns = [*(turn for exchange in thoughts for turn in exchange), _MARKER, *conversation[start:]]

    @property
    def skipped(self) -> Sequence[Turn]:
        return self._conversation[: self._start]

    def whole(self, messages: list[Any], keep: Callable[[Any], Any] = lambda message: message) -> list[Any]:
        """The request's messages, given those that the library made of the window. `keep` prepares one for reuse."""
        sent, turns = self._sent, self._conversation
        if self._start:
            marked = max(at for at, message in enumerate(messages) if _MARK.encode() in msgspec.json.encode(message))
            messages = sent.messages + messages[marked + 1 :]
        sent.ends = [end for end in sent.ends if end[0] < len(turns) and _is_a_message(turns[end[0]])]
        if len(sent.ends) >= _OPEN_ENDS:
            sent.turns, count = sent.ends.pop(0)
            sent.messages += map(keep, messages[len(sent.messages) : count])
        sent.ends.append((len(turns), len(messages)))
        return messages

    def _exchange(self, place: int) -> list[Turn]:
        turns = self._conversation
        results = takewhile(lambda turn: isinstance(turn, ToolResult), turns[place + 1 :])
        return [_MARKER, turns[place], *results]


def _is_a_message(turn: Turn) -> bool:
    """A blank reply is left out, and the messages on both sides of it may then be joined."""
    return isinstance(turn, Reply) and not is_blank(turn)
