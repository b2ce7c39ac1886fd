import re
import shlex
import threading

import pytest

from retinue import Result
from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_cli.follow.replies import Replies
from retinue_proto.streams import StreamEvent
from support.scripts import calls, told
from support.waiting import open_requests

CTRL_C, CTRL_D, PROMPT = "\x03", "\x04", "\n> "


def text(words, reply=1, task=1):
    return StreamEvent("s", task, 1, "text", words, reply)


RESET, CALL = StreamEvent("s", 1, 1, "reset", reply=1), StreamEvent("s", 1, 0, "tool_call", call=2, name="look")


@pytest.mark.parametrize(
    ("events", "result", "printed"),
    [
        ([], "From Python", "From Python\n"),
        ([], {"a": 1}, '{\n  "a": 1\n}\n'),
        ([text("Hel"), text("lo")], "Hello", "Hello\n"),
        ([text('{"a":1}')], {"a": 1}, '{"a":1}\n'),
        ([text("Wrong"), RESET, text("Right")], "Right", "Right\n"),
        ([text("Looking"), CALL], ["found"], 'Looking\n[\n  "found"\n]\n'),
        ([text("Handing over"), text("Here", reply=2)], "Here", "Handing over\nHere\n"),
        ([text("A helper's", task=2)], "Mine", "Mine\n"),
        ([text("a\x1b[2J\r"), text("\nb")], "a\x1b[2J\r\nb", "a\\u001b[2J\r\nb\n"),
    ],
)
async def test_a_pipe_gets_each_reply_and_the_result_once(capsys, events, result, printed):
    async def stream():
        for event in [*events, StreamEvent("s", 1, 0, "result", result=Result("s", "completed", result))]:
            yield event

    await Replies().tell(stream())
    assert capsys.readouterr().out == printed


def test_piped_lines_are_messages_and_answers_and_a_failed_turn_is_not_the_end(system, server):
    server.script = [
        ScriptedReply("Let me see.", [("count", {})]),
        calls(("ask_user", {"question": "How much?"})),
        calls(("refund", {"amount": 5})),
        "Done \x1b[2J",
        ScriptedFailure(400, "No such thing"),
        "Still here",
    ]
    options = ["--context", '{"customer": "c 1"}', "--label", "a=b"]
    done = system.command("chat", "talker", *options, input="Refund me\nFive\nyes\n\nBreak\nAnd now?")
    assert (done.returncode, done.stdout) == (0, "Let me see.\nDone \\u001b[2J\nStill here\n"), done.stderr
    assert "· count\n" in done.stderr
    assert "· count: half [b]way\\u001b\n" in done.stderr
    assert "No such thing" in done.stderr
    assert told(server.requests[-1]) == ['[{"customer":"c 1"},{"a":"b"}]', "Five", "5"]

    _, *again = shlex.split(re.search("To come back to this chat: (.*)", done.stderr)[1])
    assert again[-4:] == options
    back = system.command(*again, input="")
    assert (back.returncode, back.stdout) == (0, "")
    assert "assistant: Done \\u001b[2J\nuser: Break\nuser: And now?\nassistant: Still here\n" in back.stderr


async def test_the_end_of_input_leaves_a_request_open_and_the_next_chat_takes_it_up(system, client, name, tmp_path):
    left = system.command("chat", "asker", "--thread", name, input="Which?\n")
    assert (left.returncode, left.stdout) == (0, "")
    await open_requests(client, re.search(r"still live, as session (\w+)", left.stderr)[1])
    (tmp_path / "lines").write_text("This\nAnd?\nThat\n")
    with (tmp_path / "lines").open() as lines:
        back = system.command("chat", "asker", "--thread", name, stdin=lines)
    assert (back.returncode, back.stdout) == (0, "This\nThat\n")


def test_a_terminal_gets_text_as_it_is_written_and_ctrl_c_aborts_only_the_turn(on_a_terminal, server):
    go_on = threading.Event()
    server.script = [
        ScriptedReply(pieces=["[red]Never \x1b[2J"], fault="hang"),
        ScriptedReply(pieces=["Asking ", go_on, "first."], calls=[("refund", {"amount": 7})]),
        "Refunded.",
    ]
    terminal = on_a_terminal("chat", "talker", shows_stdout=True)
    terminal.reply(PROMPT, "One")
    terminal.expect("[red]Never \\u001b[2J")
    terminal.press(CTRL_C)
    terminal.expect("is withdrawn.")
    terminal.expect("The turn is aborted.")
    terminal.reply(PROMPT, "Two")
    terminal.expect("Asking ")
    go_on.set()
    terminal.expect("first.\r\n")
    terminal.reply("approve or reject?", "y")
    assert terminal.expect(PROMPT).count("Refunded.") == 1
    terminal.press(CTRL_D)
    assert terminal.process.wait() == 0


@pytest.mark.slow
def test_ctrl_c_at_an_approval_aborts_the_turn_and_at_the_prompt_leaves(on_a_terminal):
    terminal = on_a_terminal("chat", "refunder")
    terminal.reply(PROMPT, "3")
    terminal.expect("approve or reject?")
    terminal.press(CTRL_C)
    terminal.expect("The turn is aborted.")
    terminal.expect(PROMPT)
    terminal.press(CTRL_C)
    assert terminal.process.wait() == 130


@pytest.mark.slow
async def test_a_message_that_cannot_be_sent_ends_the_chat(system, client, name):
    await client.run("echo", "Hi", thread=name)
    for arguments, code, words in [
        (["nobody"], 1, "unknown_agent"),
        (["mirror", "--thread", name], 1, "a conversation with echo"),
        (["echo", "--thread", "a b"], 1, "A thread's name must be"),
        (["echo", "--context", "-"], 2, "Standard input holds the messages"),
    ]:
        done = system.command("chat", *arguments, input="Hi\n")
        assert (done.returncode, done.stdout, words in done.stderr) == (code, "", True), done.stderr
