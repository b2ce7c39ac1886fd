"""A session as an A2A task: as it stands, and as updates. All of it is read from the system's record."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from a2a import types as wire
from a2a.types import TaskState

from retinue_console.a2a.artifacts import Outputs, text_artifact
from retinue_console.conversations import WAITS_FOR_A_PERSON, Offer, Waiting, follow, ignoring, waiting_in
from retinue_console.gateway import Visitor
from retinue_console.ids import digest
from retinue_proto import verbs
from retinue_proto.api import Result
from retinue_proto.finding import MissionSummary
from retinue_proto.reports import SessionSummary
from retinue_proto.streams import StreamEvent, TextPage, TextRequest
from retinue_proto.tasks import ROOT_TASK

Update = wire.TaskStatusUpdateEvent | wire.TaskArtifactUpdateEvent

CONTEXT_LABEL = "a2a_context"  # A mission has no thread, so its sessions have their context as a label.
STATES = {
    "live": TaskState.TASK_STATE_WORKING,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "aborted": TaskState.TASK_STATE_CANCELED,
    "refused": TaskState.TASK_STATE_REJECTED,
    "failed": TaskState.TASK_STATE_FAILED,
    "faulted": TaskState.TASK_STATE_FAILED,
    "orphaned": TaskState.TASK_STATE_FAILED,
}


def id_prefix(name: str) -> str:
    """It shows whose a session is while that has no root: it is still queued, or was refused."""
    return f"a2a-{digest(name)[:8]}-"


def is_of(offer: Offer, summary: SessionSummary) -> bool:
    """An agent and a mission may have the same name."""
    return summary.name == offer.name and (summary.kind == "mission") == isinstance(offer, MissionSummary)


def context_of(summary: SessionSummary) -> str:
    return summary.thread or summary.labels.get(CONTEXT_LABEL) or summary.session


@dataclass
class TaskView:
    """What one client has been told of a session."""

    outputs: Outputs
    session: str
    context: str = ""  # A queued session's is known only to the request that started it.
    summary: SessionSummary | None = None
    _waiting = Waiting()
    # The root's reply that the client holds. Later ones replace it, and the result replaces the last.
    _reply = 0
    _pieces: list[str] | None = None

    @property
    def _visitor(self) -> Visitor:
        return self.outputs.visitor

    async def read_summary(self) -> None:
        with ignoring("unknown_session"):
            self.summary = await self._visitor.summary(self.session)
            self.context = self.context or context_of(self.summary)

    async def now(self, with_artifacts: bool = True) -> wire.Task:
        self._waiting = await waiting_in(self._visitor, self.session)
        result = await self._visitor.get(self.session)
        if self.summary is None or self.summary.status != result.status:
            await self.read_summary()
        status = self._status(result, (self.summary.ended or self.summary.started) if self.summary else None)
        task = wire.Task(id=self.session, context_id=self.context, status=status)
        if with_artifacts and result.status == "completed":
            task.artifacts.extend(await self.outputs.artifacts_of(result.result))
        elif with_artifacts and result.status == "live" and (text := await self._latest_reply()):
            self._pieces = [text]
            task.artifacts.append(text_artifact(text))
        return task

    async def updates(self) -> AsyncGenerator[Update, None]:
        """Those after `now`, to the task's end."""
        told = self._reply
        async with contextlib.aclosing(follow(self._visitor, self.session, self._waiting)) as events:
            async for event in events:
                if not self.context:
                    await self.read_summary()
                if isinstance(event, Waiting):
                    self._waiting = event
                    yield self._status_update(Result(self.session, "live"))
                elif event.result:
                    for update in await self._last_artifacts(event.result):
                        yield update
                    yield self._status_update(event.result)
                elif event.task == ROOT_TASK and event.type in ("text", "reset") and event.reply > told:
                    yield self._text_update(event)

    async def _latest_reply(self) -> str:
        page, text, self._reply = TextPage([], "", True), "", 0
        with ignoring("unknown_session"):
            while page.has_more:
                reply = await self._visitor.relay(verbs.SESSION_TEXT, TextRequest(self.session, page.cursor))
                page = msgspec.json.decode(reply, type=TextPage)
                for event in page.events:
                    if event.task == ROOT_TASK and event.type == "text":
                        text, self._reply = event.text or text, self._reply + 1
        return text

    def _text_update(self, event: StreamEvent) -> Update:
        """The protocol cannot take text back, but an update that does not append replaces the whole artifact."""
        if not event.offset or self._pieces is None:
            self._pieces = []
        self._pieces.append(event.text)
        return self._artifact_update(text_artifact(event.text), append=event.offset > 0)

    async def _last_artifacts(self, result: Result) -> list[Update]:
        if result.status != "completed":
            return [self._artifact_update(text_artifact(""), last=True)] if self._pieces else []
        first, *files = await self.outputs.artifacts_of(result.result)
        is_sent = bool(self._pieces) and first == text_artifact("".join(self._pieces or ()))
        closing = self._artifact_update(text_artifact("") if is_sent else first, append=is_sent, last=True)
        return [closing, *(self._artifact_update(file, last=True) for file in files)]

    def _artifact_update(self, artifact: wire.Artifact, append: bool = False, last: bool = False) -> Update:
        return wire.TaskArtifactUpdateEvent(
            task_id=self.session, context_id=self.context, artifact=artifact, append=append, last_chunk=last
        )

    def _status_update(self, result: Result) -> Update:
        status = self._status(result, datetime.now(UTC).isoformat())
        return wire.TaskStatusUpdateEvent(task_id=self.session, context_id=self.context, status=status)

    def _status(self, result: Result, at: str | None) -> wire.TaskStatus:
        status = wire.TaskStatus(state=STATES[result.status])
        if error := result.error:
            status.message.CopyFrom(self._message("end", f"{error.code}: {error.message}"))
            status.message.metadata.update({"code": error.code})
        elif result.status == "live" and self._waiting.questions:
            question = self._waiting.questions[0]
            status.state, at = TaskState.TASK_STATE_INPUT_REQUIRED, question.opened
            status.message.CopyFrom(self._message(str(question.task), question.question or ""))
        elif result.status == "live" and self._waiting.for_person:
            status.message.CopyFrom(self._message("waits", WAITS_FOR_A_PERSON))
        if at:
            status.timestamp.FromJsonString(at)
        return status

    def _message(self, about: str, text: str) -> wire.Message:
        return wire.Message(
            message_id=f"{self.session}-{about}",
            task_id=self.session,
            context_id=self.context,
            role=wire.Role.ROLE_AGENT,
            parts=[wire.Part(text=text)],
        )
