"""`--help` as plain text in sections. Typer's own panels cut long flags and variables short at 80 columns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

from shim.cli.commands import SECTIONS

Rows = list[tuple[str, str]]


class Overview(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        def row(name: str) -> tuple[str, str]:
            return name, (self.commands[name].help or "").partition("\n\n")[0]

        _write(formatter, {title: list(map(row, names)) for title, names in SECTIONS.items()})


class Command(TyperCommand):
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
