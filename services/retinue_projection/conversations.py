"""Threads, and what a session has said so far, on the API."""

import msgspec

from retinue_core.auth.tokens import identify
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import read_cursor
from retinue_core.formats.messages import thread_message
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_projection.records import TaskRecord
from retinue_projection.sessions import Sessions
from retinue_projection.threads import LAST_POSITION
from retinue_projection.turns import TurnReader, shown
from retinue_proto import events as ev
from retinue_proto import limits, threads, verbs
from retinue_proto.base import RetinueError, size_of
from retinue_proto.conversation import Reply
from retinue_proto.streams import StreamEvent, TextPage, TextRequest, is_call
from retinue_proto.subjects import check_thread

_reply = msgspec.json.Decoder(Reply).decode


class ConversationVerbs:
    def __init__(self, sessions: Sessions, stores: Stores, turns: TurnReader) -> None:
        self._sessions = sessions
        self._history, self._threads = sessions.history, sessions.history.threads
        self._stores, self._catalogs = stores, Catalogs(stores)
        self._turns = turns

    @handles(verbs.THREAD_DESCRIBE)
    async def _describe(self, request: threads.ThreadName) -> threads.ThreadSummary:
        return await self._find(request.thread, request.token)

    @handles(verbs.THREADS_LIST)
    async def _list(self, request: threads.ThreadsRequest) -> threads.ThreadList:
        await self._check(request.token)
        await make_room()
        before = read_cursor(request.before) or LAST_POSITION
        found = await self._threads.summaries_before(before, request.limit + 1, request.prefix)
        page = found[: request.limit]
        return threads.ThreadList([each for _, each in page], str(page[-1][0]) if len(found) > len(page) else None)

    @handles(verbs.THREAD_GET)
    async def _get(self, request: threads.ThreadRequest) -> threads.ThreadPage:
        """It takes a token, because it shows arguments and evidence."""
        thread = await self._find(request.thread, request.token)
        position, _, count = (request.after or "").partition("-")
        first_turn, messages_read = read_cursor(position) or 0, read_cursor(count) or 0
        messages, size, cursor = list[threads.ThreadMessage](), 0, None
        await make_room()
        for row in shown(await self._threads.turns(thread.thread)):
            if len(messages) >= limits.PAGE_ITEMS or size >= limits.PAGE_BYTES:
                break
            if row.position >= first_turn:
                turn = await self._turns.read(row)
                if new := turn.messages[messages_read if row.position == first_turn else 0 :]:
                    messages += [thread_message(each.session, each.turn) for each in new]
                    size, cursor = size + turn.size, f"{row.position}-{len(turn.messages)}"
        await make_room(size)
        return threads.ThreadPage(
            thread.thread, thread.agent, messages, cursor, thread.latest if thread.is_live else None
        )

    @handles(verbs.SESSION_TEXT)
    async def _text(self, request: TextRequest) -> TextPage:
        view, seq = await self._sessions.started(request.session), read_cursor(request.after) or 0
        end, events, size = view.seq, list[StreamEvent](), 0
        await make_room()
        commits = await self._history.commits_after(view.id, seq, limits.PAGE_ITEMS) if seq < end else []
        named = (event for commit in commits for event in commit.events)
        ids = {event.task for event in named if isinstance(event, ev.TaskCreated | ev.TaskRefused | ev.TaskEnded)}
        records = await self._history.tasks(view.id, list(ids)) if ids else []
        calls = {record.id: record for record in records if is_call(record.kind, record.call)}
        for commit in commits:
            if size > limits.PAGE_BYTES:
                break
            seq = commit.seq
            for event in commit.events:
                if isinstance(event, ev.StepRecorded):
                    for entry in (entry for entry in event.entries if entry.is_streamed):
                        text = _reply(await self._stores.blobs.read(entry.value)).text
                        size += size_of(entry.value)
                        events.append(StreamEvent(view.id, event.task, 0, "text", text))
                elif call := calls.get(getattr(event, "task", 0)):
                    events += _stream_events_of(view.id, call, event)
        await make_room(size)
        return TextPage(events, str(seq), bool(commits) and seq < end)

    async def _check(self, token: str | None) -> None:
        if token is not None:
            await identify(self._stores, self._catalogs, token)
        await self._sessions.reader.catch_up()

    async def _find(self, thread: str, token: str | None) -> threads.ThreadSummary:
        check_thread(thread)
        await self._check(token)
        if summary := await self._threads.summary(thread):
            return summary
        raise RetinueError("unknown_thread", f"There is no thread {thread!r}. One begins with its first turn.")


def _stream_events_of(session: str, call: TaskRecord, event: ev.Event) -> list[StreamEvent]:
    told = []
    if isinstance(event, ev.TaskCreated | ev.TaskRefused):
        told.append(StreamEvent(session, call.parent, 0, "tool_call", call=call.id, name=call.name))
    if isinstance(event, ev.TaskEnded | ev.TaskRefused) and call.outcome:
        status = call.outcome.status
        told.append(StreamEvent(session, call.parent, 0, "tool_result", call=call.id, name=call.name, status=status))
    return told
