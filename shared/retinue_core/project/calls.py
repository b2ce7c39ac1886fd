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
    """Raise it from a `once` tool that is sure that it has had no effect. The call may then be tried again."""


@dataclass(frozen=True)
class Use:
    """A tool parameter typed `Annotated[T, Use(db)]` gets what the `@app.resource` function `db` opened."""

    resource: Resource


@dataclass(frozen=True)
class ToolCall:
    """A tool parameter of this type says whom the call works for. Callers and models never see the parameter."""

    session: str
    task: int
    attempt: int = 1
    key: str = ""  # As a CallKey.
    context: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Of the session's request, like `labels`.
    labels: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def current() -> "ToolCall":
        """For a tool whose parameters another library reads, such as the Agents SDK."""
        return _running().describe()

    async def use(self, resource: Resource) -> Any:
        """What a parameter with `Use(resource)` would get."""
        return await _running().use(resource)

    def progress(self, value: Any) -> Awaitable[None]:
        """Tell whoever follows the session's stream. It is sent at once and not stored, so awaiting it is optional."""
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
