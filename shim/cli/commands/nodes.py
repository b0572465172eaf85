"""`ykshim nodes`."""

from shim.cli.listings import Listing, WatchFlag
from shim.cli.output import ListingOutputFlag
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import NONE, Item, Table, amount, amounts, listed, resource_label, resource_names
from shim.model.resources import PODS


def nodes(
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: ListingOutputFlag = "text",
    watch: WatchFlag = False,
) -> None:
    """List the nodes, with their state and how much of each resource is taken."""
    Listing("nodes", _tabulate).show(server, token_file, ca_file, output, watch=watch)


def _tabulate(items: list[Item], wide: bool) -> Table:
    names = [name for name in resource_names((node["capacity"] for node in items), wide=wide) if name != PODS]
    names.insert(0, PODS)
    headings = ["NAME", "STATE", "READY", *(resource_label(name).upper() for name in names)]
    rows = [
        [node["name"], node["state"], "yes" if node["ready"] else "no", *(_taken(node, name) for name in names)]
        for node in items
    ]
    if wide:
        headings += ["OTHER SCHEDULERS", "TAINTS"]
        for row, node in zip(rows, items, strict=True):
            row += [amounts(node["occupied"], wide=True), listed(node["taints"])]
    return Table(headings, rows)


def _taken(node: Item, name: str) -> str:
    if name not in node["capacity"]:
        return NONE
    taken = node["used"].get(name, 0) + node["occupied"].get(name, 0)
    return f"{amount(name, taken)}/{amount(name, node['capacity'][name])}"
