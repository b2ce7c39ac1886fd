"""Terminals, locales, streams and settings that are not the usual ones."""

import json
import os

import pytest
import typer

from retinue_cli.arguments import cli
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError


def test_every_help_fits_a_narrow_terminal_and_explains_each_argument(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    root = typer.main.get_command(cli)
    commands = {(): root, ("source", "put"): root.commands["source"].commands["put"]}
    for words, command in (commands | {(name,): each for name, each in root.commands.items()}).items():
        assert root.main([*words, "-h"], prog_name="retinue", standalone_mode=False) == 0
        assert max(map(len, capsys.readouterr().out.splitlines())) <= 40, words
        assert all(parameter.help for parameter in command.params), words


def test_a_tree_is_drawn_in_ascii_where_the_encoding_needs_it(run, project):
    drawn = run("compile", project / "missions/greet.yaml", env={"PYTHONIOENCODING": "ascii"})
    assert "`- 1. hello" in drawn.stdout


def test_with_stdin_and_stderr_closed_stdout_still_holds_only_json(run):
    done = run("run", "greet", "--input", "-", "--json", preexec_fn=lambda: (os.close(0), os.close(2)))
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "usage")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["delegate", "echo", "hi", "--constraint", os.fsdecode(b"caf\xe9")], "--constraint"),
        (["ls", "--status", "done"], "completed"),
        (["up", "--port", "4555", "--http-port", "4555"], "--http-port"),
    ],
)
def test_wrong_usage_is_named(args, named):
    with pytest.raises(typer.BadParameter) as refused:
        cli(args, standalone_mode=False)
    assert named in refused.value.format_message()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("RETINUE_LOG_LEVEL", "loud", "one of: debug, error, info, warning"),
        ("RETINUE_FETCH_BROKER", "no", "true or false"),
        ("RETINUE_CONSOLE_PORT", "tcp://console:8422", "a whole number from 0 to 65535"),
        ("RETINUE_REPLICAS", "9", "a whole number from 1 to 5"),
        ("RETINUE_MAX_BACKLOG", "0", "a whole number from 1 up"),
        ("RETINUE_NAMESPACE", "a.b", "up to 64 ASCII letters"),
    ],
)
def test_a_bad_setting_says_what_it_must_be(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    with pytest.raises(RetinueError, match=f"{name} must be {expected}"):
        Settings.load()
