"""Abort, pause and resume on the API: send the command, then relay what the projection says of the session.

They pass no admission, since they are how an operator relieves a system under load.
"""

import msgspec

from retinue_compiler.intake import Intake
from retinue_core.bus.calls import ask, call
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.service.api import handles
from retinue_proto import verbs
from retinue_proto.api import AbortRequest, SessionRequest
from retinue_proto.base import RetinueError
from retinue_proto.commands import Abort, Pause
from retinue_proto.subjects import check_session, unknown_session


class ControlVerbs:
    def __init__(self, bus: Bus, commands: Commands, intake: Intake) -> None:
        self._bus = bus
        self._commands = commands
        self._intake = intake

    @handles(verbs.SESSION_ABORT)
    async def _abort(self, request: AbortRequest) -> msgspec.Raw:
        return await self._send(Abort(request.session, request.task, request.background), verbs.SESSION_GET)

    @handles(verbs.SESSION_PAUSE)
    async def _pause(self, request: SessionRequest) -> msgspec.Raw:
        return await self._send(Pause(request.session, True), verbs.SESSION_DESCRIBE)

    @handles(verbs.SESSION_RESUME)
    async def _resume(self, request: SessionRequest) -> msgspec.Raw:
        return await self._send(Pause(request.session, False), verbs.SESSION_DESCRIBE)

    async def _send(self, command: Abort | Pause, reply_from: verbs.Verb[SessionRequest, verbs.Reply]) -> msgspec.Raw:
        check_session(command.session)
        session = SessionRequest(command.session)
        standing = await ask(self._bus, verbs.SESSION_STANDING, session)
        if standing.state == "unsure":
            raise Unavailable("The queues are still being searched for that session, so nothing was done. Try again.")
        if standing.state in ("unknown", "pruned"):
            raise unknown_session(command.session, is_pruned=standing.state == "pruned")
        if standing.state == "in_intake":  # The command would overtake it, and be dropped.
            await self._intake.hasten(standing.sequence)
        await self._commands.deliver(command)
        try:
            return msgspec.Raw(await call(self._bus, reply_from, session))
        except RetinueError as error:
            if error.code != "unknown_session" or not standing.is_queued:
                raise
            raise Unavailable(f"That is stored, and takes effect when session {command.session} starts.") from None
