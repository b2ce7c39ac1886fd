"""The verbs that bring in new work. A refusal here is the reply: it starts no session and takes no id."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_compiler import metrics
from retinue_compiler.compiler import Compiler, root_to_retry, why_input_misfits
from retinue_core.bus.admission import Admission
from retinue_core.bus.calls import call
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import make_brief
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import put_source
from retinue_core.formats.fields import random_session
from retinue_core.service.api import CALL_BYTES, CALLER_TRACE, handles
from retinue_proto import verbs
from retinue_proto.api import DelegateRequest, MissionRequest, SessionRequest, SourceRequest, SourceStored, Started
from retinue_proto.base import RetinueError
from retinue_proto.commands import Start
from retinue_proto.reports import Origin, RetryRequest
from retinue_proto.subjects import check_chosen_session


class StartVerbs:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission

    @handles(verbs.DELEGATE)
    async def _delegate(self, request: DelegateRequest) -> Started:
        return await self._start(
            "delegate",
            request.session,
            lambda compiler, session: compiler.delegation(session, request.agent, make_brief(request.input)),
        )

    @handles(verbs.MISSION_START)
    async def _start_mission(self, request: MissionRequest) -> Started:
        given = {} if request.input is None else request.input
        return await self._start(
            "mission", request.session, lambda compiler, session: compiler.mission(session, request.mission, given)
        )

    @handles(verbs.SESSION_RETRY)
    async def _retry(self, request: RetryRequest) -> Started:
        session = random_session() if request.new_session is None else request.new_session
        check_chosen_session(session)
        reply = await call(self._stores.bus, verbs.SESSION_ORIGIN, SessionRequest(request.session))
        origin = msgspec.json.decode(reply, type=Origin)
        root = root_to_retry(origin)
        await self._admission.look()  # Retries are rare enough to afford a fresh look.
        await self._admission.admit()
        start = await (await Compiler.current(self._stores, self._catalogs)).retry(session, root, origin.catalog)
        await self._commands.deliver(replace(start, traceparent=CALLER_TRACE.get()))
        return Started(session)

    @handles(verbs.MISSION_COMPILE)
    async def _compile_mission(self, request: MissionRequest) -> dict[str, Any]:
        from retinue_core.missions.describe import describe_mission

        compiler = await Compiler.current(self._stores, self._catalogs)
        mission = compiler.find_mission(request.mission)
        if request.session is not None:
            check_chosen_session(request.session)
        graph = describe_mission(mission)
        if request.input and (misfit := why_input_misfits(mission, request.input)):
            graph["warnings"] = [*graph["warnings"], misfit]
        return graph

    @handles(verbs.SOURCES_PUT)
    async def _put_source(self, request: SourceRequest) -> SourceStored:
        await self._admission.admit(CALL_BYTES.get())
        return SourceStored(await put_source(self._stores, request))

    async def _start(
        self, kind: str, chosen: str | None, build: Callable[[Compiler, str], Awaitable[Start]]
    ) -> Started:
        session = random_session() if chosen is None else chosen
        try:
            check_chosen_session(session)
            await self._admission.admit(CALL_BYTES.get())
            start = await build(await Compiler.current(self._stores, self._catalogs), session)
            await self._commands.deliver(replace(start, traceparent=CALLER_TRACE.get()))
        except RetinueError:
            metrics.REQUESTS[kind, "refused"].inc()
            raise
        metrics.REQUESTS[kind, "accepted"].inc()
        return Started(session)
