"""What a Python agent can do. The worker supplies the implementation."""

from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol, TypeVar, overload

from retinue_proto.base import JoinPolicy, OutcomeStatus, Problem, RetinueError
from retinue_proto.briefs import DelegationInput

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class TaskFailed(RetinueError):
    """Raised in a Python agent when a step or a call that it awaits does not complete.

    If it escapes the agent, the agent fails with the same `code`.
    """


@dataclass(frozen=True)
class Outcome:
    """How one call ended, as `Context.join` and `Context.first` report it."""

    status: OutcomeStatus  # Whether the call completed.
    result: Any = None  # What it returned, if it completed.
    error: Problem | None = None  # Why it did not complete.


@dataclass(frozen=True)
class Evidence:
    """One revision of a source that the brief cites."""

    source_id: str  # The source's name.
    revision: str  # The revision that the brief cites.
    text: str  # The source's text at that revision.


class TypedCall(Protocol[T_co]):
    """A `Call` whose result has a type. Await it, or pass it to `Context.join` or `Context.first`."""

    def __await__(self) -> Generator[Any, None, T_co]: ...


class Call(TypedCall[Any], Protocol):
    """Work that a Python agent has started. Await it for the result, or pass it to `Context.join` or `Context.first`.

    It starts whether or not it is awaited, unless it is a step. Awaiting it raises `TaskFailed` if it did not complete.
    """

    @overload
    def as_type(self, shape: type[T], /) -> TypedCall[T]: ...
    @overload
    def as_type(self, shape: Any, /) -> TypedCall[Any]: ...
    def as_type(self, shape: Any, /) -> TypedCall[Any]:
        """Return the same call, with its result read as that type, as in `await ctx.call(tool).as_type(Order)`.

        A result that does not fit raises `TaskFailed` with `invalid`.
        """


class Context(Protocol):
    """The first argument of a Python agent, through which it calls tools, delegates and waits.

    After a crash or a long wait, the agent runs again from its start, and gets the recorded result of each call that it
    had made. So it must make the same calls in the same order each time. Put whatever can differ (the clock,
    randomness, files, the network) in a `step` or in a tool. Values pass through JSON, on the first run too.
    """

    @property
    def session(self) -> str:
        """The session's id."""

    @property
    def context(self) -> Mapping[str, Any]:
        """The `context` that came with the session's request."""

    @property
    def labels(self) -> Mapping[str, str]:
        """The `labels` that came with the session's request."""

    @property
    def evidence(self) -> Sequence[Evidence]:
        """The sources that the brief cites, at exactly the cited revisions."""

    @property
    def history(self) -> Sequence[Mapping[str, Any]]:
        """The messages of the thread's earlier turns, oldest first, each with `role`, `content` and `session`.

        It is empty outside a thread, and in an agent that another agent delegated to.
        """

    def changed(self, name: str) -> bool:
        """Guard a change to the agent's calls with `if ctx.changed("name"):`, so that running jobs keep the old path.

        It returns True for a job that gets here for the first time, and False for a job that had passed this place
        before the change. A job always gets the same answer for the same name. Do not await it.
        """

    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
        """Run a function, sync or async, and record its result, so that a replay does not run it again.

        A crash before the record is stored does run it again. A step runs only once it is awaited. It is not a task, so
        `join` and `first` do not take it.
        """

    def call(self, tool: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call:
        """Call a tool, given as its function or its name.

        The call is a task of its own, under the tool's `effect`, its approval and the project's rules.
        """

    def delegate(
        self, agent: str, brief: str | Mapping[str, Any] | DelegationInput, *, background: bool = False
    ) -> Call:
        """Give another agent a brief. Awaiting the call gives that agent's result.

        With `background`, the work outlives its caller. Awaiting the call then gives the task's id once it has started,
        and `join` waits for its end.
        """

    def join(self, calls: Iterable[TypedCall[Any]], policy: JoinPolicy = "allSettled") -> Awaitable[list[Outcome]]:
        """Wait for all of `calls`, and return their outcomes in the same order. A failed call raises nothing.

        Under `failFast`, the first call that does not complete aborts the rest.
        """

    def first(self, calls: Iterable[TypedCall[Any]]) -> Awaitable[tuple[int, Outcome]]:
        """Wait for the first of `calls` to end, and return its index and its outcome.

        The other calls are aborted, and have ended when this returns.
        """

    def ask_user(self, question: str) -> Call:
        """Ask a person a question. Awaiting the call gives the answer, or None if nobody gives one.

        If the agent has `ask_user.on_timeout: fail`, running out of time raises `TaskFailed` with `QuestionTimedOut`.
        """

    def ask_colleague(self, agent: str, question: str) -> Call:
        """Ask another running agent a question. `agent` is `"parent"`, or the name of a sibling or a child."""

    def board_post(self, text: str) -> Call:
        """Add a note to the board that every agent of the session shares."""

    def board_read(self) -> Call:
        """Read the board. Awaiting the call gives its notes, oldest first, each as `{"agent": ..., "text": ...}`."""

    def sleep(self, duration: str | float | timedelta) -> Call:
        """Wait for a duration such as `"1h30m"`, or for a number of seconds. The wait survives restarts."""

    def receive(self, name: str, timeout: str | float | timedelta | None = None) -> Call:
        """Wait for a signal. Awaiting the call gives the value of the session's oldest unread signal of that name.

        If none comes within `timeout`, it raises `TaskFailed` with the code `timeout`.
        """
