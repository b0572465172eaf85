"""What the commands that list a running scheduler's state share: their flags, output formats and `--watch`."""

import json
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.flags import option
from shim.cli.tables import Item, Table
from shim.model.text import printable

if TYPE_CHECKING:
    from shim.cli.client import Client

DEFAULT_SERVER = "http://127.0.0.1:9080"
WATCH_SECONDS = 2.0

_CONNECTION = "Connection"  # a heading in --help
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


class Output(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


ServerFlag = Annotated[str, option("Where `ykshim run` listens.", "YKSHIM_SERVER", _CONNECTION, metavar="URL")]
TokenFileFlag = Annotated[
    Path | None,
    option(
        "Send the Kubernetes token in this file, or else YKSHIM_TOKEN.",
        "YKSHIM_TOKEN_FILE",
        _CONNECTION,
        metavar="FILE",
    ),
]
CaFileFlag = Annotated[
    Path | None,
    option("Trust these authorities for an https:// server.", "YKSHIM_CA_FILE", _CONNECTION, metavar="FILE"),
]
OutputFlag = Annotated[Output, typer.Option("--output", "-o", help="How to print the result.")]
WatchFlag = Annotated[bool, typer.Option("--watch", "-w", help="Print it again whenever it changes.")]


@dataclass(frozen=True)
class Listing:
    kind: str  # the route under /api/v1
    tabulate: Callable[[list[Item], bool], Table]  # given the items, and whether the table is wide
    parameters: Mapping[str, str] = field(default_factory=dict)

    def show(self, server: str, token_file: Path | None, ca_file: Path | None, output: Output, *, watch: bool) -> None:
        from shim.cli.client import Client

        client = Client(server, token_file, ca_file)
        items = self._fetch(client)
        if watch:
            self._watch(client, output, items)
        else:
            self._print(items, output)

    def _fetch(self, client: "Client") -> list[Item]:
        match client.get(f"/api/v1/{self.kind}", self.parameters):
            case {"items": list(items)}:
                return items
        raise client.foreign()

    def _watch(self, client: "Client", output: Output, items: list[Item]) -> None:
        """It outlasts a restart of the scheduler, and says once that it is away."""
        from shim.cli.client import Unavailable

        shown: list[Item] | str | None = None
        latest: list[Item] | str = items
        while True:
            if isinstance(latest, str) and latest != shown:
                typer.echo(f"ykshim: {printable(latest)}; still watching", err=True)
            elif isinstance(latest, list) and latest != shown:
                typer.echo(_separator(output, first=shown is None), nl=False)
                self._print(latest, output)
            shown = latest
            time.sleep(WATCH_SECONDS)
            try:
                latest = self._fetch(client)
            except Unavailable as error:
                latest = str(error)

    def _print(self, items: list[Item], output: Output) -> None:
        if output is Output.JSON:
            typer.echo(json.dumps({"items": items}, indent=2))
        elif output is Output.YAML:
            import yaml

            dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
            typer.echo(yaml.dump({"items": items}, Dumper=dumper, sort_keys=False), nl=False)
        elif items:
            typer.echo(self.tabulate(items, output is Output.WIDE).render())
        else:
            typer.echo(f"No {self.kind} found.", err=True)


def _separator(output: Output, *, first: bool) -> str:
    if output is Output.YAML:
        return "---\n"
    if output is Output.JSON:
        return ""
    if sys.stdout.isatty():
        return _CLEAR_SCREEN
    return "" if first else "\n"
