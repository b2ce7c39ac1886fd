"""Checks a command line of the manual without running it."""

import contextlib
import json
import re
import tomllib
from itertools import dropwhile
from urllib.parse import parse_qsl, urlsplit

import msgspec
import typer
from ruamel.yaml import YAML

from docs.manual import ROOT
from retinue_cli.arguments import cli
from retinue_proto.verbs import VERBS

RETINUE = typer.main.get_command(cli)
PACKAGE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Nothing in their arguments is Retinue's to get wrong.
OTHERS = {"cat", "cd", "cp", "echo", "export", "npm", "openssl", "source", ".", "umask"}


def check_command(words):
    program, *arguments = dropwhile(re.compile(r"[A-Z_]+=").match, words)
    name = program.removeprefix(".venv/bin/")
    assert name in OTHERS or name in CHECKS, f"Add a check for `{program}` to {__file__}"
    if name in CHECKS:
        CHECKS[name](arguments)


def _retinue(arguments):
    name, *rest = arguments
    assert name in RETINUE.commands
    with contextlib.chdir(ROOT):
        parsed = RETINUE.commands[name].make_context(name, rest).params
    for option in {"input", "edit", "answer"} & parsed.keys():
        json.loads(parsed[option] or "null")
    if name == "serve":
        assert parsed["service"] in PACKAGE["entry-points"]["retinue.services"]
    for path in rest:
        assert not path.startswith("examples/") or (ROOT / path).exists()


def _make(arguments):
    assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)


def _pip(arguments):
    for extras in re.findall(r"\[(.*)\]", " ".join(arguments)):
        assert set(extras.split(",")) <= PACKAGE["optional-dependencies"].keys()


def _docker(arguments):
    _, action, *rest = [word for word in arguments if not word.startswith("-")]
    if action != "up":
        assert rest[0] in YAML(typ="safe").load(ROOT / "compose.yaml")["services"]
    if "retinue" in rest:
        _retinue(arguments[arguments.index("retinue") + 1 :])


def _curl(arguments):
    [url] = [urlsplit(word) for word in arguments if word.startswith("http")]
    verb = VERBS[url.path.removeprefix("/api/").replace("session.stream", "session.text")]
    if "--json" in arguments:
        method, fields = "POST", json.loads(arguments[arguments.index("--json") + 1])
    else:
        method, fields = "POST" if "--data-binary" in arguments else "GET", dict(parse_qsl(url.query))
    assert verb.http == method
    msgspec.convert(fields | ({"token": "from the header"} if verb.access == "token" else {}), verb.request)


def _nats(arguments):
    """test_running.py sends these."""
    assert arguments[:2] in (["sub", "retinue.result.demo-1"], ["pub", "retinue.delegate.greeter"])


def _script(arguments, folder=ROOT):
    assert (folder / arguments[0]).exists()


CHECKS = {
    "retinue": _retinue,
    "make": _make,
    "pip": _pip,
    "uv": _pip,
    "docker": _docker,
    "curl": _curl,
    "nats": _nats,
    "pytest": _script,
    "python": _script,
    "node": lambda arguments: _script(arguments, ROOT / "examples/javascript"),
}
