"""`ykshim audit`."""

import typer

from shim.cli.client import Client
from shim.cli.flags import with_flag_groups
from shim.cli.output import OutputFlag, print_result
from shim.cli.tables import Item, render_table

_COLUMNS = ("where", "kind", "name", "expected", "found")


@with_flag_groups
def audit(client: Client, output: OutputFlag = "text") -> None:
    """Compare the scheduler's state with the API server, and repair any differences.

    The exit status is 3 if there were differences.
    """
    report = client.post("audit", b"", expect="unrepaired")
    print_result(report, output, _text)
    raise typer.Exit(3 if report["found"] else 0)


def _text(report: Item) -> str:
    if not report["found"]:
        return f"The API server, the cache and the core agree on {report['objects']:,} objects."
    rows = [[*(item[column] for column in _COLUMNS), "yes" if item["repaired"] else "no"] for item in report["items"]]
    table = render_table([*(column.upper() for column in _COLUMNS), "REPAIRED"], rows)
    counts = f"{report['found']:,} found, {report['found'] - report['unrepaired']:,} repaired"
    return f"Differences among {report['objects']:,} objects: {counts}.\n\n{table}"
