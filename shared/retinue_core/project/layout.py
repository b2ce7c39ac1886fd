"""Where a project keeps its definitions."""

from pathlib import Path

from retinue_core.parsing.documents import SUFFIXES
from retinue_core.project import markdown

PROJECT_FILES = ("retinue.yaml", "retinue.yml")
FOLDERS = {"agents": (*SUFFIXES, markdown.SUFFIX), "missions": SUFFIXES}  # With the suffixes that are read in each.
LEFT_OUT = "So this file is not read as an agent."  # Ends the warning about a Markdown file with a mistake.


def mission_name(path: Path) -> str:
    """Other tools name such a file NAME.mission.yaml."""
    return path.stem.removesuffix(".mission")


def is_hidden(path: Path) -> bool:
    """Editors and archivers leave files such as .#a.yaml and ._a.yaml beside the real ones."""
    return path.name.startswith((".", "__")) and path.name != "__init__.py"
