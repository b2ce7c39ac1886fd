"""Shows the graph of a session that was started elsewhere, once or until it closes."""

from retinue import Client, Frame
from retinue_cli.follow.displays import draw, plain_console
from retinue_cli.follow.follower import Follower, note_turn
from retinue_cli.follow.requests import CommandLine
from retinue_cli.follow.tree import TaskTree
from retinue_cli.output import report, report_json, say
from retinue_proto import limits


async def show_graph(client: Client, session: str, json: bool) -> None:
    frame = await client.graph(session)
    if json:
        report_json({"seq": frame.seq, "value": frame.value})
    elif frame.value["tasks"]:
        tree = TaskTree()
        tree.update(frame.value["tasks"])
        wanted = tree.undescribed(row.task for row in tree.rows(limits.TRACED_TASKS))
        tree.learn(await client.describe(session, sorted(wanted)))
        await note_turn(client, session, tree)
        console = plain_console()
        console.print(draw(tree, limits.TRACED_TASKS, console), soft_wrap=not console.is_terminal)
    else:
        await _report_ending(client, session)


async def watch_graph(client: Client, session: str, json: bool, command_line: CommandLine) -> None:
    async with client.watch(session) as watch:
        if not watch.seq:
            say(f"Session {session} has not started. Waiting for it.")
        if json:
            report_json(Frame(watch.seq, watch.value, []))
            async for frame in watch:
                report_json(frame)
        else:
            follower = Follower(client, session, watch, command_line, decider=None)
            await follower.until(follower.closed())
            await _report_ending(client, session)


async def _report_ending(client: Client, session: str) -> None:
    report(f"Session {session} has no live task. It ended: {(await client.get(session)).status}.")
