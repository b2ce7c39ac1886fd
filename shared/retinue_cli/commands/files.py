"""`retinue file put` and `retinue file get`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retinue_cli.commands.inputs import STDIN, read_stdin
from retinue_cli.commands.options import Data, Json, target
from retinue_cli.output import report_either
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File


def put(
    path: Annotated[str, Argument(metavar="PATH", help="Up to 20 MiB. - reads standard input.")],
    name: Annotated[str | None, Option(metavar="TEXT", help="Default: the path's last part.")] = None,
    media_type: Annotated[str | None, Option(metavar="TYPE", help="Default: from its bytes and name.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Store a file, and print its id."""
    if path == STDIN:
        file = File.from_bytes(read_stdin(limits.FILE_BYTES), name or "file", media_type)
    else:
        file = File(path, name=name, media_type=media_type)
    stored = target(data).call(lambda client: client.put_file(file))
    report_either(json, stored, stored.file_id)


def get(
    file_id: Annotated[str, Argument(metavar="FILE_ID", help="The `file_id` in a brief or a result.")],
    path: Annotated[str, Argument(metavar="PATH", help="A new file to write. - is standard output.")],
    data: Data = None,
    json: Json = False,
) -> None:
    """Fetch a stored file."""
    if path == STDIN and (json or sys.stdout.isatty()):
        raise RetinueError("invalid", "A file's bytes are not for a terminal or for --json. Give a path, or a pipe.")
    content = target(data).call(lambda client: client.read_file(file_id))
    if path == STDIN:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        with Path(path).open("xb") as file:
            file.write(content)
    except OSError as error:
        raise RetinueError("invalid", f"{path!r} cannot be written: {error.strerror}. Give another path.") from None
    report_either(json, {"path": path, "size": len(content)}, f"Wrote {len(content)} bytes to {path}.")
