"""What all commands share: repeated flags are never dropped silently, and `--help` is plain text in sections.

Typer's own help panels cut long flags and variables short at 80 columns.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup

from shim.cli.commands import SECTIONS, SERVERS
from shim.cli.output import complain

Rows = list[tuple[str, str]]


class Overview(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        def row(name: str) -> tuple[str, str]:
            return name, (self.commands[name].help or "").partition("\n\n")[0]

        _write(formatter, {title: list(map(row, names)) for title, names in SECTIONS.items()})


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False) or ctx.resilient_parsing):
                if self.name not in SERVERS:
                    ctx.fail(f"{flag.opts[0]} takes one value, but was given {count} times.")
                # Appending to a Deployment's arguments is the usual way to override one.
                complain(f"{flag.opts[0]} was given {count} times; the last value is used")
        try:
            return super().parse_args(ctx, args)
        except BadParameter as error:
            error.message = error.message.removeprefix("Value error, ")  # Typer passes on pydantic's prefix.
            raise

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: defaultdict[str, Rows] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[getattr(parameter, "rich_help_panel", None) or usual].append(row)
        _write(formatter, sections)


def _write(formatter: Any, sections: Mapping[str, Rows]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=22)
