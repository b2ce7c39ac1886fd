"""A session has one retry, so the sessions of one request form a chain, of which only the last can be live.

The projection knows the retries that have started. For the time before that, a compiler claims the next link in KV,
by compare-and-swap. Whoever finds another's claim cannot tell whether that compiler has died, so it sends the claimed
Start itself: the scheduler takes a Start once, however often it comes. A claim is given up only when its id turns out
to be another request's, which an id stays for good.

A fork is a request of its own, so a session may have any number of them.
"""

import contextlib
import hashlib

from msgspec.structs import replace

from retinue_compiler.compiler import Compiler
from retinue_compiler.ownership import new_session_id, start_session
from retinue_core.bus.admission import Admission
from retinue_core.bus.calls import ask
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Fenced, Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.service.api import CALL_BYTES, CALLER_TRACE, handles
from retinue_proto import limits, verbs
from retinue_proto.api import SessionRequest, Started
from retinue_proto.base import Priority, RetinueError
from retinue_proto.catalog import RetryClaim
from retinue_proto.commands import Start
from retinue_proto.lines import thread_of
from retinue_proto.reports import ForkRequest, RetryRequest, SessionSummary
from retinue_proto.threads import ThreadName


class RetryVerbs:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._admission = admission
        self._commands = commands

    @handles(verbs.SESSION_RETRY)
    async def _retry(self, request: RetryRequest) -> Started:
        session = new_session_id(request.new_session)
        while True:
            with contextlib.suppress(Fenced):
                await self._try(request.session, session, request.priority)
                return Started(session)

    @handles(verbs.SESSION_FORK)
    async def _fork(self, request: ForkRequest) -> Started:
        session = new_session_id(request.new_session)
        await self._admission.admit(CALL_BYTES.get())
        origin = await ask(self._stores.bus, verbs.FORK_ORIGIN, replace(request, input=None))
        _check_closed(next(each for each in origin.family if each.session == request.session))
        start = await (await Compiler.current(self._stores, self._catalogs)).fork(session, origin, request)
        await start_session(self._stores, self._commands, replace(start, traceparent=CALLER_TRACE.get()))
        return Started(session)

    async def _try(self, asked: str, session: str, priority: Priority | None) -> None:
        """Raises Fenced if the request's sessions have changed meanwhile."""
        stores = self._stores
        origin = await ask(stores.bus, verbs.SESSION_ORIGIN, SessionRequest(asked))
        family = [summary.session for summary in origin.family]
        if session in family[family.index(asked) + 1 :]:
            return  # A repeat.
        _check_family(origin.family[family.index(asked)], origin.family)
        await self._admission.look()  # Retries are rare enough to afford a fresh look.
        await self._admission.admit()
        start = await (await Compiler.current(stores, self._catalogs)).retry(session, origin)
        start = replace(start, traceparent=CALLER_TRACE.get(), priority=priority or start.priority)

        key, ours = hashlib.sha256(family[0].encode()).hexdigest(), RetryClaim(session, family[-1])
        claim, revision = await stores.bus.persist(lambda: stores.retries.read(key))
        if claim and claim.retry_of not in family:
            raise Fenced
        if claim != ours:
            if claim and claim.retry_of == ours.retry_of and await self._stands(replace(start, session=claim.session)):
                raise _retried(asked, claim.session, "Follow that session.")
            await stores.bus.persist(lambda: stores.retries.swap(key, ours, revision))
        await self._start(start)

    async def _start(self, start: Start) -> None:
        """In a thread, a retry takes the place of the turn that it retries, so no other turn may come between them."""
        if not (name := thread_of(start.line)):
            return await start_session(self._stores, self._commands, start)
        thread = await ask(self._stores.bus, verbs.THREAD_DESCRIBE, ThreadName(name))
        if thread.latest not in (start.session, retried := start.root.priors[0].session):
            message = f"Session {retried} is not the latest turn of the thread {name}. Send its message again."
            raise RetinueError("invalid", message)
        return await start_session(self._stores, self._commands, start, "reject", not thread.is_live)

    async def _stands(self, claimed: Start) -> bool:
        try:
            await self._start(claimed)
        except RetinueError as error:
            # A request's sessions are pruned together, so a pruned id too is another request's.
            if error.code not in ("conflict", "pruned"):
                raise
            return False
        return True


def _check_closed(asked: SessionSummary) -> None:
    if asked.live_tasks:
        raise RetinueError("invalid", f"Session {asked.session} still has live tasks. Abort it first.")
    if asked.status == "refused":
        raise RetinueError(
            "invalid", f"Session {asked.session} was refused, and ran nothing. Correct the request and send it again."
        )


def _check_family(asked: SessionSummary, family: list[SessionSummary]) -> None:
    """Format 1 let a session have several retries, so any of the family may be live, or have completed."""
    _check_closed(asked)
    if asked.status == "completed":
        message = f"Session {asked.session} completed, so nothing is left to retry. Fork it to do a part again."
        raise RetinueError("invalid", message)
    for other in family:
        if other.status == "completed":
            raise _retried(asked.session, other.session, "That completed, so read its result.")
        if other.live_tasks:
            raise _retried(asked.session, other.session, "That still has live tasks. Follow it, or abort it first.")
    if len(family) > limits.RETRIES:
        raise RetinueError("invalid", f"This request has been retried {limits.RETRIES} times. Send it anew.")


def _retried(asked: str, retry: str, advice: str) -> RetinueError:
    return RetinueError("conflict", f"The request of session {asked} has already been retried as {retry}. {advice}")
