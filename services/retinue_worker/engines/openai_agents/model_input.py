"""What the SDK would send a model, as turns that can be compacted, and the items that are left of it."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from retinue_proto.conversation import Overflow, Reply, ToolResult, Turn, UserMessage
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.engines.openai_agents import items
from retinue_worker.libraries.compacted_input import CompactedInput
from retinue_worker.llm.view import View


class ModelInput(CompactedInput):
    def __init__(
        self, replay: NamedReplay, replies: items.Replies, overflows: Sequence[Overflow], restarts: int = 0
    ) -> None:
        super().__init__(replay, restarts)
        self._replies, self._overflows = replies, overflows
        self._input: list[items.Item] = []
        self._groups: list[list[items.Item]] = []  # The items of each turn.
        self._names: dict[str, str] = {}  # Of tools, by call id.

    def following(self, input: list[items.Item], brief: int) -> "ModelInput":
        """Call it with every request's input, in a replay too. `brief` is the place of the brief's item.

        It gives a new ModelInput if the input does not extend the last one.
        """
        known = len(self._input)
        if input[:known] != self._input:
            return ModelInput(self._replay, self._replies, self._overflows, self._restarts + 1).following(input, brief)
        if not self._groups:
            self._extend(input[:brief])
            self.view, known = View(self.view.turns, len(self._groups), self._overflows), brief
            if not (input and input[brief].get("role") == "user"):
                self._add(UserMessage(()), [])  # A filter has taken the brief's place, so nothing has to stay.
        self._extend(input[known:])
        self._input = input
        return self

    def _extend(self, more: list[items.Item]) -> None:
        for is_models, run in groupby(more, _is_models):
            for group in [list(run)] if is_models else ([item] for item in run):
                self._add(self._reply(group) if is_models else self._message(group[0]), group)

    def shown(self) -> list[items.Item]:
        if not self.view.compactions:
            return self._input
        return [item for place in self.view.places() for item in self._items(place)]

    def since(self, turns: int) -> list[items.Item]:
        return [item for group in self._groups[turns:] for item in group]

    def replies(self) -> items.Replies:
        if not self.view.compactions:
            return self._replies
        return {t.tool_calls[0].id: t for t in self.view.for_model() if isinstance(t, Reply) and t.tool_calls}

    def _add(self, turn: Turn, group: list[items.Item]) -> None:
        self.view.turns.append(turn)
        self._groups.append(group)

    def _reply(self, group: list[items.Item]) -> Reply:
        calls = items.calls_in(group)
        self._names |= {call.id: call.name for call in calls}
        text = "".join(items.text_of(item["content"]) for item in group if item.get("role") == "assistant")
        original = self._replies.get(calls[0].id, Reply()) if calls else Reply()
        return replace(original, text=text, tool_calls=calls)

    def _message(self, item: items.Item) -> Turn:
        if items.is_result(item):
            return ToolResult(item["call_id"], self._names.get(item["call_id"], ""), items.text_of(item["output"]))
        return UserMessage((items.text_of(item["content"]),))

    def _items(self, place: int) -> list[items.Item]:
        turn, group = self.view.shown(place), self._groups[place]
        if isinstance(turn, Reply) or turn == self.view.turns[place]:
            return group
        if isinstance(turn, ToolResult):
            is_summarised = place < self.view.summary.covers
            return [group[0] | {"output": turn.content if is_summarised else _with(turn.content, group[0]["output"])}]
        is_gone = place < self.view.summary.covers and place != self.view.brief  # The summary stands in its place.
        [item] = group if group and not is_gone else [items.user_message("")]
        return [item | {"content": _with("\n\n".join(turn.parts), item["content"])}]


def _is_models(item: items.Item) -> bool:
    return not items.is_result(item) and item.get("role", "assistant") == "assistant"


def _with(text: str, content: str | list[items.Item]) -> str | list[items.Item]:
    """The content with this text in place of its own."""
    files = [] if isinstance(content, str) else [part for part in content if "text" not in part]
    return [items.text_part(text), *files] if files else text
