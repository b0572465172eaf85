"""`ykshim usage`."""

import time
from typing import Annotated, Literal

import typer

from shim.cli.client import Client, with_client
from shim.cli.commands.listings import NamespaceFlag, UserFlag
from shim.cli.output import complain, print_result
from shim.cli.reports.usage import as_csv, render
from shim.model.times import parse_moment

_MOMENT = "a duration before now, such as 7d or 12h, or a date or time in UTC, such as 2030-01-31"


def _checked(text: str) -> str:
    try:
        if text:
            parse_moment(text, time.time())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


@with_client
def usage(
    client: Client,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help=f"Start of the period: {_MOMENT}.", callback=_checked)
    ] = "7d",
    until: Annotated[
        str,
        typer.Option(
            metavar="WHEN", help="End of the period, in the same form.", show_default="now", callback=_checked
        ),
    ] = "",
    by: Annotated[
        Literal["queue", "user", "namespace", "app"], typer.Option(help="What to group the usage by.")
    ] = "queue",
    namespace: NamespaceFlag = "",
    user: UserFlag = "",
    queue: Annotated[str, typer.Option(metavar="NAME", help="Only count usage in this queue or below it.")] = "",
    output: Annotated[
        Literal["text", "wide", "json", "yaml", "csv"],
        typer.Option("--output", "-o", help="Output format; wide adds resources."),
    ] = "text",
) -> None:
    """Show who has used how many resource-hours, and how long their pods waited."""
    client.use_namespace(namespace)
    asked = {"since": since, "until": until, "by": by, "namespace": namespace, "user": user, "queue": queue}
    report = client.get("usage", asked, expect="items")
    if not namespace:
        client.warn_if_confined()
    if report["notStored"]:
        complain(f"a restart of the scheduler would lose recent usage, as {report['notStored']}")
    if output == "csv":
        typer.echo(as_csv(report), nl=False)
    elif report["items"] or output in ("json", "yaml"):
        print_result(report, output, lambda _: render(report, wide=output == "wide"))
    else:
        typer.echo(f"No usage found from {report['since']} to {report['until']}.", err=True)
