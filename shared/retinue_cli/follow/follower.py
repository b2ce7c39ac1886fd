"""Keeps a display up to date with a watch, and brings up each request as it opens."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import TypeVar

from retinue import Client
from retinue.watch import Watch
from retinue_cli.follow.displays import Display, Redrawn, display_for_stderr
from retinue_cli.follow.requests import CommandLine, in_words, ways_to_decide
from retinue_cli.follow.tree import TaskNode, TaskTree
from retinue_cli.output import counted
from retinue_core.bus.waits import wait_at_most
from retinue_proto import limits
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError
from retinue_proto.subjects import request_id
from retinue_proto.tasks import ROOT_TASK

_REDRAW_SECONDS = 0.08
_RECHECK_SECONDS = 2.0

T = TypeVar("T")
# Decides a request, or returns False to leave it open.
Decider = Callable[[Client, OpenRequest], Awaitable[bool]]


async def note_turn(client: Client, session: str, tree: TaskTree) -> None:
    """Only `why` tells a session that waits for its turn from one that waits for a worker."""
    if (root := tree.tasks.get(ROOT_TASK)) and root.status == "pending":
        for task in (await client.why(session)).tasks:
            if task.waits_for == "turn":
                root.note = task.reason


class Follower:
    def __init__(
        self,
        client: Client,
        session: str,
        watch: Watch,
        command_line: CommandLine,
        decider: Decider | None,
        display: Display | None = None,
    ) -> None:
        self._tree = TaskTree()
        self._client = client
        self._session = session
        self._watch = watch
        self._command_line = command_line
        self._decider = decider
        self._display = display or display_for_stderr()
        self._changed = asyncio.Event()
        self._brought_up: set[int] = set()
        self._signals: set[str] = set()  # Those for which it has shown the `send` command.
        self._has_contact = True
        self._created = 0  # Frames tell of tasks that come and go between two pictures.

    async def until(self, ending: Awaitable[T]) -> T:
        """Follow until `ending`, and leave the last picture on the screen."""
        try:
            async with asyncio.TaskGroup() as tasks:
                reader, painter = tasks.create_task(self._read_frames()), tasks.create_task(self._keep_showing())
                result = await ending
                painter.cancel()
                # The last frames may be a moment behind the result, and background work has no last frame yet.
                await asyncio.wait([reader], timeout=4 * _REDRAW_SECONDS)
                reader.cancel()
            with suppress(TimeoutError, RetinueError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    # Frames that were collapsed never told of some tasks.
                    self._created = (await self._client.summary(self._session)).tasks
                    await self._show()
            return result
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._display.hold(self._tree)

    async def quoting(self, sessions: Iterable[str], ending: Awaitable[T]) -> T:
        """Until `ending`, a terminal shows what the root of each session in turn is writing. Nothing depends on it."""
        if not isinstance(display := self._display, Redrawn):
            return await ending
        quoter = asyncio.create_task(self._quote(sessions, display))
        try:
            return await ending
        finally:
            quoter.cancel()
            display.draft = ""  # The result takes its place.

    async def _quote(self, sessions: Iterable[str], display: Redrawn) -> None:
        for session in sessions:
            with suppress(RetinueError):
                async with aclosing(self._client.stream(session)) as events:
                    async for event in events:
                        if event.task == ROOT_TASK and event.type in ("text", "reset"):
                            display.draft = (display.draft if event.offset else "") + event.text
                            self._changed.set()

    async def closed(self) -> None:
        """Returns once the session has no live task."""
        while not self._watch.seq or self._watch.value["tasks"]:
            await asyncio.sleep(_REDRAW_SECONDS)

    async def _read_frames(self) -> None:
        async for frame in self._watch:
            added = (op["value"]["id"] for op in frame.ops if op["op"] == "add")
            self._created = max([self._created, *added])
            self._changed.set()

    async def _keep_showing(self) -> None:
        recheck_at = time.monotonic() + _RECHECK_SECONDS
        while True:
            self._changed.clear()
            began = time.monotonic()
            if recheck := began >= recheck_at:
                recheck_at = began + _RECHECK_SECONDS
            try:
                await self._show(recheck)
                spent = time.monotonic() - began
                self._bring_up_signals()
                await self._bring_up_requests()
                self._has_contact = True
            except RetinueError as error:
                if error.code == "unavailable" and self._has_contact:
                    self._display.say(f"{error.message} Still trying.")
                self._has_contact, spent = False, 0.0
            # A large graph is redrawn less often, which leaves the machine to the work.
            await asyncio.sleep(min(max(_REDRAW_SECONDS, 3 * spent), _RECHECK_SECONDS))
            await wait_at_most(_RECHECK_SECONDS, self._changed)

    async def _show(self, recheck: bool = False) -> None:
        self._tree.update(self._watch.value["tasks"], self._created)
        shown = self._display.shown(self._tree)
        wanted = self._tree.undescribed(shown)
        if recheck:  # No frame says that a task is blocked.
            wanted |= {task.id for task in shown if task.is_live}
        self._tree.learn(await self._client.describe(self._session, sorted(wanted)))
        if recheck:  # Every turn waits for a moment, which is not worth a word.
            await note_turn(self._client, self._session, self._tree)
        self._display.show(self._tree)

    def _bring_up_signals(self) -> None:
        for name in (task.name for task in self._tree.tasks.values() if task.is_open_signal and task.name):
            if name not in self._signals and len(self._signals) < limits.SHOWN_REQUESTS:
                self._signals.add(name)
                command = self._command_line("send", self._session, name, "VALUE")
                self._display.say(f"It waits for the signal {name}.\n  $ {command}")

    async def _bring_up_requests(self) -> None:
        new = [task for task in self._tree.tasks.values() if task.is_open_request and task.id not in self._brought_up]
        if not new:
            return
        try:
            mine = {request.task: request for request in await self._client.inbox(self._session)}
        except RetinueError as error:
            if error.code != "forbidden":
                raise
            mine = {}
        self._brought_up.update(task.id for task in new)
        listed = 0
        for task in new:
            if not self._is_open(task):
                continue
            if self._decider and task.id in mine:
                await self._put_to(self._decider, task, mine[task.id])
            elif (listed := listed + 1) <= limits.SHOWN_REQUESTS:
                unreadable = f"{request_id(self._session, task.id)} waits for somebody whose token may decide it."
                self._display.say(in_words(mine[task.id], self._command_line) if task.id in mine else unreadable)
                self._say_how(task)
        if listed > limits.SHOWN_REQUESTS:
            self._display.say(
                f"{counted(listed - limits.SHOWN_REQUESTS, 'more request')}: see `{self._command_line('inbox')}`."
            )

    async def _put_to(self, decider: Decider, task: TaskNode, request: OpenRequest) -> None:
        self._display.hold(self._tree)
        self._display.say(in_words(request, self._command_line))
        deciding = asyncio.ensure_future(decider(self._client, request))
        try:
            while not deciding.done() and self._is_open(task):
                await asyncio.wait([deciding], timeout=_REDRAW_SECONDS)
            # Our own decision can show in the graph before its reply comes.
            await asyncio.wait([deciding], timeout=4 * _REDRAW_SECONDS)
        finally:
            deciding.cancel()
            await asyncio.wait([deciding])
        if deciding.cancelled():
            self._display.say(f"{request.id} is no longer open.")
        elif not deciding.result() and self._is_open(task):
            self._say_how(task)

    def _say_how(self, task: TaskNode) -> None:
        self._display.say(ways_to_decide(task.kind, request_id(self._session, task.id), self._command_line))

    def _is_open(self, task: TaskNode) -> bool:
        return str(task.id) in self._watch.value["tasks"]
