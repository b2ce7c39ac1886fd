"""Keep a conversation within its model's window.

    ask --too long--> note the overflow --> cut what is too large alone --> summarise older turns --> ask
     `--near the window-------------------------^

Each decision follows from the view alone, and each is committed before the next request. So a job that crashes or is
queued half-way goes on where it was, and no summary that was recorded is written again.
"""

import bisect
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from retinue_proto.conversation import Cut, Overflow, Reply, Summary, ToolResult
from retinue_worker.durable.job import Job, Progress
from retinue_worker.llm.bounds import bound_of_prompt, bound_of_turns
from retinue_worker.llm.call import Backend, Q_contra, call_model
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, ModelError, Prompt, R_co
from retinue_worker.llm.summaries import summary_request
from retinue_worker.llm.view import BRIEF, BYTES_A_TOKEN, Count, View, cut_text, size_of, summary_part

SUMMARY_BYTES = 16 * 1024  # Or a quarter of what the brief leaves of the window, if that is less.
SUMMARY_REQUESTS = 8  # One compaction cuts its results so far that about this many requests can read them.

_NO_OVERFLOW = Overflow("")
_LEAST_FREE_BYTES = 1200  # Beside the brief: a short summary, with its preface.
_MOST_BYTES_A_TOKEN = 4  # That an estimate assumes.
_SURELY_A_TOKEN = 6
_BRIEF_TOO_LONG = (
    "The agent's instructions and tools and the brief with its evidence come to {size} bytes, and these alone do not "
    "fit the window of {model}. They are never summarised. Shorten them, or use a model with a larger window."
)
_SWITCHED_OFF = "The agent has `compaction: false`. Remove that to have its older turns summarised."
_WINDOW_SETTING = "the model's context window, or shorten the prompt: the window had no room for more"

Q = TypeVar("Q")
R = TypeVar("R")
# Gives a model's text for a prompt, in at most so many tokens if a number is given.
Summarise = Callable[[Prompt, int | None], Awaitable[str]]


class WindowedBackend(Backend[Q_contra, R_co], Protocol[Q_contra, R_co]):
    @property
    def context_window(self) -> int | None: ...


async def ask_about(
    job: Job,
    view: View,
    frame: Prompt,
    model: str | None,
    backend: ProjectModel,
    progress: Callable[[], Awaitable[Progress]],
    may_compact: bool,
) -> Answer[Reply]:
    """Send the view to a model of retinue.yaml. `frame` is the prompt but for its turns."""

    def request() -> tuple[Prompt, int]:
        prompt, count = replace(frame, turns=view.for_model()), view.count
        if not count.tokens:
            return prompt, bound_of_prompt(prompt, backend.model)
        return prompt, count.tokens + bound_of_turns(view.turns[count.turns :])

    compactor = Compactor(job, view, frame, progress, summariser(job, model), backend.model.context_window)
    answer = await compactor.ask(backend, request, may_compact)
    if not answer.is_fallback:
        view.count = count_of(view, answer.usage.input_tokens, answer.usage.output_tokens, bool(answer.reply.pieces))
    return answer


def count_of(view: View, input_tokens: int, output_tokens: int, has_thinking: bool) -> Count:
    """Call it before the reply is added. Thinking that goes back is read in full, however little of it we can see."""
    return Count(input_tokens and input_tokens + output_tokens * has_thinking, len(view.turns))


def summariser(job: Job, model: str | None) -> Summarise:
    async def summarise(prompt: Prompt, most_tokens: int | None) -> str:
        backend = ProjectModel(job, model)
        return (await ask_for_summary(job, backend, prompt, most_tokens)).text

    return summarise


async def ask_for_summary(job: Job, backend: Backend[Q, R], request: Q, most_tokens: int | None) -> R:
    with contextlib.suppress(ModelError):
        await backend.price()
    backend.max_tokens = min(backend.max_tokens, most_tokens or backend.max_tokens)
    return (await call_model(job, backend, request, backend.input_bound(request))).reply


class _Fit(NamedTuple):
    room: int  # The most bytes that a prompt should have.
    tokens: int  # The view's, by estimate.
    answer_tokens: int  # What a prompt that fills `room` leaves of the window.


class Compactor:
    """Of one request. `progress` gives what the job has yet to record, with the view's new compactions.

    `stated_window` is one that the user wrote, and that therefore holds even for a server which would not object.
    """

    def __init__(
        self,
        job: Job,
        view: View,
        frame: Prompt,
        progress: Callable[[], Awaitable[Progress]],
        summarise: Summarise,
        stated_window: int | None = None,
    ) -> None:
        self._job, self._view, self._frame = job, view, frame
        self._progress, self._summarise, self._stated_window = progress, summarise, stated_window

    async def ask(
        self, backend: WindowedBackend[Q, R], request: Callable[[], tuple[Q, int]], may_compact: bool
    ) -> Answer[R]:
        """`request` makes one of the view as it then is, and gives the bound of its input."""
        with contextlib.suppress(ModelError):  # `call_model` meets it again, and may have a fallback.
            await backend.price()  # This also finds its window, and its default `max_tokens`.
        view, wanted, setting = self._view, backend.max_tokens, backend.setting
        self._model, self._listed_window, self._wanted_tokens = backend.name, backend.context_window, wanted
        must_empty = False
        while True:
            if may_compact and (self._window or self._overflow.room):
                await self._make_room(must_empty)
            asked, bound = request()
            if may_compact and (left := self._tokens_left(bound)):
                backend.max_tokens, backend.setting = (left, _WINDOW_SETTING) if left < wanted else (wanted, setting)
            try:
                return await call_model(self._job, backend, asked, bound, await self._progress())
            except ModelError as error:
                if error.cause != "too_long":
                    raise
                must_empty = not (may_compact and self._learn(error))
                if must_empty and (not may_compact or view.summary.covers >= len(view.turns)):
                    why = self._brief_too_long() if may_compact or len(view.turns) == 1 else _SWITCHED_OFF
                    raise ModelError(error.code, f"{why} {error.message}", cause="too_long") from None

    # How much fits

    @property
    def _overflow(self) -> Overflow:
        return self._view.overflows.get(self._model, _NO_OVERFLOW)

    @property
    def _window(self) -> int | None:
        return min(filter(None, (self._listed_window, self._overflow.window)), default=None)

    def _frame_size(self) -> int:
        return len(msgspec.json.encode(self._frame))

    def _fixed_size(self) -> int:
        """Of all that stays whatever happens."""
        return self._frame_size() + size_of(self._view.cut(BRIEF, 0))

    def _counted_size(self) -> int:
        """Of the last prompt that the provider took, if the view still starts with that."""
        view = self._view
        return self._frame_size() + view.size(len(view.turns) - view.count.turns) if view.count.tokens else 0

    def _fit(self) -> _Fit:
        size, window, count = self._frame_size() + self._view.size(), self._window, self._view.count
        counted = self._counted_size()
        density = min(max(counted / (count.tokens or 1), BYTES_A_TOKEN), _MOST_BYTES_A_TOKEN)
        tokens = count.tokens + (size - counted) / density
        rooms = [self._overflow.room] if self._overflow.room else []
        answer = 0.0
        if window:
            # The answer gets a tenth to a quarter of what the brief leaves. That also covers a wrong estimate.
            left = window - self._fixed_size() * tokens / size if tokens > window / 4 else window
            answer = max(min(self._wanted_tokens, left / 4), left / 10, window / 32)
            rooms.append(int((window - answer) * size / tokens))
        return _Fit(min(rooms, default=size), int(tokens), int(answer))

    def _tokens_left(self, bound: int) -> int | None:
        """For the answer. Some servers refuse a request whose prompt and `max_tokens` together pass the window."""
        if not (window := self._window) or bound + self._wanted_tokens <= window:
            return window and window - bound
        fit = self._fit()
        likely = min(bound, 2 * fit.tokens) if self._overflow is _NO_OVERFLOW else bound
        return max(window - likely, fit.answer_tokens)

    def _learn(self, error: ModelError) -> bool:
        """Note what a refusal shows. False if that gives no way to a smaller request."""
        known = replace(self._overflow, model=self._model)
        if error.window and error.window != known.window:
            self._view.add(replace(known, window=error.window))
            return True
        size, fixed = self._frame_size() + self._view.size(), self._fixed_size()
        if size - fixed <= _LEAST_FREE_BYTES:
            return False
        # Half-way down to what is known to fit, and far enough that refusals cannot go on for long.
        room = min((size + max(fixed, self._counted_size())) // 2, size - (size - fixed) // 8)
        self._view.add(replace(known, room=room))
        return True

    def _brief_too_long(self) -> str:
        return _BRIEF_TOO_LONG.format(size=self._fixed_size(), model=self._model)

    # Making it fit

    async def _make_room(self, must_empty: bool) -> None:
        view = self._view
        while (room := self._fit().room) < self._frame_size() + view.size() or must_empty:
            has_files = bool(getattr(view.turns[BRIEF], "files", ()))
            if self._stated_window and not has_files and self._fixed_size() > self._stated_window * _SURELY_A_TOKEN:
                why = f"{self._brief_too_long()} Its `context_window` is {self._stated_window} tokens."
                raise ModelError("model_request", why, cause="too_long")
            try:
                return await self._compact(room, must_empty)
            except _SummaryTooLong:
                continue
        return None

    async def _compact(self, room: int, must_empty: bool) -> None:
        view, end = self._view, len(self._view.turns)
        least = size_of(view.cut(BRIEF, 0))
        free = max(room - self._fixed_size(), _LEAST_FREE_BYTES)
        most = least + free
        self._cut([BRIEF], least + max(free // 2, free - view.size() + size_of(view.cut(BRIEF))))
        spare = most - size_of(view.cut(BRIEF))
        summary_bytes = min(spare // 4, SUMMARY_BYTES)
        reserved = summary_bytes + len(summary_part(""))

        latest = next((at for at in range(end - 1, BRIEF, -1) if isinstance(view.turns[at], Reply)), end)
        reply = size_of(view.turns[latest]) if latest < end else 0
        for place in range(max(latest + 1, view.summary.covers), end):
            others = view.size() - (most - spare) - reply - size_of(view.cut(place))
            self._cut([place], spare - min(reply, spare // 2) - min(others, reserved))
        if view.size() > most and not must_empty:
            kept = self._first_kept(latest, spare - reserved - reply, spare // 4)
            await self._summarise_until(kept, room, summary_bytes)
        if view.size() > most and not must_empty:
            places = range(view.summary.covers, end)
            excess = view.size() - most
            self._cut(places, sum(size_of(view.cut(place)) for place in places) - excess, only_if_enough=True)
        if view.size() > most or must_empty:
            await self._summarise_until(end, room, summary_bytes)
        if (excess := view.size() - most) > 0 and (text := view.summary.text):
            shorter = cut_text(text, max(min(summary_bytes, len(text.encode()) - excess) - len(cut_text(text, 0)), 0))
            view.add(replace(view.summary, text=shorter, turns=end))

    def _first_kept(self, latest: int, unread_bytes: int, tail_bytes: int) -> int:
        """Results that the model has yet to read stay as far as they fit, and earlier turns only while they are few."""
        view, size = self._view, 0
        kept = len(view.turns)
        for place in range(kept - 1, view.summary.covers - 1, -1):
            size += 0 if place == latest else size_of(view.cut(place))
            if size > (unread_bytes if place >= latest else tail_bytes):
                break
            if place > latest or not isinstance(view.turns[place], ToolResult):
                kept = place
        return kept

    def _cut(self, places: Sequence[int], most: int, only_if_enough: bool = False) -> None:
        """Cut the longest results at these places to one length, at which those turns come to `most` bytes."""
        view = self._view

        def size(length: int | None) -> int:
            return sum(size_of(view.cut(place, length)) for place in places)

        if size(None) <= most or (only_if_enough and size(0) > most):
            return
        length = max(bisect.bisect(range(most + 1), most, key=size) - 1, 0)
        if cuts := {place: length for place in places if view.cut(place, length) != view.cut(place)}:
            view.add(Cut(cuts, len(view.turns)))

    async def _summarise_until(self, until: int, room: int, summary_bytes: int) -> None:
        view, room = self._view, max(room, 2 * _LEAST_FREE_BYTES)
        self._cut(range(view.summary.covers, until), SUMMARY_REQUESTS * room // 2)
        while (start := view.summary.covers) < until:
            turns = [view.cut(place) for place in range(start, until)]
            prompt, taken = summary_request(view.cut(BRIEF, 0), view.summary.text, turns, room, summary_bytes)
            await self._job.commit(await self._progress())
            try:
                text = await self._summarise(prompt, self._window and self._summary_tokens(prompt, self._window))
            except ModelError as error:
                size = len(msgspec.json.encode(prompt))
                if error.cause != "too_long" or min(size, room) <= 2 * _LEAST_FREE_BYTES:
                    raise
                view.add(Overflow(self._model, error.window or self._overflow.window, min(size, room) * 2 // 3))
                raise _SummaryTooLong from None
            view.add(Summary(cut_text(text.strip(), summary_bytes), start + taken, len(view.turns)))
        await self._job.commit(await self._progress())

    def _summary_tokens(self, prompt: Prompt, window: int) -> int:
        return max(window - bound_of_prompt(prompt), self._fit().answer_tokens)


class _SummaryTooLong(Exception):
    """The provider refused a request for a summary, so there is less room than was thought."""
