"""The arguments that several groups of commands take."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option

from retinue_proto import base

if TYPE_CHECKING:
    from retinue_cli.connect import Destination

Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Data = Annotated[Path | None, Option(metavar="D", help="The data directory. Default: RETINUE_DATA, or .retinue")]
Directory = Annotated[Path | None, Argument(metavar="DIR", help="The project. Default: RETINUE_PROJECT, or here.")]
Labels = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A label of the session. Repeatable.")]
NewSession = Annotated[str | None, Option(metavar="ID", help="Name the session. A repeat starts nothing new.")]
Priority = Annotated[base.Priority | None, Option(help="Its share of the workers when they are busy.")]
Session = Annotated[str, Argument(metavar="SESSION", help="Its id, as `retinue ls` lists it.")]


def moment(text: str) -> datetime:
    from retinue_core.formats.durations import parse_duration

    with suppress(ValueError, OverflowError):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    raise BadParameter(f"{text[:80]!r} is no time. Write one as in {_TIMES}.")


_TIMES = "24h (ago), 2031-05-01 or 2031-05-01T09:00Z"
Since = Annotated[datetime | None, Option(parser=moment, metavar="TIME", help=f"Started from then on: {_TIMES}.")]
Until = Annotated[datetime | None, Option(parser=moment, metavar="TIME", help="Started before then.")]


def has_subcommand(ctx: Context) -> bool:
    """Whether a listing command was given a subcommand. Its own options would have no effect then, so are refused."""
    if ctx.invoked_subcommand and any(ctx.params[each.name or ""] != each.default for each in ctx.command.params):
        raise BadParameter(f"Put the options after `{ctx.invoked_subcommand}`.")
    return ctx.invoked_subcommand is not None


def target(data: Path | None, project: Path | None = None) -> "Destination":
    from retinue_cli.connect import Destination

    return Destination(data, project)
