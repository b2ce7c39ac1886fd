"""On one replica at a time, keep a sender running for each target that is deployed."""

import asyncio
import logging

from retinue_approvals import metrics
from retinue_approvals.inbox import InboxStore
from retinue_approvals.notices.sender import Sender
from retinue_approvals.notices.targets import InboxSubject, Poster, Target, Unusable, make_target
from retinue_core.bus.waits import wait_at_most
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.leases import ReplicaLease
from retinue_core.service.lifecycle import Service
from retinue_proto.catalog import Catalog, Slack, Webhook

DEPLOY_POLL = 2.0
GATHER_SECONDS = 0.05  # News that comes within this shares a round, which costs several writes.

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, service: Service, inbox: InboxStore, reader: CommitReader) -> None:
        self._service = service
        self._stores = stores = service.stores
        self._inbox = inbox
        self._reader = reader
        self._catalogs = Catalogs(stores)
        self._poster = Poster()
        self._subject = InboxSubject(stores.bus)
        self._targets: dict[Webhook | Slack, Target | None] = {}  # None: the environment lacks its variable.
        self._senders: dict[Target, tuple[Sender, asyncio.Task[None]]] = {}
        self._news = asyncio.Event()
        self._heard_up_to = 0
        self._digest = ""  # Of the catalog in force.
        self._is_deployed = self._is_stopping = False

    async def hear(self) -> None:
        """Call it after each batch of commits. Most of those concern no request."""
        if self._heard_up_to != self._inbox.trail_end:
            self._heard_up_to = self._inbox.trail_end
            self._news.set()

    async def run(self) -> None:
        # A replica that is still catching up would keep the lease from one that could use it.
        await self._reader.catch_up()
        await ReplicaLease(self._stores, "notices", self._service.instance).hold_for(self._notify)

    async def wind_down(self) -> None:
        self._is_stopping = True
        for sender, _ in self._senders.values():
            sender.stop()
        if self._senders:
            await asyncio.wait([task for _, task in self._senders.values()])

    async def _notify(self) -> None:
        metrics.NOTIFYING.set(1)
        try:
            async with asyncio.TaskGroup() as tasks:
                while not self._is_stopping:
                    has_news = self._news.is_set()
                    self._news.clear()
                    await self._follow_deploys(tasks)
                    for sender, _ in self._senders.values() if has_news else ():
                        sender.wake()
                    if await wait_at_most(DEPLOY_POLL, self._news):
                        await asyncio.sleep(GATHER_SECONDS)
        finally:
            self._senders = {}
            metrics.NOTIFYING.set(0)

    async def _follow_deploys(self, tasks: asyncio.TaskGroup) -> None:
        """Targets are those deployed now, not those that a session started with."""
        self._is_deployed = self._is_deployed or await self._catalogs.is_deployed()
        digest, catalog = await self._catalogs.current() if self._is_deployed else ("", Catalog())
        is_new, self._digest = digest != self._digest, digest
        wanted = [self._subject, *filter(None, map(self._target, catalog.notify))]
        for target, (sender, task) in list(self._senders.items()):
            if task.done():
                del self._senders[target]
            elif target not in wanted:
                sender.stop()
            elif is_new:
                sender.revive()
        # A target whose secret was renamed keeps its progress, so it waits until the old sender has saved that.
        busy = {target.name for target in self._senders}
        for target in wanted:
            if target.name not in busy and not self._is_stopping:
                sender = Sender(target, self._stores, self._inbox, self._reader, self._service.settings.console_url)
                self._senders[target] = sender, tasks.create_task(sender.run())

    def _target(self, definition: Webhook | Slack) -> Target | None:
        if definition not in self._targets:
            try:
                self._targets[definition] = make_target(definition, self._poster)
            except Unusable as error:
                self._targets[definition] = None
                log.error(
                    "%s, so that entry of `notify` gets no notices. Set it for the approvals service, and restart.",
                    error,
                )
        return self._targets[definition]
