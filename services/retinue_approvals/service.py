"""The approvals process."""

import asyncio

from retinue_approvals import metrics
from retinue_approvals.inbox import REQUEST_TAG, SCHEMA, InboxStore
from retinue_approvals.notices.notifier import Notifier
from retinue_approvals.verbs import InboxVerbs
from retinue_core.bus.commands import Commands
from retinue_core.config.settings import Settings
from retinue_core.service.api import serve_verbs
from retinue_core.service.checkpointer import Checkpointer, open_database
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.lifecycle import Service, run_service

REST_SECONDS = 0.05


def run(settings: Settings) -> None:
    run_service("approvals", settings, _start)


async def _start(service: Service) -> None:
    stores = service.stores
    database = await open_database(service, "approvals", SCHEMA)
    inbox, commands = InboxStore(database), Commands(stores)
    reader = CommitReader(stores, database, REST_SECONDS, only=REQUEST_TAG)
    await inbox.load()
    metrics.ESCALATIONS.show(lambda: {(): inbox.escalations}, lambda: reader.has_caught_up)
    notifier = Notifier(service, inbox, reader)

    async def wind_down() -> None:
        await asyncio.gather(notifier.wind_down(), database.flush())

    for loop in (database.run(), commands.run(), reader.run(inbox, notifier.hear), notifier.run()):
        service.tasks.create_task(loop)
    service.tasks.create_task(Checkpointer(service, "approvals", database, reader).run())
    await serve_verbs(service, "approvals", InboxVerbs(stores, inbox, reader, commands))
    service.why_unready = reader.why_unready
    service.wind_down = wind_down
