"""The protocol's methods for one request, to one agent or mission."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from a2a import types as wire
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.proto_utils import validate_proto_required_fields
from starlette.requests import Request

from retinue_console.a2a import messages
from retinue_console.a2a.artifacts import Outputs
from retinue_console.a2a.card import TEXT
from retinue_console.a2a.listing import list_tasks
from retinue_console.a2a.tasks import CONTEXT_LABEL, TaskView, id_prefix, is_of
from retinue_console.conversations import Offer, ignoring, waiting_in
from retinue_console.gateway import Visitor
from retinue_console.ids import digest
from retinue_console.responses import JSON
from retinue_proto import limits, verbs
from retinue_proto.api import DecideRequest
from retinue_proto.base import RetinueError
from retinue_proto.finding import AgentSummary
from retinue_proto.tasks import Choice
from retinue_proto.traces import TRACE_HEADER

_ERRORS: dict[str, type[errors.A2AError]] = {
    **dict.fromkeys(("unknown_session", "pruned"), errors.TaskNotFoundError),
    **dict.fromkeys(("unavailable", "overloaded", "busy", "internal", "lost_value"), errors.InternalError),
}
_AT_REST = {*TERMINAL_TASK_STATES, TaskState.TASK_STATE_INPUT_REQUIRED}
_NO_PUSH = "Push notifications are not supported. Use SubscribeToTask, or poll with GetTask."


def protocol_error(error: RetinueError) -> errors.A2AError:
    return _ERRORS.get(error.code, errors.InvalidParamsError)(str(error), {"code": error.code})


@contextlib.contextmanager
def _refusing(params: Any) -> Iterator[None]:
    """Checks what all requests have in common, and gives Retinue's refusals in the protocol's terms."""
    validate_proto_required_fields(params)
    if getattr(getattr(params, "configuration", params), "history_length", 0) < 0:
        raise errors.InvalidParamsError("`historyLength` cannot be negative.")
    try:
        if params.tenant:
            raise RetinueError("invalid", "The card names no tenant. Leave `tenant` out.")
        yield
    except RetinueError as error:
        raise protocol_error(error) from None


class Handler(RequestHandler):
    def __init__(self, request: Request, offer: Offer, url: str) -> None:
        self._request, self._offer = request, offer
        self._visitor: Visitor = request.scope["visitor"]
        self._outputs = Outputs(self._visitor, url)

    async def on_message_send(self, params: wire.SendMessageRequest, context: ServerCallContext) -> wire.Task:
        with _refusing(params):
            view = await self._take(params)
            task = await view.now()
            while not params.configuration.return_immediately and task.status.state not in _AT_REST:
                async for _ in _until_rest(view):
                    pass
                task = await view.now()
            return task

    async def on_message_send_stream(
        self, params: wire.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _refusing(params):
            view = await self._take(params)
            yield (task := await view.now())
            if task.status.state not in _AT_REST:
                async for update in _until_rest(view):
                    yield update

    async def on_subscribe_to_task(
        self, params: wire.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _refusing(params):
            view = await self._find(params.id)
            if (task := await view.now()).status.state in TERMINAL_TASK_STATES:
                raise errors.UnsupportedOperationError(f"Task {task.id} has ended. Read it with GetTask.")
            yield task
            async for update in view.updates():
                yield update

    async def on_get_task(self, params: wire.GetTaskRequest, context: ServerCallContext) -> wire.Task:
        with _refusing(params):
            return await (await self._find(params.id)).now()

    async def on_list_tasks(self, params: wire.ListTasksRequest, context: ServerCallContext) -> wire.ListTasksResponse:
        with _refusing(params):
            status = (await self._params_as_sent()).get("status") or TaskState.TASK_STATE_UNSPECIFIED
            if status not in (*TaskState.keys(), *TaskState.values()):  # The SDK takes it for no filter.
                raise RetinueError("invalid", f"`status` must be one of: {', '.join(TaskState.keys())}.")
            return await list_tasks(replace(self._outputs, inline_bytes=0), self._offer, params)

    async def on_cancel_task(self, params: wire.CancelTaskRequest, context: ServerCallContext) -> wire.Task:
        with _refusing(params):
            view = await self._find(params.id)
            if view.summary and view.summary.status != "live":
                raise errors.TaskNotCancelableError(f"Task {view.session} has ended. Read it with GetTask.")
            if (await self._visitor.abort(view.session)).status == "live":
                with contextlib.suppress(TimeoutError):  # Its abort handlers may take long.
                    await asyncio.wait_for(self._visitor.result(view.session), limits.A2A_CANCEL_WAIT)
            return await view.now()

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card. The agent card has everything.")

    async def _refuse_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push

    async def _find(self, task: str) -> TaskView:
        name, view = self._offer.name, TaskView(self._outputs, self._visitor.own_session(task))
        with ignoring("unknown_session"):
            await view.read_summary()
            if view.summary and view.summary.name:
                if is_of(self._offer, view.summary):
                    return view
            elif view.session.startswith(self._visitor.own_session(id_prefix(name))):
                await self._visitor.get(view.session)
                return view
        raise RetinueError("unknown_session", f"{name} has no task {task[:200]!r}. Check the id, and whose task it is.")

    async def _take(self, params: wire.SendMessageRequest) -> TaskView:
        message = params.message
        self._outputs = replace(self._outputs, modes=params.configuration.accepted_output_modes)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError(_NO_PUSH)
        if not (self._outputs.accepts(TEXT) or self._outputs.accepts(JSON)):
            raise errors.ContentTypeNotSupportedError(f"A result is {TEXT} or {JSON}. Accept one of them.")
        if message.role != wire.Role.ROLE_USER:
            raise RetinueError("invalid", "The `role` of a client's message must be ROLE_USER.")
        # All that is made up for a message follows from this, so its repeat is the same request.
        key = digest(self._visitor.person, self._offer.name, message.message_id)
        return await (self._answer(message, key) if message.task_id else self._start(message, key))

    async def _start(self, message: wire.Message, key: str) -> TaskView:
        visitor, offer, context = self._visitor, self._offer, message.context_id or f"a2a-{key}"
        if message.context_id and await self._owner_of(context) not in (None, offer.name):
            raise errors.TaskNotFoundError(
                f"{offer.name} has no context {context!r}. Leave `contextId` out for a new one."
            )
        pieces = await self._pieces(message)
        chosen, trace = id_prefix(offer.name) + key, self._request.headers.get(TRACE_HEADER)
        if isinstance(offer, AgentSummary):
            brief = messages.brief_of(pieces)
            session = await visitor.delegate(offer.name, brief, session=chosen, traceparent=trace, thread=context)
        else:
            given, labels = messages.input_of(offer, pieces), {CONTEXT_LABEL: context}
            session = await visitor.start_mission(offer.name, given, session=chosen, traceparent=trace, labels=labels)
        return TaskView(self._outputs, session, context)

    async def _owner_of(self, context: str) -> str | None:
        with ignoring("unknown_thread"):
            return next(iter((await self._visitor.describe_thread(context)).agents), None)
        runs = await self._visitor.sessions(labels={CONTEXT_LABEL: context}, limit=1)
        return next((run.name for run in runs.sessions), None)

    async def _answer(self, message: wire.Message, key: str) -> TaskView:
        """The decision's note names the message, so that a repeat of it does not answer the next question."""
        visitor, view, note = self._visitor, await self._find(message.task_id), f"A2A message {key}"
        if view.context and message.context_id not in ("", view.context):
            raise RetinueError("invalid", f"Task {view.session} is in the context {view.context}. Give that, or none.")
        # In this order: if the next question is open already, the receipt has the answer to the last.
        questions = (await waiting_in(visitor, view.session)).questions
        if view.summary and any(each.note == note for each in (await visitor.receipt(view.session)).decisions):
            return view
        if not questions or (view.summary and view.summary.ended):
            raise errors.UnsupportedOperationError(
                f"Task {view.session} asks you nothing. For a new task in its context, leave `taskId` out."
            )
        answer = messages.answer_of(await self._pieces(message))
        choice: Choice = "reject" if answer is None else "answer"
        decision = DecideRequest(questions[0].id, visitor.token, choice, answer=answer, note=note, key=key)
        await visitor.relay(verbs.INBOX_DECIDE, decision)
        return view

    async def _pieces(self, message: wire.Message) -> list[messages.Piece]:
        return await messages.pieces_of(self._visitor, message, (await self._params_as_sent())["message"]["parts"])

    async def _params_as_sent(self) -> dict[str, Any]:
        return (await self._request.json()).get("params") or {}


async def _until_rest(view: TaskView) -> AsyncGenerator[Event, None]:
    async with contextlib.aclosing(view.updates()) as updates:
        async for update in updates:
            yield update
            if isinstance(update, wire.TaskStatusUpdateEvent) and update.status.state in _AT_REST:
                return
