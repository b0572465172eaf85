"""`ykshim devices`."""

from typing import Annotated

import typer

from shim.cli.listings import Listing, WatchFlag
from shim.cli.output import ListingOutputFlag
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import Item, Table, listed

MAX_NAMED = 3


def devices(
    node: Annotated[str, typer.Option(metavar="NAME", help="Only those that this node reaches.")] = "",
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: ListingOutputFlag = "text",
    watch: WatchFlag = False,
) -> None:
    """List the DRA devices, and who holds each."""
    Listing("devices", _tabulate, {"node": node}).show(server, token_file, ca_file, output, watch=watch)


def _tabulate(items: list[Item], wide: bool) -> Table:
    headings = ["NODE", "DEVICE", "STATE", "CLASSES", "CLAIMS", "PODS"]
    return Table(headings + (["DRIVER", "POOL", "TAINTS"] if wide else []), [_row(device, wide) for device in items])


def _row(device: Item, wide: bool) -> list[str]:
    def some(names: list[str]) -> str:
        hidden = 0 if wide else len(names[MAX_NAMED:])
        return listed([*names[:MAX_NAMED], f"+{hidden}"] if hidden else names)

    claims = [holder["claim"] for holder in device["holders"] if holder["claim"]]
    pods = [pod for holder in device["holders"] for pod in holder["pods"]]
    nodes = "(all)" if device["allNodes"] else some(device["nodes"])
    row = [nodes, device["name"], device["state"], listed(device["classes"]), some(claims), some(pods)]
    return row + ([device["driver"], device["pool"], listed(device["taints"])] if wide else [])
