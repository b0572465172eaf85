"""`--help` as plain text in sections. Typer's own panels cut long flags and variables short at 80 columns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

Rows = list[tuple[str, str]]

_COMMANDS = {
    "Servers": ("run", "core", "admission", "provider"),
    "Asking a scheduler": ("explain", "plan", "queues", "nodes", "apps", "devices", "groups", "history", "audit"),
    "Checks and offline tools": ("doctor", "config", "simulate", "replay", "fsm"),
    "Trying it out": ("demo", "sandbox"),
}


class Overview(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {name: (command.help or "").partition("\n\n")[0] for name, command in self.commands.items()}
        sections = {title: [(name, summaries.pop(name)) for name in names] for title, names in _COMMANDS.items()}
        _write(formatter, sections | {"Other commands": list(summaries.items())})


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
