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
    """An awaited call did not complete. If it escapes an agent, the agent fails with the same `code`."""


@dataclass(frozen=True)
class Outcome:
    status: OutcomeStatus
    result: Any = None
    error: Problem | None = None


@dataclass(frozen=True)
class Evidence:
    source_id: str
    revision: str
    text: str


class TypedCall(Protocol[T_co]):
    def __await__(self) -> Generator[Any, None, T_co]: ...


class Call(TypedCall[Any], Protocol):
    """A child task. It starts whether or not it is awaited; await it, or pass it to `Context.join` or `first`."""

    @overload
    def as_type(self, shape: type[T], /) -> TypedCall[T]: ...
    @overload
    def as_type(self, shape: Any, /) -> TypedCall[Any]: ...
    def as_type(self, shape: Any, /) -> TypedCall[Any]:
        """The same call, whose result is read as that type. One that does not fit raises TaskFailed with `invalid`."""


class Context(Protocol):
    """An agent is run again from its start after a crash or a long wait, with recorded results fed back in.

    So it must make the same calls in the same order each time. Put whatever can differ (the clock, randomness,
    files, the network) in `step` or in a tool. Values pass through JSON, the first time too.
    """

    @property
    def session(self) -> str: ...

    @property
    def context(self) -> Mapping[str, Any]:
        """The `context` of the session's request."""

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def evidence(self) -> Sequence[Evidence]:
        """The sources that the brief cites, at exactly the cited revisions."""

    @property
    def history(self) -> Sequence[Mapping[str, Any]]:
        """The messages of the thread's earlier turns, oldest first, each with `role`, `content` and `session`.

        It is empty outside a thread, and in an agent to which another has delegated.
        """

    def changed(self, name: str) -> bool:
        """Guard a change to the agent's calls, so that running jobs stay on the path that they recorded.

        It is true for a job that gets here for the first time, and false for one whose record goes beyond this place.
        A job always gets the same answer for the same name. Do not await it.
        """

    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
        """Run a function here and record its result. A crash before the record is stored runs it again.

        It runs only once it is awaited, and is no task, so `join` and `first` do not take it.
        """

    def call(self, tool: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call:
        """Call a tool as a task of its own, under its `effect`, its approval and the project's rules."""

    def delegate(
        self, agent: str, brief: str | Mapping[str, Any] | DelegationInput, *, background: bool = False
    ) -> Call:
        """Give another agent a task.

        Background work outlives its caller. Awaiting it waits only for it to start, and gives its task id.
        """

    def join(self, calls: Iterable[TypedCall[Any]], policy: JoinPolicy = "allSettled") -> Awaitable[list[Outcome]]:
        """Wait for all of `calls`. Under `failFast`, the first that does not complete aborts the rest."""

    def first(self, calls: Iterable[TypedCall[Any]]) -> Awaitable[tuple[int, Outcome]]:
        """The place in `calls` of the first to end, and its outcome. The rest are aborted, and have ended by then."""

    def ask_user(self, question: str) -> Call:
        """Ask a person. It gives None if nobody answers."""

    def ask_colleague(self, agent: str, question: str) -> Call:
        """Ask `"parent"`, or a sibling or a child by its agent's name, while it runs."""

    def board_post(self, text: str) -> Call:
        """Add a note to the board that every agent of the session shares."""

    def board_read(self) -> Call:
        """The board's notes so far, oldest first, each as `{"agent": ..., "text": ...}`."""

    def sleep(self, duration: str | float | timedelta) -> Call:
        """Wait durably, for `"90s"`, `"1h30m"` or a number of seconds."""

    def receive(self, name: str, timeout: str | float | timedelta | None = None) -> Call:
        """Wait durably for the session's oldest unread signal of that name. Raises TaskFailed with `timeout`."""
