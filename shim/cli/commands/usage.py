"""`ykshim usage`."""

import time
from typing import Literal

import typer

from shim.cli.client import Client
from shim.cli.commands.listings import Owner
from shim.cli.flags import as_bad_parameter, flag, with_flag_groups
from shim.cli.output import complain, print_result
from shim.cli.reports.usage import as_csv, render
from shim.model.times import parse_moment

_MOMENT = "a duration before now, such as 7d or 12h, or a date or time in UTC, such as 2030-01-31"


def _checked(text: str) -> str:
    if text:
        with as_bad_parameter():
            parse_moment(text, time.time())
    return text


@with_flag_groups
def usage(
    client: Client,
    owner: Owner,
    since: str = flag("7d", f"Start of the period: {_MOMENT}.", "WHEN", callback=_checked),
    until: str = flag("", "End of the period, in the same form.", "WHEN", show_default="now", callback=_checked),
    by: Literal["queue", "user", "namespace", "app"] = flag("queue", "What to group the usage by."),
    queue: str = flag("", "Only count usage in this queue and its descendants.", "NAME"),
    output: Literal["text", "wide", "json", "yaml", "csv"] = flag(
        "text", "Output format; wide adds resources.", None, "--output", "-o"
    ),
) -> None:
    """Show who has used how many resource-hours, and how long their pods waited."""
    client.use_namespace(owner.namespace)
    asked = {"since": since, "until": until, "by": by, "queue": queue, **vars(owner)}
    report = client.get("usage", asked, expect="items")
    if not owner.namespace:
        client.warn_if_confined()
    if report["notStored"]:
        complain(f"a restart of the scheduler would lose recent usage, as {report['notStored']}")
    if output == "csv":
        typer.echo(as_csv(report), nl=False)
    elif report["items"] or output in ("json", "yaml"):
        print_result(report, output, lambda _: render(report, wide=output == "wide"))
    else:
        typer.echo(f"No usage found from {report['since']} to {report['until']}.", err=True)
