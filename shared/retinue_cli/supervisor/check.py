"""The script that loads a project for a reload. In a process of its own, app.py may hang or exit and do no harm."""

import os
import sys
from pathlib import Path

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project
from retinue_core.project.reload_link import Loaded, ReloadLink
from retinue_proto import codec


def _main(directory: Path) -> None:
    link = ReloadLink.inherited()
    assert link
    link.wait_to_load(directory)
    try:
        project = load_project(directory)
        link.send(Loaded(codec.pack(project.catalog), project.sources, project.warnings))
    except InvalidDefinitions as error:
        link.send(Loaded(mistakes=error.mistakes))
    os._exit(0)  # app.py may have started a thread that never ends.


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
