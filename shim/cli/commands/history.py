"""`ykshim history`."""

import json
from functools import partial
from typing import Annotated
from urllib.parse import quote

import typer

from shim.cli.listings import changes
from shim.cli.output import Output, OutputFlag, as_yaml, print_result
from shim.cli.reports.history import render
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.subjects import WITH_HISTORY, SubjectNamespaceFlag, parse_subject
from shim.cli.tables import Item
from shim.util.errors import UserError

FOLLOW_SECONDS = 0.5


def history(
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help="node/NAME, pod/NAME or app/ID.")],
    namespace: SubjectNamespaceFlag = "default",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing transitions as they happen.")] = False,
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: OutputFlag = "text",
) -> None:
    """List an object's transitions, with the time and cause of each."""
    from shim.cli.client import Client

    kind, name = parse_subject(subject, namespace, WITH_HISTORY)
    path = f"/api/v1/history/{kind}/{quote(name, safe='', errors='replace')}"
    fetch = partial(Client(server, token_file, ca_file).items, path)
    if not follow:
        print_result({"items": fetch()}, output, lambda result: render(result["items"]))
        return
    shown: list[Item] = []
    # Any error may pass, as a scheduler that has restarted does not know the object at first.
    for steps in changes(fetch, FOLLOW_SECONDS, UserError):
        for line in _new_lines(steps, shown, output):
            typer.echo(line)
        shown = steps


def _new_lines(steps: list[Item], shown: list[Item], output: Output) -> list[str]:
    if output == "json":
        return [json.dumps(step) for step in steps if step not in shown]
    if output == "yaml":
        return [f"---\n{as_yaml(step).rstrip()}" for step in steps if step not in shown]
    heading, *rows = render(steps).split("\n")
    new = [row for row, step in zip(rows, steps, strict=True) if step not in shown]
    return new if shown else [heading, *new]
