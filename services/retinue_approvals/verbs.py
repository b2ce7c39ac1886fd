"""The approvals service's share of the API. It says who may decide; the scheduler says which decision came first."""

import asyncio
import logging
import uuid

from msgspec.structs import replace

from retinue_approvals import checks, metrics
from retinue_approvals.audit import audit_page
from retinue_approvals.inbox import Awaited, InboxItem, InboxStore
from retinue_approvals.replies import details, recorded, shown
from retinue_core.auth.roles import identity_of
from retinue_core.auth.tokens import identify
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import read_cursor
from retinue_core.service.api import handles
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.room import make_room
from retinue_proto import api, verbs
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
        now, audience = broker_clock.now(), checks.audience_of(catalog, person)
        page = await self._inbox.open_to(audience, asked, read_cursor(asked.after), now)
        requests = [one for one in page.requests if one.is_alive(now) and checks.may_decide(catalog, person, one)]
        await make_room(sum(request.size for request in requests))
        return api.Inbox([await shown(request, self._stores.blobs) for request in requests], page.cursor, page.total)

    @handles(verbs.INBOX_GET)
    async def _get(self, asked: api.InboxItemRequest) -> api.RequestDetails:
        person, catalog = await self._identify(asked.token)
        if (request := await self._inbox.find(asked.id)) is None:
            raise _no_such_request(asked.id)
        may_decide = checks.may_decide(catalog, person, request)
        # An operator can read every call's arguments in its session anyway.
        if not may_decide and identity_of(person, catalog).role != "operator":
            raise _for_others(request, person)
        await make_room(request.size)
        return await details(request, self._catalogs, person, may_decide)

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
            raise _no_such_request(asked.id)
        if not checks.may_decide(catalog, person, request):
            raise _for_others(request, person)
        key = asked.key or uuid.uuid4().hex
        if request.is_alive(broker_clock.now()):
            decision = await checks.decision_of(replace(asked, key=key), person, request, catalog, self._catalogs)
            await self._commands.tell(Decide(request.session, request.opening.task, decision))
            await self._reader.until(lambda: awaited.closed is not None)
        request = awaited.closed or request
        won = request.closing.decision if request.closing else None
        if won is None or (won.id, won.by, won.choice) != (key, person, asked.decision):
            raise checks.why_closed(request)
        answer = await recorded(request, won, self._stores.blobs)
        return replace(answer, args=asked.args) if won.grant else answer

    async def _identify(self, token: str) -> tuple[str, Catalog]:
        identity = await identify(self._stores, self._catalogs, token)
        await self._reader.catch_up()
        return identity


def _no_such_request(identifier: str) -> RetinueError:
    return RetinueError("invalid", f"There is no request {identifier[:200]!r}. The inbox lists the open ones.")


def _for_others(request: InboxItem, person: str) -> RetinueError:
    return RetinueError(
        "forbidden", f"{request.id} is for {', '.join(request.to) or 'others'} to decide, not {person}."
    )
