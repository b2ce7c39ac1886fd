"""The verbs that act on a session that has been requested: abort, pause, resume, and sending it a signal.

The first three pass no admission, since they are how an operator relieves a system under load.
"""

import secrets

import msgspec
from msgspec.structs import replace

from retinue_compiler.intake import Intake
from retinue_core.bus.admission import Admission
from retinue_core.bus.blobs import ACTING_FOR
from retinue_core.bus.calls import ask, call
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Unavailable
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import renew_files
from retinue_core.formats.values import to_json
from retinue_core.service.api import CALL_BYTES, handles
from retinue_proto import limits, verbs
from retinue_proto.api import AbortRequest, SendRequest, Sent, SessionRequest
from retinue_proto.base import RetinueError
from retinue_proto.commands import Abort, Pause, Send
from retinue_proto.reports import Standing
from retinue_proto.subjects import check_session, check_signal_name, unknown_session
from retinue_proto.tasks import Signal


class ControlVerbs:
    def __init__(self, stores: Stores, commands: Commands, intake: Intake, admission: Admission) -> None:
        self._bus, self._blobs = stores.bus, stores.blobs
        self._admission = admission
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

    @handles(verbs.SESSION_SEND)
    async def _signal(self, request: SendRequest) -> Sent:
        session, sent = request.session, Sent(request.session, request.name)
        check_session(session)
        await self._admission.admit(CALL_BYTES.get())
        send = Send(session, await self._signal_of(request), request.key or secrets.token_hex(16))
        if (verdict := await self._commands.deliver(send)) and verdict.status == "ok":
            return sent
        # The scheduler is away, or has no such session. The key makes it safe to send again.
        standing = await self._reach(session)
        if verdict or standing.is_closed:
            verdict = await self._commands.deliver(send)
        if verdict and verdict.status == "stale":
            raise RetinueError("closed", f"Session {session} has closed, so nothing can receive the signal.")
        if verdict is None and standing.is_closed:
            raise Unavailable(f"Session {session} has closed, and no scheduler says if it had the signal. Try again.")
        if verdict is None:
            await self._commands.tell(replace(send, is_promised=True))
        return sent

    async def _signal_of(self, request: SendRequest) -> Signal:
        check_signal_name(request.name)
        value = to_json(request.value, "The signal's value")
        if len(value) > limits.SIGNAL_BYTES:
            raise RetinueError(
                "oversized",
                f"The signal's value is {len(value)} bytes as JSON, and the limit is {limits.SIGNAL_BYTES}. "
                "Store it with `files.put`, and send what that gives.",
            )
        await renew_files(self._blobs, value)
        return Signal(request.name, value if len(value) <= limits.INLINE_SIGNAL_BYTES else await self._blobs.put(value))

    async def _send(self, command: Abort | Pause, reply_from: verbs.Verb[SessionRequest, verbs.Reply]) -> msgspec.Raw:
        check_session(command.session)
        standing = await self._reach(command.session)
        await self._commands.deliver(replace(command, by=ACTING_FOR.get()))
        try:
            return msgspec.Raw(await call(self._bus, reply_from, SessionRequest(command.session)))
        except RetinueError as error:
            if error.code != "unknown_session" or not standing.is_queued:
                raise
            raise Unavailable(f"That is stored, and takes effect when session {command.session} starts.") from None

    async def _reach(self, session: str) -> Standing:
        """See to it that a command which is sent next does not overtake the session's start, and get dropped."""
        standing = Standing("for_line")
        while standing.state == "for_line":  # The projection waits a little each time.
            standing = await ask(self._bus, verbs.SESSION_STANDING, SessionRequest(session))
        if standing.state == "unsure":
            raise Unavailable("The queues are still being searched for that session, so nothing was done. Try again.")
        if standing.state in ("unknown", "pruned"):
            raise unknown_session(session, is_pruned=standing.state == "pruned")
        if standing.state == "in_intake":
            await self._intake.hasten(standing.sequence)
        return standing
