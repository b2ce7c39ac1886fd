"""The commands that read a project."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from retinue_cli.output import counted, say
from retinue_core.definitions.mistakes import InvalidDefinitions
from retinue_core.definitions.project import Project, load_project
from retinue_proto.base import RetinueError


def load(directory: str | Path) -> Project:
    try:
        with redirect_stdout(sys.stderr):  # The project's own code may print.
            project = load_project(Path(directory))
    except InvalidDefinitions as error:
        lines = [f"Found {counted(len(error.mistakes), 'mistake')}.", *map(str, error.mistakes)]
        raise RetinueError("invalid", "\n".join(lines)) from None
    for warning in project.warnings:
        say(f"Warning: {warning}")
    return project
