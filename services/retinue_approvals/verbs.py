"""The approvals service's share of the API. It says who may decide; the scheduler says which decision came first."""

import asyncio
import logging
import uuid

from msgspec.structs import asdict, replace

from retinue_approvals import checks, metrics
from retinue_approvals.audit import audit_page, json_of
from retinue_approvals.inbox import Awaited, InboxItem, InboxStore
from retinue_core.auth.roles import identity_of
from retinue_core.auth.tokens import identify
from retinue_core.bus.blobs import BlobStore
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import read_cursor, rfc3339
from retinue_core.service.api import handles
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.room import make_room
from retinue_proto import api, limits, verbs
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Decide

log = logging.getLogger(__name__)


class InboxVerbs:
    def __init__(self, stores: Stores, inbox: InboxStore, reader: CommitReader, commands: Commands) -> None:
        self._stores = stores
        self._inbox = inbox
        self._reader = reader
        self._commands = commands
        self._catalogs = Catalogs(stores)

    @handles(verbs.TOKEN_CHECK)
    async def _check_token(self, asked: api.TokenRequest) -> api.Identity:
        return identity_of(*await identify(self._stores, self._catalogs, asked.token))

    @handles(verbs.INBOX_LIST)
    async def _list(self, asked: api.InboxRequest) -> api.Inbox:
        person, catalog = await self._identify(asked.token)
        await make_room()
        page, size, cursor = await self._open_to(person, catalog, asked)
        await make_room(size)
        return api.Inbox([await shown(request, self._stores.blobs) for request in page], cursor)

    async def _open_to(
        self, person: str, catalog: Catalog, asked: api.InboxRequest
    ) -> tuple[list[InboxItem], int, str | None]:
        """A page, its size and its cursor."""
        page: list[InboxItem] = []
        size, after = 0, read_cursor(asked.after) or 0
        while requests := await self._inbox.open_after(after, limits.PAGE_ITEMS + 1, asked.session):
            for request in requests:
                if request.is_alive(broker_clock.now()) and checks.may_decide(catalog, person, request):
                    if len(page) == limits.PAGE_ITEMS or size > limits.PAGE_BYTES:
                        return page, size, str(after)
                    page.append(request)
                    size += request.size
                after = request.position
        return page, size, None

    @handles(verbs.AUDIT_LIST)
    async def _audit(self, asked: api.AuditRequest) -> api.AuditPage:
        person, catalog = await self._identify(asked.token)
        return await audit_page(self._inbox, self._stores.blobs, catalog, person, asked)

    @handles(verbs.INBOX_DECIDE)
    async def _decide(self, asked: api.DecideRequest) -> api.RecordedDecision:
        person = request = None
        try:
            awaited = self._inbox.await_closing(asked.id)  # Before the read, so that no closing falls between them.
            (person, catalog), request = await asyncio.gather(
                identify(self._stores, self._catalogs, asked.token), self._inbox.find(asked.id)
            )
            # Only a refusal needs this replica to be up to date: the scheduler judges whatever it lets through.
            if not (request and request.is_alive(broker_clock.now()) and checks.may_decide(catalog, person, request)):
                await self._reader.catch_up()
                request = await self._inbox.find(asked.id)
            return await self._record(asked, request, awaited, person, catalog)
        except RetinueError as error:
            metrics.REFUSED.labels(error.code).inc()
            # Only an id that exists is logged: any other text could be a token in the wrong field.
            attempt = {"person": person, "request": request.id if request else None, "decision": asked.decision}
            log.info("refused a decision", extra={**attempt, "code": error.code})
            raise

    async def _record(
        self, asked: api.DecideRequest, request: InboxItem | None, awaited: Awaited, person: str, catalog: Catalog
    ) -> api.RecordedDecision:
        if request is None:
            raise RetinueError("invalid", f"There is no request {asked.id[:200]!r}. The inbox lists the open ones.")
        if not checks.may_decide(catalog, person, request):
            raise RetinueError("forbidden", f"{request.id} is for {', '.join(request.to)} to decide, not {person}.")
        key = asked.key or uuid.uuid4().hex
        if request.is_alive(broker_clock.now()):
            decision = await checks.decision_of(replace(asked, key=key), person, request, catalog, self._catalogs)
            await self._commands.tell(Decide(request.session, request.opening.task, decision))
            await self._reader.until(lambda: awaited.closed is not None)
        request = awaited.closed or request
        won = request.closing.decision if request.closing else None
        if won is None or (won.id, won.by, won.choice) != (key, person, asked.decision):
            raise checks.why_closed(request)
        assert request.closed_at
        at = rfc3339(request.closed_at)
        return api.RecordedDecision(request.id, won.choice, person, at, asked.args, asked.answer, won.note)

    async def _identify(self, token: str) -> tuple[str, Catalog]:
        identity = await identify(self._stores, self._catalogs, token)
        await self._reader.catch_up()
        return identity


async def shown(request: InboxItem, blobs: BlobStore) -> api.OpenRequest:
    step = next(iter(request.ladder[request.climbed :]), None)
    return api.OpenRequest(
        **asdict(request.facts_after(request.climbed)),
        opened=rfc3339(request.opened_at),
        args=await json_of(request.opening.args, blobs),
        question=await blobs.text(request.opening.question),
        next_escalation=api.NextEscalation(rfc3339(request.opened_at + step.at), step.to) if step else None,
    )
