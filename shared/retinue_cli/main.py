"""The entry point: runs one command, and turns whatever stops it into a message and an exit code."""

import sys
from itertools import takewhile
from typing import NoReturn

import typer

from retinue_cli.arguments import cli
from retinue_cli.failures import EXIT_REFUSED, Signalled
from retinue_cli.output import counted, report_json, say
from retinue_cli.streams import prepare_streams
from retinue_proto.base import RetinueError
from retinue_proto.codec import NewerFormat


def main() -> NoReturn:
    prepare_streams()
    try:
        sys.exit(cli(sys.argv[1:] or ["--help"], prog_name="retinue", standalone_mode=False))
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "retinue"
        _fail("usage", f"{error.format_message()}\nSee `{command} --help`.", error.exit_code)
    except RetinueError as error:
        _fail(error.code, error.message, EXIT_REFUSED, getattr(error, "mistakes", None))
    except NewerFormat as error:
        _fail("newer_format", str(error), EXIT_REFUSED)
    except Signalled as signal:
        _report_error("interrupted", "The command was stopped by a signal.")
        sys.exit(signal.exit_code)
    except OSError as error:
        _fail("io", str(error), EXIT_REFUSED)


def _fail(code: str, message: str, exit_code: int, mistakes: list[object] | None = None) -> NoReturn:
    _report_error(code, message, **({"mistakes": mistakes} if mistakes else {}))
    say(f"{message}\nFound {counted(len(mistakes), 'mistake')}." if mistakes else f"Error ({code}): {message}")
    sys.exit(exit_code)


def _report_error(code: str, message: str, **more: object) -> None:
    if "--json" in takewhile("--".__ne__, sys.argv):  # The arguments may not have parsed.
        report_json({"error": {"code": code, "message": message}, **more})
