import contextlib
import functools
import threading

import pytest
from rich.console import Console

from cli.terminal import Terminal
from deployment.composed import Composed
from retinue.testing import ScriptedReply
from retinue_cli.broker.search import find_broker
from retinue_cli.follow.displays import draw
from retinue_cli.follow.tree import TaskTree
from retinue_core.config.settings import Settings
from support.waiting import until


def node(id, owner, kind="tool", status="running"):
    fields = {"id": id, "kind": kind, "conversationId": 0, "abortRequested": False, "state": {"status": status}}
    return str(id), fields | ({"owner": owner} if owner else {})


def test_a_large_tree_is_cut_to_fit_and_keeps_what_waits_for_a_person():
    crowd = [node(id, 1, status="pending") for id in range(2, 5000)]
    tree = TaskTree()
    tree.update(dict([node(1, None, "agent", "waiting"), *crowd, node(5000, 4999, "approval", "waiting")]))
    tree.tasks[1].name = "[red]x\x1b[2J\n" + "長" * 100
    console = Console(width=40, force_terminal=True, color_system=None)
    with console.capture() as screen:
        console.print(draw(tree, 5, console))
    root, *rest = screen.get().splitlines()
    assert root.startswith("◌ agent [red]x\\u001b[2J\\n")
    assert root.endswith("…  +4,995 more")
    assert rest == [
        "├ ○ tool  pending",
        "├ ○ tool  pending",
        "└ ○ tool  pending",
        "  └ ? approval  waits for a person",
        "5,000 tasks: 4,998 pending, 2 waiting",
    ]


@pytest.fixture
def delegate(on_a_terminal):
    return functools.partial(on_a_terminal, "delegate")


def test_an_approval_is_asked_for_until_the_reply_makes_sense(delegate):
    terminal = delegate("refunder", 7)
    terminal.expect('refund {"amount": 7}')
    terminal.reply("approve or reject?", "perhaps")
    terminal.reply("approve or reject?", "y")
    assert terminal.process.communicate()[0] == "7\n"


def test_a_question_is_answered_at_the_prompt(delegate):
    terminal = delegate("asker", "Where?")
    terminal.reply("Your answer", "Zürich")
    assert terminal.process.communicate()[0] == "Zürich\n"


async def test_a_prompt_gives_way_when_somebody_else_decides(delegate, system):
    terminal = delegate("refunder", 8, "--session", "elsewhere")
    terminal.expect("approve or reject?")
    async with system.client() as client:
        await client.approve("elsewhere-3")
    assert terminal.process.communicate()[0] == "8\n"


def test_text_is_shown_as_it_is_written_and_stdout_holds_only_the_result(delegate, server):
    go_on = threading.Event()
    server.script = [ScriptedReply(pieces=["[red]First \x1b[2J", go_on, " second"])]
    terminal = delegate("talker", "Go")
    terminal.expect("[red]First \\u001b[2J")
    go_on.set()
    assert terminal.process.communicate()[0] == "[red]First \\u001b[2J second\n"


@pytest.mark.slow
async def test_a_steering_message_shows_the_text_of_the_turn_that_it_joins(delegate, server, client, name):
    go_on = threading.Event()
    wait = ScriptedReply(calls=[("wait_for_signal", {"name": "go"})])
    server.script = [wait, ScriptedReply(pieces=["Both ", go_on, "heard"])]
    first = await client.delegate("talker", "One", thread=name)
    await until(lambda: server.requests)
    terminal = delegate("talker", "Two", "--thread", name, "--when-busy", "steer")
    terminal.expect(f"It waits for its turn in the thread {name}.")
    await client.send(first, "go")
    terminal.expect("Both")
    go_on.set()
    assert terminal.process.communicate()[0] == "Both heard\n"


@pytest.mark.slow
def test_delegate_works_on_a_broker_that_denies_the_text_subject(launch, project, tmp_path):
    composed = Composed(find_broker(fetch=Settings.load().fetch_broker), project, tmp_path)
    composed.broker.config = composed.broker.config.replace("retinue.text.", "retinue.other.")
    command = functools.partial(
        launch, "delegate", "echo", "Hi", env={"RETINUE_NATS_URL": composed.url, "TERM": "xterm"}
    )
    with composed, contextlib.closing(Terminal(command)) as terminal:
        terminal.expect("permissions violation")
        assert (terminal.process.communicate()[0], terminal.process.returncode) == ("Hi\n", 0)
