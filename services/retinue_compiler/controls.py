"""Abort, pause and resume on the API: send the command, then relay what the projection says of the session.

They need no deployed project and pass no admission, since they are how an operator relieves a system under load.
"""

import msgspec

from retinue_core.bus.calls import call
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Bus
from retinue_core.service.api import handles
from retinue_proto import verbs
from retinue_proto.api import AbortRequest, SessionRequest
from retinue_proto.base import RetinueError
from retinue_proto.commands import Abort, Pause
from retinue_proto.subjects import check_session


class ControlVerbs:
    def __init__(self, bus: Bus, commands: Commands) -> None:
        self._bus = bus
        self._commands = commands

    @handles(verbs.SESSION_ABORT, pool="controls")
    async def _abort(self, request: AbortRequest) -> msgspec.Raw:
        return await self._send(Abort(request.session, request.task, request.background), verbs.SESSION_GET)

    @handles(verbs.SESSION_PAUSE, pool="controls")
    async def _pause(self, request: SessionRequest) -> msgspec.Raw:
        return await self._send(Pause(request.session, True), verbs.SESSION_DESCRIBE)

    @handles(verbs.SESSION_RESUME, pool="controls")
    async def _resume(self, request: SessionRequest) -> msgspec.Raw:
        return await self._send(Pause(request.session, False), verbs.SESSION_DESCRIBE)

    async def _send(self, command: Abort | Pause, reply_from: verbs.Verb[SessionRequest, verbs.Reply]) -> msgspec.Raw:
        check_session(command.session)
        session = SessionRequest(command.session)
        try:
            # The projection waits a moment for a request that was just published, so the command does not overtake it.
            await call(self._bus, verbs.SESSION_DESCRIBE, session)
        except RetinueError as error:
            # Sent even for a session not seen yet: its Start may be ahead of this in COMMANDS.
            if error.code != "unknown_session":
                raise
        await self._commands.deliver(command)
        return msgspec.Raw(await call(self._bus, reply_from, session))
