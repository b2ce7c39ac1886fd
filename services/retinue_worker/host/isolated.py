"""The child process of a call with `isolate`. `tools.isolation` has the worker's side, and what the two say."""

import asyncio
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import msgspec

from retinue_core.bus.blobs import BlobStore
from retinue_core.config.settings import Settings
from retinue_core.errors.messages import problem_of
from retinue_core.project.app_module import load_registry
from retinue_core.project.registry import Registry
from retinue_core.service.logs import configure_logs
from retinue_proto.base import Blob, Outcome, RetinueError, Value
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Command, Release, Verdict
from retinue_proto.file_values import unstored_in
from retinue_proto.logs import LogRecord
from retinue_proto.streams import StreamEvent
from retinue_worker.durable.attempt import Attempt, Interrupted
from retinue_worker.durable.files import offer_files
from retinue_worker.durable.job import Handover, Job
from retinue_worker.durable.runtime import Runtime
from retinue_worker.durable.task_log import capturing
from retinue_worker.host.routing import preparation_of, routes_of
from retinue_worker.tools.call import try_once
from retinue_worker.tools.isolation import Channel, Report
from retinue_worker.tools.resources import Resources


def command(project: Path) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, str(project.resolve())]


class _WorkerLink(BlobStore):
    """Only the worker that holds the attempt may talk to the scheduler."""

    def __init__(self, channel: Channel, handover: Handover) -> None:
        self._channel, self._catalog = channel, handover.catalog
        self.namespace = handover.namespace
        self.blobs: BlobStore = self
        self._asking = asyncio.Lock()

    def report(self, report: Report) -> None:
        self._channel.send(msgspec.msgpack.encode(report))

    async def next_stage(self) -> None:
        self.report(Report())
        await self._channel.receive()

    async def get(self, blob: Blob) -> bytes:
        return await self._answer_to(Report(wants=blob))

    async def get_file(self, file_id: str) -> bytes:
        return await self._answer_to(Report(wants_file=file_id))

    async def value(self, content: bytes) -> Value:
        for file in unstored_in(content):
            await self._answer_to(Report(file=file.content))
        return content

    async def _answer_to(self, report: Report) -> bytes:
        async with self._asking:
            self.report(report)
            return await self._channel.receive()

    async def catalog(self, digest: str) -> Catalog:
        return self._catalog

    def tell(self, command: Command, is_urgent: bool = True) -> asyncio.Future[None]:
        assert isinstance(command, Release)
        self.report(Report(blocked=command.reason))
        return asyncio.get_running_loop().create_future()

    def announce(self, event: StreamEvent) -> None:
        self.report(Report(progress=bytes(event.value)))

    def log(self, record: LogRecord) -> None:
        self.report(Report(logged=record))

    def has_lapsed_since(self, moment: float) -> bool:
        return False

    def _refuse(self, *_: object) -> NoReturn:
        raise RetinueError("not_durable", "A tool with `isolate` cannot run an agent. Remove one of the two.")

    ask = hurry = history = source = _refuse

    async def put(self, content: bytes) -> Blob:
        self._refuse()


async def _run(descriptor: int, registry: Registry | RetinueError) -> None:
    channel = Channel(*await asyncio.open_connection(sock=socket.socket(fileno=descriptor)))
    handover = msgspec.msgpack.decode(await channel.receive(), type=Handover)
    link = _WorkerLink(channel, handover)
    if isinstance(registry, RetinueError):
        link.report(Report(outcome=Outcome("failed", error=problem_of(registry))))
    else:
        await _call(link, handover, registry)
    await channel.receive()  # The worker ends this process.


async def _call(link: _WorkerLink, handover: Handover, registry: Registry) -> None:
    resources = Resources(registry.resources)
    attempt = Attempt(Runtime("isolated", link, registry, ThreadPoolExecutor(), (resources,)), handover.attempt)
    attempt.begin(Verdict(grant=handover.grant))
    job = await Job.open(attempt)
    offer_files(job)
    try:
        if job.spec.route not in routes_of(registry):
            job.block(
                f"The app.py on disk no longer has this version of {job.spec.name}, which `isolate` imports for each "
                "call. Start a worker from the earlier code, or abort the session."
            )
        registry.tools[job.spec.name].parameters()  # Reading the signature is slow, and no part of the call's time.
        await link.next_stage()
        with capturing(attempt):
            ended = await try_once(job, job.catalog.tools[job.spec.name], preparation_of(job), link.next_stage)
    except Interrupted:
        return
    await resources.close()
    sys.stdout.flush()
    link.report(Report(outcome=ended if isinstance(ended, Outcome) else ended.outcome))


def _main(project: str, descriptor: str) -> None:
    configure_logs("worker", Settings.load().log_level)
    os.set_inheritable(int(descriptor), False)  # A program that the tool starts must not keep it open.
    try:
        registry: Registry | RetinueError = load_registry(Path(project))
    except RetinueError as error:
        registry = error
    asyncio.run(_run(int(descriptor), registry))


if __name__ == "__main__":
    _main(*sys.argv[1:])
