"""The arguments that several groups of commands take."""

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


def has_subcommand(ctx: Context) -> bool:
    """For a command that lists things when it has none. Its own options would then have no effect."""
    if ctx.invoked_subcommand and any(ctx.params[each.name or ""] != each.default for each in ctx.command.params):
        raise BadParameter(f"Put the options after `{ctx.invoked_subcommand}`.")
    return ctx.invoked_subcommand is not None


def target(data: Path | None, project: Path | None = None) -> "Destination":
    from retinue_cli.connect import Destination

    return Destination(data, project)
