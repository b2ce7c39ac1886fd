"""The support desk's story, as its one command runs it with no key."""

import contextlib
import functools
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from cli.terminal import Terminal

CHAT = Path(__file__).parents[2] / "examples/support_desk/chat.py"
PROMPT = "\n> "


@pytest.mark.slow
def test_a_customer_tracks_an_order_and_returns_another(tmp_path):
    books = tmp_path / "refunds.db"
    env = os.environ | {"OPENAI_API_KEY": "", "REFUNDS_DB": str(books)}
    launch = functools.partial(subprocess.Popen, [sys.executable, CHAT], cwd=tmp_path, env=env)
    with contextlib.closing(Terminal(launch, shows_stdout=True)) as terminal:
        assert "the scripted model server" in terminal.reply(PROMPT, "Where is my order A-1003?")
        assert "in transit" in terminal.reply(PROMPT, "And A-2001?")
        assert "I cannot find A-2001" in terminal.reply(PROMPT, "Refund A-1002")

        terminal.expect("approve or reject?")
        terminal.press("\x03")  # It ends the turn, and neither the system nor the scripted model server.
        assert "The turn is aborted." in terminal.reply(PROMPT, "I want to return A-1001.")

        terminal.expect("$ retinue send")
        words = shlex.split(re.sub(r"\bVALUE\b", "scanned", terminal.expect("\n")))
        subprocess.run([sys.executable, "-m", "retinue_cli", "send", *words], check=True)
        terminal.expect('refund {"order": "A-1001", "amount": 40}')
        assert not books.exists()
        terminal.reply("approve or reject?", "y")
        assert terminal.expect(PROMPT).count("Refunded $40 on A-1001.") == 1
        terminal.press("\x04")
        assert terminal.process.wait() == 0
    with contextlib.closing(sqlite3.connect(books)) as stored:
        assert stored.execute("SELECT order_number, amount FROM refunds").fetchall() == [("A-1001", 40)]
