"""How much of a view fits its model, by what is known: a window, the provider's last count, and its refusals.

These are estimates, unlike the bounds that a budget reserves. One that is too low costs a refused request.
"""

from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from retinue_proto.conversation import Overflow
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.requests import ModelError, Prompt
from retinue_worker.llm.view import BYTES_A_TOKEN, Count, View, size_of

LEAST_FREE_BYTES = 1200  # Beside the brief: a short summary, with its preface.

_MOST_BYTES_A_TOKEN = 4
_NO_OVERFLOW = Overflow("")


class Fit(NamedTuple):
    room: int  # The most bytes that a prompt should have.
    tokens: int  # Of the prompt as it is.
    answer_tokens: int  # What a prompt that fills `room` leaves of the window.


class Gauge:
    """`frame` is the prompt but for its turns."""

    def __init__(self, view: View, frame: Prompt, model: str, window: int | None, max_tokens: int) -> None:
        self.model = model
        self._view, self._frame, self._listed_window, self._max_tokens = view, frame, window, max_tokens

    @property
    def knows_a_limit(self) -> bool:
        return bool(self._listed_window) or self._overflow is not _NO_OVERFLOW

    def size(self) -> int:
        return self._frame_size + self._view.size()

    def fixed_size(self) -> int:
        """The size of all that no compaction can remove."""
        return self._frame_size + size_of(self._view.cut(self._view.brief, 0))

    def fit(self) -> Fit:
        size, window, count, counted = self.size(), self._window, self._view.count, self._counted_size()
        if count.is_estimate:
            count, counted = Count(), 0
        density = min(max(counted / (count.tokens or 1), BYTES_A_TOKEN), _MOST_BYTES_A_TOKEN)
        tokens = count.tokens + (size - counted) / density
        rooms = [self._overflow.room] if self._overflow.room else []
        answer = 0.0
        if window:
            # The answer gets a tenth to a quarter of what the brief leaves. That also covers a wrong estimate.
            left = window - self.fixed_size() * tokens / size if tokens > window / 2 else window
            answer = max(min(self._max_tokens, left / 4), left / 10, window / 32)
            rooms.append(int((window - answer) * size / tokens))
        return Fit(min(rooms, default=size), int(tokens), max(int(answer), 1))

    def output_tokens(self, input_bound: int) -> int:
        """Some servers refuse a request whose prompt and `max_tokens` together pass the window."""
        if not (window := self._window) or input_bound + self._max_tokens <= window:
            return self._max_tokens
        fit = self.fit()
        likely = min(input_bound, 2 * fit.tokens) if self._overflow is _NO_OVERFLOW else input_bound
        return min(max(window - likely, fit.answer_tokens), self._max_tokens)

    def summary_tokens(self, prompt: Prompt) -> int | None:
        return self._window and max(self._window - bound_of_prompt(prompt), self.fit().answer_tokens)

    def learn(self, error: ModelError, input_bound: int) -> bool:
        """Note what a refusal of the view shows. False if that gives no way to a smaller request."""
        size, fixed, asked = self.size(), self.fixed_size(), self.output_tokens(input_bound)
        can_shrink = size - fixed > LEAST_FREE_BYTES
        if error.window and error.window < (self._overflow.window or error.window + 1):
            self._view.add(replace(self._overflow, model=self.model, window=error.window))
            if self.output_tokens(input_bound) < asked or (can_shrink and self.fit().room < size):
                return True
        if can_shrink:
            # Half-way down to what is known to fit, and far enough that refusals cannot go on for long.
            room = min((size + max(fixed, self._counted_size())) // 2, size - (size - fixed) // 8)
            self._view.add(replace(self._overflow, model=self.model, room=room))
        return can_shrink

    def learn_from_summary(self, error: ModelError, prompt: Prompt, room: int) -> bool:
        """As `learn`, for a refused request for a summary that was made to fit `room`."""
        size = min(len(msgspec.json.encode(prompt)), room)
        if size > 2 * LEAST_FREE_BYTES:
            self._view.add(Overflow(self.model, self._overflow.window or error.window, size * 2 // 3))
        return size > 2 * LEAST_FREE_BYTES

    @property
    def _overflow(self) -> Overflow:
        return self._view.overflows.get(self.model, _NO_OVERFLOW)

    @property
    def _window(self) -> int | None:
        return min(filter(None, (self._listed_window, self._overflow.window)), default=None)

    @cached_property
    def _frame_size(self) -> int:
        return len(msgspec.json.encode(self._frame))

    def _counted_size(self) -> int:
        """The size of the last prompt that the provider counted, or 0 if the view no longer starts with it."""
        view = self._view
        return self._frame_size + view.size(len(view.turns) - view.count.turns) if view.count.tokens else 0
