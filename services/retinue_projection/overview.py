"""How the whole system stands: its sessions, counted, and its workers."""

from collections import Counter
from typing import Literal

from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.deploys import code_of
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_projection.sessions import Sessions
from retinue_projection.waits import Wait, read_waits
from retinue_proto import limits, verbs
from retinue_proto.catalog import Catalog
from retinue_proto.overview import HeldTask, LimitQueue, Overview, OverviewRequest, WorkerSummary
from retinue_proto.work import Heartbeat


class OverviewVerbs:
    def __init__(self, sessions: Sessions, catalogs: Catalogs) -> None:
        self._sessions = sessions
        self._catalogs = catalogs

    @handles(verbs.OVERVIEW_GET)
    async def _get(self, request: OverviewRequest) -> Overview:
        await self._sessions.reader.catch_up()
        await self._sessions.presence.until_sure()
        await make_room()
        return await overview(self._sessions, await self._catalogs.deployed(), request)


async def overview(sessions: Sessions, catalog: Catalog, request: OverviewRequest) -> Overview:
    history, presence = sessions.history, sessions.presence
    counts = await history.waits.counts(sessions.projector.views.find)
    waiting, queues, sizes = Counter[str](), Counter[str](), dict[str, Wait]()
    for text, count in counts.items():
        waits = read_waits(text, presence.lacks)
        for awaited in {wait.awaited for wait in waits}:
            waiting[awaited] += count
        for key, wait in {wait.limit: wait for wait in waits if wait.limit}.items():
            queues[key] += count
            sizes[key] = wait
    longest = queues.most_common(limits.OVERVIEW_ITEMS)
    code = code_of(catalog)
    return Overview(
        live=counts.total(),
        waiting=dict(waiting),
        limits=[LimitQueue(key, sizes[key].most, sizes[key].seconds, count) for key, count in longest],
        ended=await history.ended_since(request.since.timestamp() if request.since else 0.0),
        workers=[_worker(beat, list(code)) for beat in presence.workers()[: limits.PAGE_ITEMS]],
        code=list(code.values()),
        labels=await history.label_keys(limits.OVERVIEW_ITEMS),
    )


def _worker(beat: Heartbeat, routes: list[str]) -> WorkerSummary:
    has = set(beat.routes)
    return WorkerSummary(
        beat.worker,
        beat.instance,
        beat.state if beat.state in ("stuck", "stalled") else _role_of(beat),
        len(beat.attempts),
        beat.slots,
        [HeldTask(attempt.session, attempt.task) for attempt in beat.attempts[: limits.OVERVIEW_HELD_TASKS]],
        [place for place, route in enumerate(routes) if route not in has],
    )


def _role_of(beat: Heartbeat) -> Literal["ready", "draining", "quarantine"]:
    return "draining" if not beat.slots else "ready" if beat.routes else "quarantine"
