import fcntl
import os
import pty
import termios

import pytest
from rich.console import Console

from retinue_cli.follow.displays import draw
from retinue_cli.follow.tree import TaskTree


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


class Terminal:
    def __init__(self, launch, *args):
        self._ours, theirs = pty.openpty()
        self.process = launch(
            *args,
            env={"TERM": "xterm"},
            stdin=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._unread = b""

    def expect(self, text):
        while text.encode() not in self._unread:
            self._unread += os.read(self._ours, 65536)
        self._unread = self._unread.partition(text.encode())[2]

    def reply(self, prompt, line):
        self.expect(prompt)
        os.write(self._ours, f"{line}\n".encode())

    def close(self):
        os.close(self._ours)


@pytest.fixture
def delegate(launch, system):
    terminals = []

    def on_a_terminal(*args):
        terminals.append(Terminal(launch, "delegate", *args, "--data", system.data))
        return terminals[-1]

    yield on_a_terminal
    for terminal in terminals:
        terminal.close()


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
