"""Keep a conversation within its model's window.

    ask --too long--> note the overflow --> cut what is too large alone --> summarise older turns --> ask
     `--near the window-------------------------^

Each decision follows from the view alone, and each is committed before the next request. So a job that crashes or is
queued half-way goes on where it was, and no summary that was recorded is written again.
"""

import bisect
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from msgspec.structs import replace

from retinue_proto.conversation import Cut, Reply, Summary, ToolResult
from retinue_worker.durable.job import Job, Progress
from retinue_worker.llm.call import Backend, Q_contra, Voice, call_model
from retinue_worker.llm.gauge import LEAST_FREE_BYTES, Gauge
from retinue_worker.llm.project_model import ProjectModel
from retinue_worker.llm.requests import Answer, ModelError, Prompt, R_co
from retinue_worker.llm.summaries import summary_request
from retinue_worker.llm.view import View, cut_text, size_of, summary_part

SUMMARY_BYTES = 16 * 1024  # Or a quarter of what the brief leaves of the window, if that is less.
SUMMARY_REQUESTS = 8  # One compaction cuts its results so far that about this many requests can read them.

_SURELY_A_TOKEN = 6  # Bytes. No ordinary text has so many to a token.
_BRIEF_TOO_LONG = (
    "The agent's instructions and tools and the brief with its evidence come to {size} bytes, and these alone do not "
    "fit the window of {model}. They are never summarised. Shorten them, or use a model with a larger window."
)
_NO_SUMMARY = "The model {model} used up its tokens before it had summarised the older turns. Raise its `max_tokens`."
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
    voice: Voice = "aside",
) -> Answer[Reply]:
    """Send the view to a model of retinue.yaml. `frame` is the prompt but for its turns."""

    def request() -> tuple[Prompt, int]:
        return replace(frame, turns=view.for_model()), view.input_bound(frame, backend.model)

    compactor = Compactor(job, view, frame, progress, summariser(job, model), backend.model.context_window)
    answer = await compactor.ask(backend, request, may_compact, voice)
    if not answer.is_fallback:
        thought = answer.usage.output_tokens if answer.reply.pieces else 0
        view.note_count(answer.usage.input_tokens, thought, answer.is_estimate)
    return answer


def summariser(job: Job, model: str | None) -> Summarise:
    async def summarise(prompt: Prompt, most_tokens: int | None) -> str:
        backend = ProjectModel(job, model)
        return (await ask_for_summary(job, backend, prompt, most_tokens)).text

    return summarise


async def ask_for_summary(job: Job, backend: Backend[Q, R], request: Q, most_tokens: int | None) -> R:
    with contextlib.suppress(ModelError):
        await backend.price()
    backend.max_tokens = min(backend.max_tokens, most_tokens or backend.max_tokens)
    return (await call_model(job, backend, request, backend.input_bound(request), takes_part=True)).reply


class Compactor:
    """Makes one model call fit. `progress` gives what the job has yet to record, with the view's new compactions.

    `stated_window` is a window that the user wrote, which therefore holds even if the server would not object.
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
        self, backend: WindowedBackend[Q, R], request: Callable[[], tuple[Q, int]], may_compact: bool, voice: Voice
    ) -> Answer[R]:
        """`request` makes the backend's request from the view as it then is, and gives the bound of its input."""
        with contextlib.suppress(ModelError):  # `call_model` meets it again, and may have a fallback.
            await backend.price()  # This also finds its window, and its default `max_tokens`.
        view, wanted, setting = self._view, backend.max_tokens, backend.setting
        gauge = self._gauge = Gauge(view, self._frame, backend.name, backend.context_window, wanted)
        must_empty = False
        while True:
            if may_compact and (gauge.knows_a_limit or must_empty):
                await self._make_room(must_empty)
            asked, bound = request()
            if may_compact:
                backend.max_tokens = gauge.output_tokens(bound)
                backend.setting = setting if backend.max_tokens == wanted else _WINDOW_SETTING
            try:
                return await call_model(self._job, backend, asked, bound, await self._progress(), voice=voice)
            except ModelError as error:
                if error.cause != "too_long":
                    raise
                # What seems small may hold what we cannot measure, so all but the brief goes before the job fails.
                must_empty = not (may_compact and gauge.learn(error, bound))
                if must_empty and (not may_compact or view.summary.covers >= len(view.turns)):
                    why = self._brief_too_long() if may_compact or len(view.turns) == 1 else _SWITCHED_OFF
                    raise ModelError(error.code, f"{why} {error.message}", cause="too_long") from None

    def _brief_too_long(self) -> str:
        return _BRIEF_TOO_LONG.format(size=self._gauge.fixed_size(), model=self._gauge.model)

    async def _make_room(self, must_empty: bool) -> None:
        gauge, window, brief = self._gauge, self._stated_window, self._view.turns[self._view.brief]
        while (room := gauge.fit().room) < gauge.size() or must_empty:
            has_files = bool(getattr(brief, "files", ()))  # They are measured by their worst case.
            if window and not has_files and gauge.fixed_size() > window * _SURELY_A_TOKEN:
                why = f"{self._brief_too_long()} Its `context_window` is {window} tokens."
                raise ModelError("model_request", why, cause="too_long")
            with contextlib.suppress(_SummaryTooLong):
                return await self._compact(room, must_empty)
        return None

    async def _compact(self, room: int, must_empty: bool) -> None:
        """Each measure loses more than the one before, so each is taken only if the view is still too large."""
        view, end = self._view, len(self._view.turns)
        least = size_of(view.cut(view.brief, 0))
        free = max(room - self._gauge.fixed_size(), LEAST_FREE_BYTES)
        most = least + free
        # Results that the brief quotes give way first, down to half of what is free.
        self._cut([view.brief], least + max(free // 2, free - view.size() + size_of(view.cut(view.brief))))
        spare = most - size_of(view.cut(view.brief))
        summary_bytes = min(spare // 4, SUMMARY_BYTES)
        reserved = summary_bytes + len(summary_part(""))

        # A new result that cannot stand beside its call and a summary is too large alone.
        latest = next((at for at in range(end - 1, view.brief, -1) if isinstance(view.turns[at], Reply)), end)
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
            size += 0 if place in (latest, view.brief) else size_of(view.cut(place))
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
        view, room = self._view, max(room, 2 * LEAST_FREE_BYTES)
        if until <= view.summary.covers:
            return
        self._cut(range(view.summary.covers, until), SUMMARY_REQUESTS * room * 3 // 4)
        await self._job.commit(await self._progress())
        while (start := view.summary.covers) < until:
            turns = map(view.cut, range(start, until))
            prompt, taken = summary_request(
                view.cut(view.brief, 0), view.summary.text, turns, room, summary_bytes, self._job.turn is not None
            )
            try:
                text = (await self._summarise(prompt, self._gauge.summary_tokens(prompt))).strip()
            except ModelError as error:
                if error.cause == "too_long" and self._gauge.learn_from_summary(error, prompt, room):
                    raise _SummaryTooLong from None
                raise
            if not text:
                raise ModelError("output_cut_off", _NO_SUMMARY.format(model=self._gauge.model))
            view.add(Summary(cut_text(text, summary_bytes), start + taken, len(view.turns)))
            await self._job.commit(await self._progress())


class _SummaryTooLong(Exception):
    """The provider refused a request for a summary, so there is less room than was thought."""
