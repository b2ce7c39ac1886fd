"""The entry point: runs one command, and turns whatever stops it into a message and an exit code."""

import io
import sys
from itertools import takewhile
from typing import NoReturn

import typer

from retinue_cli.arguments import cli
from retinue_cli.output import report_json, say
from retinue_proto.base import RetinueError

EXIT_REFUSED = 1


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli(sys.argv[1:] or ["--help"], prog_name="retinue", standalone_mode=False))
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "retinue"
        _fail("usage", f"{error.format_message()}\nSee `{command} --help`.", error.exit_code)
    except RetinueError as error:
        _fail(error.code, error.message, EXIT_REFUSED)
    except OSError as error:
        _fail("io", str(error), EXIT_REFUSED)


def _fail(code: str, message: str, exit_code: int) -> NoReturn:
    if "--json" in takewhile("--".__ne__, sys.argv):
        report_json({"error": {"code": code, "message": message}})
    say(f"Error ({code}): {message}")
    sys.exit(exit_code)
