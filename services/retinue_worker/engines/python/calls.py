"""What `ctx` hands back to be awaited."""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, replace
from typing import Any, Self

from retinue_worker.durable.replay import Replay

AS_JSON = object()  # The shape of a result that nobody asked to have as a type.


@dataclass(frozen=True, eq=False)
class Call:
    replay: Replay
    number: int
    result: Callable[[Self], Awaitable[Any]]
    shape: Any = AS_JSON

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result(self).__await__()

    def as_type(self, shape: Any, /) -> Self:
        return replace(self, shape=shape)


class Step(Coroutine[Any, Any, Any]):
    """A coroutine, so that it can be given to `asyncio.create_task`."""

    __slots__ = ("_coroutine", "_shapes")

    def __init__(self, run: Callable[[list[Any]], Coroutine[Any, Any, Any]]) -> None:
        """`run` reads its result as the last shape in the list that it is given."""
        self._shapes = [AS_JSON]
        self._coroutine = run(self._shapes)

    def as_type(self, shape: Any, /) -> Self:
        self._shapes.append(shape)
        return self

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()
