"""A conversation in a thread: each line of standard input is a turn."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from retinue import Client
from retinue_cli.follow.follower import Follower
from retinue_cli.follow.keyboard import read_line
from retinue_cli.follow.replies import Replies
from retinue_cli.follow.requests import CommandLine, ask
from retinue_cli.follow.submission import how_it_ended
from retinue_cli.output import counted, say
from retinue_cli.signals import next_ctrl_c
from retinue_cli.thread_views import as_lines, pages
from retinue_core.formats.fields import random_session
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.lines import check_next_turn
from retinue_proto.threads import ThreadMessage

_RECALLED_MESSAGES = 10


@dataclass(frozen=True)
class Chat:
    agent: str
    thread: str
    attached: dict[str, Any]  # What each message carries beside its text.
    command_line: CommandLine

    async def hold(self, client: Client) -> None:
        """Until the end of the input."""
        live = await self._recall(client)
        if os.isatty(0):
            say("Ctrl-C aborts a turn, and Ctrl-D leaves.")
        with suppress(EOFError):
            if live:
                await self._follow(client, live)
            while True:
                if message := await read_line("\n> ", typed_ahead=True):
                    await self._send(client, message)

    async def _recall(self, client: Client) -> str | None:
        """Show the thread's latest messages, and give the session of its live turn."""
        try:
            known = await client.describe_thread(self.thread)
        except RetinueError as error:
            if error.code != "unknown_thread":
                raise
            return None
        check_next_turn(self.thread, known.agents, 0, self.agent)
        say(f"The thread {self.thread} has {counted(known.turns, 'turn')}.")
        live, latest = known.latest if known.is_live else None, deque[ThreadMessage](maxlen=_RECALLED_MESSAGES)
        try:
            async for page in pages(client, self.thread):
                # The live turn's replies come from its stream.
                said = (each for each in page.messages if each.role == "user" or each.session != live)
                latest += (each for each in said if each.role != "tool" and each.content)
        except RetinueError as error:
            if error.code != "forbidden":
                raise
            say(f"Its messages are not shown. {error.message}")
        for message in latest:
            say(as_lines(message.role, message.content, limits.SHOWN_CHARACTERS))
        return live

    async def _send(self, client: Client, message: str) -> None:
        session = random_session()
        await self._follow(
            client,
            session,
            lambda: client.delegate(self.agent, message, session=session, thread=self.thread, **self.attached),
        )

    async def _follow(self, client: Client, session: str, start: Callable[[], Awaitable[object]] | None = None) -> None:
        async def abort_on_ctrl_c() -> None:
            await pressed.wait()
            try:
                await client.abort(session)
            except RetinueError as error:
                replies.say(f"{error.message} Ctrl-C again leaves.")

        replies = Replies()
        with next_ctrl_c() as pressed:
            async with client.watch(session) as watch:
                if start:
                    await start()
                aborter = asyncio.create_task(abort_on_ctrl_c())
                try:
                    follower = Follower(client, session, watch, self.command_line, ask, replies)
                    result = await follower.until(replies.tell(client.stream(session)))
                except (EOFError, asyncio.CancelledError):
                    say(f"The turn is still live, as session {session}. Come back to the thread to go on with it.")
                    raise
                finally:
                    aborter.cancel()
        if result.status != "completed":
            say("The turn is aborted." if result.status == "aborted" and pressed.is_set() else how_it_ended(result))
