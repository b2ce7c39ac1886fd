"""A worker's child processes are workers too. Each is given its settings as a line of JSON on standard input.

shared, alone   A quarantine pulls nothing. It writes its routes, is given a list of offers, and writes a line
                for each that it has done. With only one, it is alone. It ends at once if its input does.
relief          It stands in for a worker that can take no work. When its input ends, it finishes what it has.
"""

import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from retinue_core.config.settings import Settings
from retinue_core.project.reload_link import DESCRIPTOR_VARIABLE
from retinue_proto import limits

# The user's code may change these, and a child or a restart must begin as this process did.
_DIRECTORY, _ENVIRONMENT = str(Path.cwd()), dict(os.environ)


class Role(NamedTuple):
    kind: Literal["main", "relief", "shared", "alone"] = "main"
    depth: int = 0  # Of a relief: 1 if it relieves the main worker, 2 if it relieves that relief, and so on.

    @property
    def is_quarantine(self) -> bool:
        return self.kind in ("shared", "alone")

    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "retinue_worker.child", self.kind, str(self.depth), _DIRECTORY]

    def relief_command(self) -> list[str]:
        return (
            [] if self.is_quarantine or self.depth >= limits.RELIEF_DEPTH else Role("relief", self.depth + 1).command()
        )

    def start_afresh(self) -> None:
        """It is the only way to be rid of a thread. Whoever started a child starts another if one is needed."""
        sys.stdout.flush()
        if self.kind != "main" or DESCRIPTOR_VARIABLE in _ENVIRONMENT:  # `up --reload` must give its orders again.
            os._exit(1)
        os.chdir(_DIRECTORY)
        os.execve(sys.executable, sys.orig_argv, _ENVIRONMENT)


def for_child(settings: Settings) -> Settings:
    return msgspec.structs.replace(settings, metrics_port=0, instance=None)


def line_of(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"
