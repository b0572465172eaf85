"""`ykshim history`."""

import json
from time import sleep
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from shim.cli.flags import Format, FormatFlag
from shim.cli.listings import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import Item
from shim.cli.timelines import SubjectNamespaceFlag, parse_subject, print_steps, step_table
from shim.errors import UserError
from shim.model.text import printable

if TYPE_CHECKING:
    from shim.cli.client import Client

FOLLOW_SECONDS = 0.5


def register(app: typer.Typer) -> None:
    app.command()(history)


def history(
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help="node/NAME, pod/NAME or app/ID.")],
    namespace: SubjectNamespaceFlag = "default",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing transitions as they happen.")] = False,
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: FormatFlag = Format.TEXT,
) -> None:
    """List an object's transitions, with the time and cause of each."""
    from shim.cli.client import Client

    kind, name = parse_subject(subject, namespace)
    client = Client(server, token_file, ca_file)
    path = f"/api/v1/history/{kind}/{quote(name, safe='', errors='replace')}"
    if follow:
        _follow(client, path, output)
    else:
        print_steps(_fetch(client, path), output)


def _fetch(client: "Client", path: str) -> list[Item]:
    match client.get(path):
        case {"items": list(items)}:
            return items
    raise client.foreign()


def _follow(client: "Client", path: str, output: Format) -> None:
    """It outlasts a restart of the scheduler, and says once that it is away."""
    shown: list[Item] = []
    steps, trouble = _fetch(client, path), ""
    while True:
        for line in _new_lines(steps, shown, output):
            typer.echo(line)
        shown = steps
        sleep(FOLLOW_SECONDS)
        try:
            steps, trouble = _fetch(client, path), ""
        except UserError as error:
            if str(error) != trouble:
                typer.echo(f"ykshim: {printable(str(error))}; still following", err=True)
            trouble = str(error)


def _new_lines(steps: list[Item], shown: list[Item], output: Format) -> list[str]:
    if output is Format.JSON:
        return [json.dumps(step) for step in steps if step not in shown]
    heading, *rows = step_table(steps).render().split("\n")
    new = [row for row, step in zip(rows, steps, strict=True) if step not in shown]
    return new if shown else [heading, *new]
