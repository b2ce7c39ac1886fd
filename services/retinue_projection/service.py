"""The projection process."""

import functools

from retinue_core.bus.ticks import next_tick
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.settings import Settings
from retinue_core.formats.durations import parse_duration
from retinue_core.retention.pruning import prune_regularly
from retinue_core.service.api import serve_verbs
from retinue_core.service.checkpointer import Checkpointer, open_database
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.leases import ReplicaLease
from retinue_core.service.lifecycle import Service, run_service
from retinue_projection import metrics
from retinue_projection.conversations import ConversationVerbs
from retinue_projection.history import History
from retinue_projection.internal_verbs import InternalVerbs
from retinue_projection.overview import OverviewVerbs
from retinue_projection.presence import Presence
from retinue_projection.projector import Projector
from retinue_projection.queues import Queues
from retinue_projection.recall import Recall, RecallServer
from retinue_projection.reports import ReportVerbs
from retinue_projection.schema import SCHEMA
from retinue_projection.sessions import Sessions
from retinue_projection.threads import LAST_POSITION
from retinue_projection.tracing import start_tracing
from retinue_projection.turns import TurnReader
from retinue_projection.verbs import SessionVerbs
from retinue_proto import limits
from retinue_proto.reports import ListRequest

COUNT_BLOCKED_EVERY = 5.0


def run(settings: Settings) -> None:
    run_service("projection", settings, _start)


async def _start(service: Service) -> None:
    stores = service.stores
    database = await open_database(service, "projection", SCHEMA)
    history, reader, presence = History(database), CommitReader(stores, database), Presence()
    await history.load()
    metrics.RESULTS.show(lambda: {(status,): n for status, n in history.totals.items()}, lambda: reader.has_caught_up)
    projector = Projector(stores, history, await history.live_statuses(), is_rebuild=database.is_rebuilt)
    if spans := start_tracing(service.settings.namespace):
        projector.on_change = spans.record

    async def lead() -> None:
        # A replica that is still catching up would keep the lease from one that could use it.
        await reader.catch_up()
        await ReplicaLease(stores, "broadcasts", service.instance).hold_for(projector.broadcaster.lead)

    async def wind_down() -> None:
        await database.flush()
        if spans:
            await spans.flush()
        await projector.finish_broadcasts()

    for loop in (
        database.run(),
        projector.run(),
        projector.watches.run(),
        lead(),
        Checkpointer(service, "projection", database, reader, history.pruning.forget, history.unreported_since).run(),
        reader.run(projector, projector.broadcast),
    ):
        service.tasks.create_task(loop)
    if retention := service.settings.retention:
        pruner = functools.partial(prune_regularly, stores, parse_duration(retention))
        service.tasks.create_task(ReplicaLease(stores, "pruning", service.instance).hold_for(pruner))
    await service.bus.subscribe(stores.names.heartbeat, presence.hear)
    turns = TurnReader(history, stores.blobs)
    await RecallServer(service.bus, service.tasks, projector, reader, Recall(history, turns)).serve()
    sessions = Sessions(projector, history, reader, presence, Queues(stores))
    service.tasks.create_task(_count_blocked(sessions))
    await serve_verbs(
        service,
        "projection",
        SessionVerbs(sessions),
        ReportVerbs(sessions, stores),
        OverviewVerbs(sessions, Catalogs(stores)),
        InternalVerbs(sessions),
        ConversationVerbs(sessions, stores, turns),
    )
    service.why_unready = reader.why_unready
    service.wind_down = wind_down


async def _count_blocked(sessions: Sessions) -> None:
    """A worker's absence makes no commit, so the count cannot follow the log."""
    while True:
        await next_tick(COUNT_BLOCKED_EVERY)
        metrics.BLOCKED.set(len(await sessions.matching(ListRequest("blocked"), LAST_POSITION, limits.PAGE_ITEMS)))
