"""What a tool's function can ask for beside its arguments, and how it says that it did nothing."""

from collections.abc import Awaitable, Callable, Generator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Resource = Callable[..., Any]


class CallKey(str):
    """A tool parameter of this type gets a key that is the same on every attempt of one call.

    Pass it on as the idempotency key of whatever the tool calls. Callers and models never see the parameter.
    """

    __slots__ = ()


class NotDone(Exception):
    """Raise this from a `once` tool that is sure that nothing happened. The call fails, and may be tried again."""


@dataclass(frozen=True)
class Use:
    """A tool parameter typed `Annotated[T, Use(db)]` gets what the `@app.resource` function `db` opened."""

    resource: Resource  # The function that `@app.resource` declared.


@dataclass(frozen=True)
class ToolCall:
    """A tool parameter of this type gets the facts of the current call. Callers and models never see the parameter."""

    session: str  # The session's id.
    task: int  # The id of the call's task.
    attempt: int = 1  # Which attempt this is, from 1.
    key: str = ""  # The same on every attempt of the call, as a `CallKey` is.
    context: Mapping[str, Any] = field(default_factory=dict, repr=False)  # The request's `context`.
    labels: Mapping[str, str] = field(default_factory=dict)  # The request's `labels`.

    @staticmethod
    def current() -> "ToolCall":
        """Return the running call, for a tool whose parameters another library reads, such as the Agents SDK.

        It raises `RuntimeError` outside a tool call.
        """
        return _running().describe()

    async def use(self, resource: Resource) -> Any:
        """Return what an `@app.resource` function opened, as a parameter with `Use(resource)` would get it."""
        return await _running().use(resource)

    def progress(self, value: Any) -> Awaitable[None]:
        """Send a JSON value of up to 16 KiB to whoever follows the session's stream.

        The value is sent at once and not stored. Awaiting the result is optional.
        """
        if running := RUNNING.get(None):  # A test may call the tool as a plain function.
            running.progress(value)
        return _Done()


class _Done:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Running(NamedTuple):
    """The worker's side of the call that this code is running in."""

    describe: Callable[[], ToolCall]
    use: Callable[[Resource], Awaitable[Any]]
    progress: Callable[[Any], None]


RUNNING: ContextVar[Running] = ContextVar("tool call")


def _running() -> Running:
    if (running := RUNNING.get(None)) is None:
        raise RuntimeError("No tool call is running here. Use this inside a tool that a worker runs.")
    return running
