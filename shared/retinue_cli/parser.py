"""What every command adds to typer's: plain help that fits the terminal, and checks on what was typed."""

import shutil
import signal
from collections import defaultdict
from typing import Any, TypeAlias

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from retinue_cli.failures import Signalled

_WIDEST = 100
_NARROW = 60  # Below this, the help for a long option goes on the lines under it.
# typer does not export the types of a context and a formatter.
_Context: TypeAlias = Any
_Formatter: TypeAlias = Any


class Group(TyperGroup):
    def make_context(self, info_name: str | None, args: list[str], parent: _Context = None, **extra: Any) -> _Context:
        width = min(shutil.get_terminal_size().columns, _WIDEST)  # Left alone, typer never goes under 50.
        return super().make_context(info_name, args, parent, **extra, terminal_width=width)

    def format_commands(self, ctx: _Context, formatter: _Formatter) -> None:
        sections = defaultdict(list)
        for name, command in self.commands.items():
            assert isinstance(command, Command | Group)
            sections[command.rich_help_panel or ""].append(
                (name.ljust(max(map(len, self.commands))), command.help or "")
            )
        for heading, rows in sections.items():
            _write_section(formatter, heading, rows)


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: _Context) -> list[str]:
        return ["[OPTIONS]", *(f"{a.metavar}" if a.required else f"[{a.metavar}]" for a in self._arguments())]

    def format_options(self, ctx: _Context, formatter: _Formatter) -> None:
        options = (each.get_help_record(ctx) for each in self.get_params(ctx) if isinstance(each, TyperOption))
        _write_section(formatter, "Arguments", [(f"{a.metavar}", a.help or "") for a in self._arguments()])
        _write_section(formatter, "Options", list(filter(None, options)))

    def invoke(self, ctx: _Context) -> Any:
        for parameter in self.params:
            value = ctx.params[parameter.name]
            if not all(map(_is_text, value if isinstance(value, list | tuple) else [value])):
                assert isinstance(parameter, TyperArgument | TyperOption)
                raise typer.BadParameter("It is not text in this locale's encoding. Convert it first.", ctx, parameter)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Before the command has handlers of its own.
            raise Signalled(signal.SIGINT) from None

    def _arguments(self) -> list[TyperArgument]:
        return [each for each in self.params if isinstance(each, TyperArgument)]


def _write_section(formatter: _Formatter, heading: str, rows: list[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(heading):
            formatter.write_dl(rows, col_max=10 if formatter.width < _NARROW else 30)


def _is_text(value: object) -> bool:
    """Python hands over bytes that it could not decode as surrogates, which no message can carry. A Path may."""
    return not isinstance(value, str) or not any("\ud800" <= character <= "\udfff" for character in value)
