"""`retinue serve`.

The supervisor runs this module as a script. That spares each service the argument parser, which would add half again
to the time that it takes to start.
"""

import sys
from importlib.metadata import EntryPoints, entry_points

from retinue_cli.streams import prepare_streams
from retinue_core.config.settings import Settings
from retinue_core.errors.messages import safe_message
from retinue_proto.base import RetinueError


def services() -> EntryPoints:
    return entry_points(group="retinue.services")


def serve(name: str, settings: Settings) -> None:
    services()[name].load()(settings)


if __name__ == "__main__":
    prepare_streams()
    try:
        serve(sys.argv[1], Settings.load())
    except RetinueError as error:
        sys.exit(safe_message(error.message))  # The supervisor shows these last words.
