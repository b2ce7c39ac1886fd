"""The client, for scripts with no event loop."""

import asyncio
import contextlib
import inspect
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from retinue.client import Client
from retinue.watch import Frame
from retinue_core.bus.credentials import Credentials
from retinue_proto.streams import StreamEvent

if TYPE_CHECKING:  # `make schemas` writes this stub of the methods that the end of this module adds.
    from retinue.blocking_methods import BlockingMethods
else:
    BlockingMethods = object

T = TypeVar("T")


class BlockingClient(BlockingMethods):
    """A `Client` for code with no event loop. Use it as `with retinue.BlockingClient() as client`.

    It has the arguments and all the methods of `Client`, which you call without `await`. Only the two methods below
    differ.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        token: str | None = None,
        namespace: str | None = None,
        credentials: Credentials | None = None,
        patience: float = 15.0,
    ) -> None:
        self._client = Client(
            url, data=data, token=token, namespace=namespace, credentials=credentials, patience=patience
        )
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        # On a thread of its own, so that the connection answers the broker's pings between calls.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="retinue-client", daemon=True)
        self._thread.start()
        try:
            self._wait(self._client.__aenter__())
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait(self._client.__aexit__())
        finally:
            self._stop()

    def watch(self, session: str) -> Iterator[Frame]:
        """Yield the graph as it is now, in a frame with no `ops`, then each new frame until the session closes."""
        watch = self._wait(self._client.watch(session).__aenter__())
        try:
            yield Frame(watch.seq, watch.value, [])
            yield from self._each(watch)
        finally:
            if self._loop:
                self._wait(watch.__aexit__())

    def stream(self, session: str) -> Iterator[StreamEvent]:
        """Yield the events of `Client.stream`, as a plain iterator."""
        events = self._client.stream(session)

        async def close() -> None:
            with contextlib.suppress(RuntimeError):  # After Ctrl-C it is still running, and its cancellation ends it.
                await events.aclose()

        try:
            yield from self._each(events)
        finally:
            if self._loop:
                self._wait(close())

    def _each(self, items: AsyncIterator[T]) -> Iterator[T]:
        async def next_item() -> T | None:
            return await anext(items, None)

        while item := self._wait(next_item()):
            yield item

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop is None:
            work.close()
            raise RuntimeError("The client is not connected. Use `with retinue.BlockingClient() as client`.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def _stop(self) -> None:
        loop, self._loop = self._loop, None
        assert loop
        loop.call_soon_threadsafe(loop.stop)
        self._thread.join()
        loop.close()


def _blocking(method: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
    def call(self: BlockingClient, /, *args: Any, **kwargs: Any) -> T:
        return self._wait(method(self._client, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


for _name, _method in inspect.getmembers(Client, inspect.iscoroutinefunction):
    if not _name.startswith("_"):
        setattr(BlockingClient, _name, _blocking(_method))
