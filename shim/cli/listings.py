"""What the commands that list a running scheduler's state share."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import sleep
from typing import Annotated

import typer

from shim.cli.output import Output, complain, print_result
from shim.cli.tables import Item, Table
from shim.util.errors import UserError

WATCH_SECONDS = 2.0

_CLEAR_SCREEN = "\x1b[H\x1b[2J"

WatchFlag = Annotated[bool, typer.Option("--watch", "-w", help="Print it again whenever it changes.")]


@dataclass(frozen=True)
class Listing:
    kind: str  # the route under /api/v1
    tabulate: Callable[[list[Item], bool], Table]  # given the items, and whether the table is wide
    parameters: Mapping[str, str] = field(default_factory=dict)

    def show(self, server: str, token_file: Path | None, ca_file: Path | None, output: Output, *, watch: bool) -> None:
        from shim.cli.client import Client, Unavailable

        fetch = partial(Client(server, token_file, ca_file).items, f"/api/v1/{self.kind}", self.parameters)
        if not watch:
            self._print(fetch(), output)
            return
        for number, items in enumerate(changes(fetch, WATCH_SECONDS, Unavailable)):
            typer.echo(_separator(output, first=not number), nl=False)
            self._print(items, output)

    def _print(self, items: list[Item], output: Output) -> None:
        if items or output in ("json", "yaml"):
            print_result({"items": items}, output, lambda _: self.tabulate(items, output == "wide").render())
        else:
            typer.echo(f"No {self.kind} found.", err=True)


def changes(fetch: Callable[[], list[Item]], pause: float, passing: type[UserError]) -> Iterator[list[Item]]:
    """The first answer, and each that differs from the one before. It outlasts `passing` errors, and says each once."""
    items = fetch()
    before: list[Item] | str = items
    yield items
    while True:
        sleep(pause)
        try:
            items = fetch()
        except passing as error:
            if str(error) != before:
                complain(f"{error}; still watching")
            before = str(error)
        else:
            if items != before:
                yield items
            before = items


def _separator(output: Output, *, first: bool) -> str:
    if output == "yaml":
        return "---\n"
    if output == "json":
        return ""
    if sys.stdout.isatty():
        return _CLEAR_SCREEN
    return "" if first else "\n"
