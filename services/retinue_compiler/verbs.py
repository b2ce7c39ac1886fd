"""The verbs that bring in new work. A refusal here is the reply: it starts no session and takes no id."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from retinue_compiler import metrics
from retinue_compiler.attachments import Attachments, attach, line_of
from retinue_compiler.compiler import Compiler, check_input_size, why_input_misfits
from retinue_compiler.ownership import new_session_id, start_session
from retinue_compiler.threads import known_thread
from retinue_core.bus.admission import Admission
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import make_brief
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import put_source
from retinue_core.formats.values import encode
from retinue_core.service.api import CALL_BYTES, CALLER_TRACE, handles
from retinue_proto import verbs
from retinue_proto.api import DelegateRequest, MissionRequest, SourceRequest, SourceStored, Started
from retinue_proto.base import RetinueError
from retinue_proto.commands import Start
from retinue_proto.lines import check_next_turn
from retinue_proto.subjects import check_chosen_session


class StartVerbs:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission

    @handles(verbs.DELEGATE)
    async def _delegate(self, request: DelegateRequest) -> Started:
        def build(compiler: Compiler, session: str, attached: Attachments) -> Awaitable[Start]:
            return compiler.delegation(session, request.agent, make_brief(request.input), attached)

        return await self._start("delegate", request, build)

    @handles(verbs.MISSION_START)
    async def _start_mission(self, request: MissionRequest) -> Started:
        def build(compiler: Compiler, session: str, attached: Attachments) -> Awaitable[Start]:
            return compiler.mission(session, request.mission, {} if request.input is None else request.input, attached)

        return await self._start("mission", request, build)

    @handles(verbs.MISSION_COMPILE)
    async def _compile_mission(self, request: MissionRequest) -> dict[str, Any]:
        compiler = await Compiler.current(self._stores, self._catalogs)
        graph = await compiler.graph(request.mission)
        if request.session is not None:
            check_chosen_session(request.session)
        attach(request.context, request.labels, request.priority)
        check_input_size(len(encode(request.input)))
        if request.input and (misfit := await why_input_misfits(graph["inputSchema"], request.input)):
            graph["warnings"] = [*graph["warnings"], misfit]
        return graph

    @handles(verbs.SOURCES_PUT)
    async def _put_source(self, request: SourceRequest) -> SourceStored:
        await self._admission.admit(CALL_BYTES.get())
        return SourceStored(await put_source(self._stores, request))

    async def _start(
        self,
        kind: str,
        request: DelegateRequest | MissionRequest,
        build: Callable[[Compiler, str, Attachments], Awaitable[Start]],
    ) -> Started:
        try:
            session = new_session_id(request.session)
            attached = attach(request.context, request.labels, request.priority)
            if isinstance(request, DelegateRequest) and (line := line_of(request.thread, request.when_busy)):
                attached = replace(attached, line=line)
            await self._admission.admit(CALL_BYTES.get())
            start = await build(await Compiler.current(self._stores, self._catalogs), session, attached)
            await self._send(replace(start, traceparent=CALLER_TRACE.get()), request)
        except RetinueError:
            metrics.REQUESTS[kind, "refused"].inc()
            raise
        metrics.REQUESTS[kind, "accepted"].inc()
        return Started(session)

    async def _send(self, start: Start, request: DelegateRequest | MissionRequest) -> None:
        if not isinstance(request, DelegateRequest) or request.thread is None:
            return await start_session(self._stores, self._commands, start)
        if thread := await known_thread(self._stores.bus, request.thread):
            check_next_turn(thread.thread, thread.agents, thread.turns, request.agent)
        seems_idle = thread is not None and not thread.is_live
        return await start_session(self._stores, self._commands, start, request.when_busy or "queue", seems_idle)
