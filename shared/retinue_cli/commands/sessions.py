"""The commands that show a session's graph, or act on sessions."""

import typer
from rich.filesize import decimal

from retinue import Client, Frame
from retinue_cli.connect import Destination
from retinue_cli.follow.displays import draw, plain_console
from retinue_cli.follow.follower import Follower
from retinue_cli.follow.tree import TaskTree
from retinue_cli.output import counted, report, report_json, say
from retinue_core.formats.durations import parse_duration
from retinue_core.retention import pruning
from retinue_proto import limits
from retinue_proto.base import RetinueError


def graph(target: Destination, session: str, watch: bool, json: bool) -> None:
    if watch:
        target.call(lambda client: _watch(target, client, session, json))
    else:
        target.call(lambda client: _show(client, session, json))


def abort(target: Destination, session: str, json: bool) -> None:
    result = target.call(lambda client: client.abort(session))
    if json:
        report_json(result)
    elif result.status == "live":
        report(f"Session {session} is being aborted.")
    elif result.status == "aborted":
        report(f"Session {session} is aborted.")
    else:
        report(f"Session {session} had already ended: {result.status}. Any background work is aborted.")


def pause(target: Destination, session: str, paused: bool, json: bool) -> None:
    summary = target.call(lambda client: client.pause(session) if paused else client.resume(session))
    if not summary.live_tasks:
        raise RetinueError("invalid", f"Session {session} has no live task. It ended: {summary.status}.")
    if json:
        report_json(summary)
    elif summary.paused != paused:
        report(f"That is stored, and takes effect on session {session} when a scheduler is running.")
    elif paused:
        report(f"Session {session} is paused. Running steps finish, and deadlines keep counting.")
    else:
        report(f"Session {session} goes on.")


def retry(target: Destination, session: str, new_session: str | None, json: bool) -> None:
    started = target.call(lambda client: client.retry(session, new_session=new_session))
    if json:
        report_json({"session": started})
    else:
        report(started)
        say(f"Follow it with `{target.command_line('graph', started, '--watch')}`.")


def prune(target: Destination, older_than: str, json: bool) -> None:
    try:
        seconds = parse_duration(older_than)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--older-than") from None
    done = target.call_as_service(lambda stores: pruning.prune(stores, seconds))
    if json:
        report_json(done)
    else:
        forgotten = f"{counted(done.sessions, 'session')} and {counted(done.values, 'large value')}"
        report(f"Forgot {forgotten}. The broker holds {decimal(done.freed_bytes)} less.")


async def _show(client: Client, session: str, json: bool) -> None:
    frame = await client.graph(session)
    if json:
        report_json({"seq": frame.seq, "value": frame.value})
    elif frame.value["tasks"]:
        tree = TaskTree()
        tree.update(frame.value["tasks"])
        wanted = tree.undescribed(row.task for row in tree.rows(limits.TRACED_TASKS))
        tree.learn(await client.describe(session, sorted(wanted)))
        console = plain_console()
        console.print(draw(tree, limits.TRACED_TASKS, console), soft_wrap=not console.is_terminal)
    else:
        await _report_ending(client, session)


async def _watch(target: Destination, client: Client, session: str, json: bool) -> None:
    async with client.watch(session) as watch:
        if not watch.seq:
            say(f"Session {session} has not started. Waiting for it.")
        if json:
            report_json(Frame(watch.seq, watch.value, []))
            async for frame in watch:
                report_json(frame)
        else:
            follower = Follower(client, session, watch, target.command_line, decider=None)
            await follower.until(follower.closed())
            await _report_ending(client, session)


async def _report_ending(client: Client, session: str) -> None:
    report(f"Session {session} has no live task. It ended: {(await client.get(session)).status}.")
