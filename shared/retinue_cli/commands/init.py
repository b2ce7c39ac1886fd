"""`retinue init`."""

import os
import shlex
from pathlib import Path

import retinue_cli
from retinue_cli.commands.schemas import schema_file
from retinue_cli.output import one_line, report, report_json
from retinue_proto.base import RetinueError

_TEMPLATE = Path(retinue_cli.__file__).with_name("template")
_FILES = {
    "app.py": "a tool that needs approval, and two Python agents",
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


def init(directory: Path, json: bool) -> None:
    contents = {name: (_TEMPLATE / name).read_bytes() for name in _FILES}
    contents |= {f"schemas/{name}.schema.json": schema_file(name) for name in _SCHEMAS}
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
    return report("\nEach runs a system while it lasts. `retinue up` keeps one running, with a web console.")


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
