"""A worker that another worker started. `host.roles` says what each kind is for, and what passes between the two."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from retinue_core.config.settings import Settings
from retinue_core.project.app_module import load_registry
from retinue_core.project.registry import Registry
from retinue_core.service.lifecycle import EXIT_FAULT, Service, run_service
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.work import Offer
from retinue_worker.host.roles import Role, line_of
from retinue_worker.host.routing import routes_of
from retinue_worker.host.worker import Worker
from retinue_worker.service import start


def _quarantine(settings: Settings, orders: BinaryIO) -> None:
    async def run_suspects(service: Service) -> None:
        role = Role("alone" if len(offers) == 1 else "shared")
        # One that has twice been there at a death may be code that nothing but a kill can stop at its timeout.
        worker = await start(service, registry, role, enforces_timeouts=role.kind == "alone" and offers[0].deaths > 1)
        for offer in offers:
            if task := await worker.take(offer):
                task.add_done_callback(lambda _: os.write(orders.fileno(), b"\n"))
        await worker.retire()
        signal.raise_signal(signal.SIGTERM)

    with open(orders.fileno(), "wb", closefd=False) as replies:
        try:
            registry = _load(settings)
        except SystemExit:
            replies.write(line_of([]))  # It can run nothing, unlike a child that only failed to start.
            raise
        replies.write(line_of(routes_of(registry)))
    if offers := msgspec.json.decode(orders.readline() or b"[]", type=list[Offer]):
        threading.Thread(target=_end_with, args=(orders, lambda: True), name="tether", daemon=True).start()
        _run(settings, run_suspects)


def _relief(settings: Settings, orders: BinaryIO, role: Role) -> None:
    async def relieve(service: Service) -> None:
        workers.append(worker := await start(service, registry, role))
        await worker.pull()
        await asyncio.to_thread(is_dismissed.wait)
        await worker.retire()
        signal.raise_signal(signal.SIGTERM)

    def is_pointless() -> bool:
        """Nothing else would end it, once the whole system has been stopped."""
        is_dismissed.set()
        time.sleep(limits.ATTEMPT_LEASE)
        return all(worker.is_unheard for worker in workers)

    workers: list[Worker] = []
    is_dismissed = threading.Event()
    threading.Thread(target=_end_with, args=(orders, is_pointless), name="tether", daemon=True).start()
    registry = _load(settings)
    _run(settings, relieve)


def _end_with(orders: BinaryIO, is_over: Callable[[], bool]) -> None:
    with contextlib.suppress(ConnectionError):
        orders.read()
    while not is_over():
        pass
    os._exit(EXIT_FAULT)


def _load(settings: Settings) -> Registry:
    try:
        return load_registry(Path(settings.project))
    except RetinueError as error:
        sys.exit(f"A child of the worker could not load app.py: {error.message}")


def _run(settings: Settings, serve: Callable[[Service], Coroutine[Any, Any, None]]) -> None:
    async def begin(service: Service) -> None:
        service.tasks.create_task(serve(service))

    run_service("worker", settings, begin)


def _main(kind: str, depth: str, directory: str) -> None:
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # The user's code must not read them.
    settings = msgspec.json.decode(orders.readline(), type=Settings)
    os.chdir(directory)
    if kind == "relief":
        _relief(settings, orders, Role("relief", int(depth)))
    else:
        _quarantine(settings, orders)


if __name__ == "__main__":
    _main(*sys.argv[1:])
