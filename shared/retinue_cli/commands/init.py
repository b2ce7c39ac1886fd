"""`retinue init` and `retinue schema`, which hand out files that ship in the package."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import retinue_cli
import retinue_proto
from retinue_cli.commands.options import Json
from retinue_cli.output import one_line, report, report_either, report_json
from retinue_proto.base import RetinueError

_TEMPLATE = Path(retinue_cli.__file__).with_name("template")
_FILES = {
    "app.py": "a tool that needs approval, and two Python agents",
    "test_app.py": "their tests, for pytest",
    "retinue.yaml": "the model",
    "agents/writer.yaml": "an agent that the model runs",
    "missions/welcome.yaml": "a mission of two steps",
}
_SCHEMAS = ("agent", "mission", "project")
_NEXT_COMMANDS = (
    "retinue delegate greeter world",
    "retinue delegate announcer 'We are live'",
    """retinue run welcome --input '{"who": "world"}'""",
)


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="It is created if need be. No file in it is overwritten.")],
    json: Json = False,
) -> None:
    """Start a project from a template."""
    contents = {name: (_TEMPLATE / name).read_bytes() for name in _FILES}
    contents |= {f"schemas/{name}.schema.json": _schema_file(name) for name in _SCHEMAS}
    _create(directory, contents)
    commands = [*_change_to(directory), *_NEXT_COMMANDS]
    if json:
        return report_json({"directory": str(directory.absolute()), "files": list(contents), "next": commands})
    report(f"Started a project in {one_line(str(directory))}:")
    for name, purpose in {**_FILES, "schemas/": "lets an editor complete those YAML files"}.items():
        report(f"  {name:22} {purpose}")
    report("\nTry these, which need no model key:")
    for command in commands:
        report(f"  {one_line(command)}")
    return report("\nEach runs a system while it lasts. `retinue up --reload` keeps one running, with a web console.")


def schema(
    name: Annotated[
        Literal["agent", "mission", "project", "brief"],
        Argument(metavar="NAME", help="agent, mission, project or brief"),
    ],
    as_line: Annotated[bool, Option("--json", help="Print it on one line.")] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    document = json.loads(_schema_file(name))
    report_either(as_line, document, json.dumps(document, indent=2))


def _schema_file(name: str) -> bytes:
    return (Path(retinue_proto.__file__).with_name("schemas") / f"{name}.schema.json").read_bytes()


def _create(directory: Path, contents: dict[str, bytes]) -> None:
    if taken := [name for name in contents if os.path.lexists(directory / name)]:
        raise RetinueError(
            "conflict", f"{directory} already has {', '.join(taken)}, so nothing was written. Name another directory."
        )
    try:
        for name in contents:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with (directory / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        where = error.filename or directory
        raise RetinueError("io", f"Cannot create {where}: {error.strerror}. Name another directory.") from None


def _change_to(directory: Path) -> list[str]:
    if directory.samefile("."):
        return []
    return [shlex.join(["cd", f"./{directory}" if str(directory).startswith("-") else str(directory)])]
