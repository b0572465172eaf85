"""`ykshim history`."""

import json
from functools import partial
from typing import Annotated

import typer

from shim.cli.client import Client
from shim.cli.flags import namespace_flag, switch, with_flag_groups
from shim.cli.output import Output, OutputFlag, as_yaml, changes, print_result
from shim.cli.reports.page import history as render_history
from shim.cli.subjects import WITH_HISTORY, namespace_in, parse_subject
from shim.cli.tables import Item
from shim.util.errors import UserError

FOLLOW_SECONDS = 0.5


@with_flag_groups
def history(
    client: Client,
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help="node/NAME, pod/NAME, app/ID or gang/NAME.")],
    namespace: str | None = namespace_flag("Namespace of the object."),
    follow: bool = switch("Keep printing state changes as they happen.", "--follow", "-f"),
    output: OutputFlag = "text",
) -> None:
    """List an object's state changes, with the time and cause of each."""
    namespace = client.use_namespace(namespace_in(subject, WITH_HISTORY) or namespace)
    kind, name = parse_subject(subject, namespace, WITH_HISTORY)
    fetch = partial(client.items, f"history/{kind}/{name}")
    if not follow:
        print_result({"items": fetch()}, output, lambda result: render_history(result["items"]))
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
    heading, *rows = render_history(steps).split("\n")
    new = [row for row, step in zip(rows, steps, strict=True) if step not in shown]
    return new if shown else [heading, *new]
