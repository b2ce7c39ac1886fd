"""A tool call: it starts a session or acts on one, and then waits a while for it."""

import asyncio
import contextlib
import itertools
from typing import Any

import mcp_types as wire
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from retinue_console import conversations
from retinue_console.conversations import WAITS_FOR_A_PERSON, Offer, Waiting
from retinue_console.gateway import Visitor
from retinue_console.mcp import results
from retinue_console.mcp.exchange import Exchange
from retinue_console.mcp.questions import elicitation_of, take_response
from retinue_console.mcp.sessions import named_session
from retinue_console.mcp.tools import ABORT, ANSWER, OWN_TOOLS, WHOLE_INPUT, by_tool_name, takes_fields
from retinue_core.schemas.validation import check_schema
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File
from retinue_proto.finding import AgentSummary
from retinue_proto.streams import StreamEvent

Outcome = wire.CallToolResult | wire.InputRequiredResult

_ROUNDS = 8  # Of elicitation in one call. At 10 the official client gives up, and its caller would lose the session.


class Call:
    def __init__(
        self, context: ServerRequestContext[Any], exchange: Exchange, params: wire.CallToolRequestParams
    ) -> None:
        self._context, self._exchange, self._params = context, exchange, params
        self._visitor, self._wait = exchange.visitor, exchange.wait
        self._is_aborting = params.name == ABORT
        self._rounds_left = _ROUNDS if exchange.elicits_by_result(context.meta) else 0
        self._told_up_to: int | None = None  # The question before which an earlier call has streamed everything.
        self._progress = itertools.count(1)

    async def run(self) -> Outcome:
        try:
            return await self._outcome_of(await self._act(dict(self._params.arguments or {})))
        except RetinueError as error:
            return results.refused(error, None if error.code == "unknown_session" else self._exchange.session)

    async def _act(self, arguments: dict[str, Any]) -> str:
        """Gives the session."""
        if own := OWN_TOOLS.get(self._params.name):
            if problems := await check_schema(own.input_schema, arguments):
                raise RetinueError("invalid", f"The arguments do not fit {own.name}: {'; '.join(problems)}")
            self._wait = arguments.get("wait", self._wait)
        self._exchange.is_start = own is None
        if self._params.request_state is not None:
            return await self._take_responses(self._params.request_state)
        if own is None:
            return await self._start(arguments)
        session = await self._attend(named_session(self._visitor, arguments["session"]))
        if own.name == ANSWER:
            await self._visitor.get(session)  # So that an unknown session is called that.
            self._told_up_to = int(arguments["question"])
            await conversations.answer(self._visitor, session, self._told_up_to, arguments["answer"])
        elif self._is_aborting:
            await self._visitor.abort(session)
        return session

    async def _attend(self, session: str) -> str:
        await self._exchange.attend(self._context.request_id, session, self._wait)
        return session

    async def _start(self, arguments: dict[str, Any]) -> str:
        offers = by_tool_name(await conversations.exposed(self._visitor))
        if (offer := offers.get(self._params.name)) is None:
            message = f"There is no tool {self._params.name[:80]!r}. `expose` in retinue.yaml says which there are."
            raise MCPError(wire.INVALID_PARAMS, message)
        session = await self._attend(self._exchange.new_session(self._context.request_id))
        try:
            await _start(self._visitor, offer, arguments, session)
        except RetinueError as error:
            if error.code != "unavailable":  # After `unavailable` the session may yet start.
                self._exchange.session = None
            raise
        await self._tell(f"Session {session} has started.", {"session": session, "type": "started"})
        return session

    async def _take_responses(self, state: str) -> str:
        session, _, rounds = state.rpartition("/")
        if rounds not in map(str, range(_ROUNDS)):
            raise RetinueError("invalid", "`requestState` must be sent back as it was given.")
        session = await self._attend(named_session(self._visitor, session))
        responses = self._params.input_responses or {}
        taken = await asyncio.gather(*(take_response(self._visitor, session, *each) for each in responses.items()))
        self._rounds_left = min(self._rounds_left, int(rounds)) if all(taken) else 0
        self._told_up_to = max(map(int, responses), default=None)
        return session

    async def _outcome_of(self, session: str) -> Outcome:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._wait):
                await self._follow(session)
        await self._exchange.elicit(())
        if (result := await self._visitor.get(session)).status != "live":
            return await results.ended(self._visitor, result, self._is_aborting)
        waiting = Waiting() if self._is_aborting else await conversations.waiting_in(self._visitor, session)
        if waiting.questions and self._rounds_left:
            asked: dict[str, Any] = {str(question.task): elicitation_of(question) for question in waiting.questions}
            return wire.InputRequiredResult(input_requests=asked, request_state=f"{session}/{self._rounds_left - 1}")
        return results.going_on(session, waiting)

    async def _follow(self, session: str) -> None:
        """Until it ends, or has a question that only this call's result can carry."""
        async with contextlib.aclosing(conversations.follow(self._visitor, session)) as updates:
            async for update in updates:
                if self._is_aborting:
                    continue
                if isinstance(update, StreamEvent):
                    await self._tell_event(update)
                    continue
                if update.for_person:
                    await self._tell(WAITS_FOR_A_PERSON, {"session": session, "type": "waits_for_person"})
                if self._exchange.elicits_in_stream:
                    await self._exchange.elicit(update.questions)
                elif update.questions:
                    return

    async def _tell_event(self, event: StreamEvent) -> None:
        if self._told_up_to is not None:
            self._told_up_to = None if event.call == self._told_up_to else self._told_up_to
        elif event.type != "result":
            await self._tell(_in_words(event), msgspec.to_builtins(event))

    async def _tell(self, message: str, event: dict[str, Any]) -> None:
        if (token := (self._context.meta or {}).get("progress_token")) is not None:
            meta: Any = {"retinue/event": event}
            params = wire.ProgressNotificationParams(
                progress_token=token, progress=next(self._progress), message=message, _meta=meta
            )
            await self._context.session.send_notification(
                wire.ProgressNotification(params=params), self._context.request_id
            )


async def _start(visitor: Visitor, offer: Offer, arguments: dict[str, Any], session: str) -> None:
    if isinstance(offer, AgentSummary):
        if not isinstance(thread := arguments.pop("thread", None), str | None):
            raise RetinueError("invalid", "`thread` must be text.")
        if isinstance(files := arguments.get("files"), list) and len(files) <= limits.BRIEF_ENTRIES:
            arguments["files"] = [await _stored(visitor, file) for file in files]
        await visitor.delegate(offer.name, arguments, session=session, thread=thread)
    elif takes_fields(offer.input_schema):
        await visitor.start_mission(offer.name, arguments, session=session)
    elif arguments.keys() == {WHOLE_INPUT}:
        await visitor.start_mission(offer.name, arguments[WHOLE_INPUT], session=session)
    else:
        raise RetinueError("invalid", f"This tool takes one argument, `{WHOLE_INPUT}`.")


async def _stored(visitor: Visitor, given: object) -> object:
    """Stored first, a file does not count towards the size of its brief."""
    if not isinstance(given, dict) or given.get("data") is None:
        return given
    file = File.from_json(given)
    return msgspec.to_builtins(await visitor.put_bytes(await file.read(), file.name, file.media_type))


def _in_words(event: StreamEvent) -> str:
    if event.type == "tool_call":
        return f"Calling {event.name}."
    if event.type == "tool_result":
        return f"{event.name}: {event.status}."
    if event.type == "progress":
        value = event.value if isinstance(event.value, str) else msgspec.json.encode(event.value).decode()
        return f"{event.name}: {value}"
    return "The reply so far is withdrawn." if event.type == "reset" else event.text
