"""`ykshim groups`."""

from shim.cli.listings import Listing, WatchFlag
from shim.cli.output import ListingOutputFlag
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import NONE, Item, Table, listed


def groups(
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: ListingOutputFlag = "text",
    watch: WatchFlag = False,
) -> None:
    """List the node groups, with their sizes, upcoming nodes and last decision."""
    Listing("groups", _tabulate).show(server, token_file, ca_file, output, watch=watch)


def _tabulate(items: list[Item], wide: bool) -> Table:
    sizes = ("min", "max", "target", "ready", "upcoming")
    headings = ["NAME", "STATE", *map(str.upper, sizes), "UNNEEDED", "LAST DECISION"]
    rows = [
        [group["id"], group["state"], *(str(group[size]) for size in sizes), str(len(group["unneeded"])), _news(group)]
        for group in items
    ]
    if wide:
        headings += ["DRAINING", "KEPT"]
        for row, group in zip(rows, items, strict=True):
            row += [
                listed(group["draining"]),
                "; ".join(f"{node}: {why}" for node, why in group["kept"].items()) or NONE,
            ]
    return Table(headings, rows)


def _news(group: Item) -> str:
    return str(group["reason"] if group["state"] == "Halted" else group["lastDecision"] or NONE)
