"""What the library would send a model, as turns that can be compacted, and the messages that are left of it."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import messages as library

from retinue_proto.conversation import Overflow, Reply, ToolResult, UserMessage
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.engines.pydantic_ai.messages import Item, Messages, grouped, place_of, standing_parts
from retinue_worker.libraries.compacted_input import CompactedInput
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.view import View


class ModelInput(CompactedInput):
    def __init__(self, replay: NamedReplay, overflows: Sequence[Overflow], restarts: int = 0) -> None:
        super().__init__(replay, restarts)
        self._overflows = overflows
        self._items: list[Item] = []

    def following(self, items: list[Item], earlier_turns: int) -> "ModelInput":
        """Call it with every request's items, in a replay too. It gives a new input if they do not extend the last."""
        brief = max((at for at, item in enumerate(items, 1) if 0 <= place_of(item.source) < earlier_turns), default=0)
        if not (brief < len(items) and isinstance(items[brief].turn, UserMessage)):
            # A history processor has taken the brief out, so nothing has to stay.
            items = [*items[:brief], Item(UserMessage(()), library.UserPromptPart("")), *items[brief:]]
        turns, known = [item.turn for item in items], len(self._items)
        if turns[:known] != self.view.turns:
            return ModelInput(self._replay, self._overflows, self._restarts + 1).following(items, earlier_turns)
        if not known:
            self.view = View(Conversation(), brief, self._overflows)
        self.view.turns.extend(turns[known:])
        self._items = items
        return self

    def shown(self, messages: Messages) -> Messages:
        """What the compactions leave of `messages`, which must be those of the latest call of `following`."""
        if not self.view.compactions:
            return messages
        shown = grouped([*standing_parts(messages), *map(self._source, self.view.places())])
        if isinstance(latest := messages[-1], library.ModelRequest) and isinstance(shown[-1], library.ModelRequest):
            shown[-1] = replace(latest, parts=shown[-1].parts)
        return shown

    def _source(self, place: int) -> library.ModelResponse | library.ModelRequestPart:
        turn, (whole, source) = self.view.shown(place), self._items[place]
        if isinstance(turn, Reply) or turn == whole:
            return source
        if isinstance(turn, ToolResult):
            assert isinstance(source, library.ToolReturnPart)
            return replace(source, content=[turn.content, *source.files] if turn.files else turn.content)
        content = source.content if isinstance(source, library.UserPromptPart) and turn.files else ()
        text, files = "\n\n".join(turn.parts), [each for each in content if library.is_multi_modal_content(each)]
        return library.UserPromptPart([text, *files] if files else text)
