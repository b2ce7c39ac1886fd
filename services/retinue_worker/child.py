"""A worker that another worker started. `host.roles` says what each kind is for, and what passes between the two."""

import asyncio
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import BinaryIO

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


async def _run_suspects(worker: Worker, registry: Registry, orders: BinaryIO) -> None:
    replies = socket.socket(fileno=os.dup(orders.fileno()))
    replies.sendall(line_of(routes_of(registry)))
    for offer in await asyncio.to_thread(_read_offers, orders):
        if task := await worker.take(offer):
            task.add_done_callback(lambda _: replies.sendall(b"\n"))
    await worker.retire()


def _read_offers(orders: BinaryIO) -> list[Offer]:
    offers = []
    while offer := msgspec.json.decode(orders.readline() or b"null", type=Offer | None):
        offers.append(offer)
    threading.Thread(target=_end_with, args=(orders,), name="tether", daemon=True).start()
    return offers


def _end_with(orders: BinaryIO) -> None:
    try:
        orders.read()
    finally:
        os._exit(EXIT_FAULT)


async def _relieve(worker: Worker, service: Service, orders: BinaryIO) -> None:
    await worker.pull()
    await asyncio.to_thread(orders.read)
    retiring = service.tasks.create_task(worker.retire())
    # Nothing else would end it, once the whole system has been stopped.
    while not retiring.done() and service.bus.is_connected:
        await asyncio.wait([retiring], timeout=limits.ATTEMPT_LEASE)


async def _start(service: Service, registry: Registry, role: Role, orders: BinaryIO) -> None:
    async def serve() -> None:
        await (_run_suspects(worker, registry, orders) if role.is_quarantine else _relieve(worker, service, orders))
        signal.raise_signal(signal.SIGTERM)

    worker = await start(service, registry, role)
    service.tasks.create_task(serve())


def _main(kind: str, depth: str, directory: str) -> None:
    role = msgspec.convert((kind, int(depth)), Role)
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # The user's code must not read them.
    settings = msgspec.json.decode(orders.readline(), type=Settings)
    os.chdir(directory)
    try:
        registry = load_registry(Path(settings.project))
    except RetinueError as error:
        sys.exit(f"A child of the worker could not load app.py: {error.message}")
    run_service("worker", settings, lambda service: _start(service, registry, role, orders))


if __name__ == "__main__":
    _main(*sys.argv[1:])
