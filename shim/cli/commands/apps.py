"""`ykshim apps`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from shim.cli.listings import Listing, WatchFlag
from shim.cli.output import ListingOutputFlag
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import NONE, Item, Table, amounts

_AGE_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def apps(
    queue: Annotated[str, typer.Option(metavar="PATH", help="Only those in this queue or below it.")] = "",
    ended: Annotated[bool, typer.Option("--ended", help="Also those that completed, failed or were rejected.")] = False,
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: ListingOutputFlag = "text",
    watch: WatchFlag = False,
) -> None:
    """List the applications, and with -o wide why their pods wait."""
    Listing("apps", _tabulate, {"queue": queue, "ended": "true" if ended else ""}).show(
        server, token_file, ca_file, output, watch=watch
    )


def _tabulate(items: list[Item], wide: bool) -> Table:
    headings = ["ID", "QUEUE", "USER", "STATE", "PODS", "WAITING", "AGE", "USED"]
    return Table(headings + (["PENDING", "MESSAGE"] if wide else []), [_row(app, wide) for app in items])


def _row(app: Item, wide: bool) -> list[str]:
    row = [str(app[key]) or NONE for key in ("id", "queue", "user", "state", "placedPods", "waitingPods")]
    row += [_age(app["submitted"]), amounts(app["used"], wide=wide)]
    return row + ([amounts(app["pending"], wide=True), app["message"] or NONE] if wide else [])


def _age(timestamp: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()))
    return next((f"{seconds // size}{unit}" for unit, size in _AGE_UNITS if seconds >= 2 * size), f"{seconds}s")
