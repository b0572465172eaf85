"""`ykshim queues`."""

from collections.abc import Iterator

from shim.cli.listings import Listing, WatchFlag
from shim.cli.output import ListingOutputFlag
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.tables import NONE, Item, Table, amount, resource_label, resource_names

_QUEUE_HEADINGS = ("QUEUE", "STATE", "APPS", "PODS", "WAITING")
_RESOURCE_HEADINGS = ("RESOURCE", "USED", "GUARANTEED", "MAX", "PENDING", "USAGE")


def queues(
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: ListingOutputFlag = "text",
    watch: WatchFlag = False,
) -> None:
    """Show the queue tree, with usage against guarantee and max."""
    Listing("queues", _tabulate).show(server, token_file, ca_file, output, watch=watch)


def _tabulate(items: list[Item], wide: bool) -> Table:
    last_children = {queue["path"].rpartition(".")[0]: queue["path"] for queue in items}
    stems: dict[str, str] = {}  # by path: the lines that pass to the left of the queue's children
    rows: list[list[str]] = []
    for queue in items:
        path = queue["path"]
        parent, _, name = path.rpartition(".")
        branch, stem = ("└─ ", "   ") if last_children[parent] == path else ("├─ ", "│  ")
        stems[path] = stems[parent] + stem if parent else ""
        title = (stems[parent] + branch if parent else "") + (path if wide else name)
        below = stems[path] + ("│" if path in last_children else "")
        rows += _rows(queue, title + (" (dynamic)" if wide and queue["dynamic"] else ""), below, wide)
    return Table((*_QUEUE_HEADINGS, *_RESOURCE_HEADINGS), rows)


def _rows(queue: Item, title: str, below: str, wide: bool) -> Iterator[list[str]]:
    """One for each resource. A resource with a quota is shown even in a narrow table."""
    running, most = queue["runningApplications"], queue["maxApplications"]
    apps = f"{running}/{most}" if most else str(running)
    lead = [title, queue["state"], apps, str(queue["placedPods"]), str(queue["waitingPods"])]
    maps = [queue[key] for key in ("used", "guaranteed", "max", "pending")]
    quotas = [*queue["guaranteed"], *queue["max"]] if "." in queue["path"] else []
    usual = resource_names(maps, wide=wide)
    names = [name for name in resource_names(maps, wide=True) if name in usual or name in quotas]
    for name in names:
        yield lead + _resource_cells(queue, name)
        lead = [below] + [""] * (len(_QUEUE_HEADINGS) - 1)
    if not names:
        yield lead + [NONE] * len(_RESOURCE_HEADINGS)


def _resource_cells(queue: Item, name: str) -> list[str]:
    used = queue["used"].get(name, 0)
    figures = [
        amount(name, queue[key][name]) if name in queue[key] else NONE for key in ("guaranteed", "max", "pending")
    ]
    shares = [
        f"{used * 100 // queue[key][name]}% of {word}"
        for key, word in (("guaranteed", "guarantee"), ("max", "max"))
        if queue[key].get(name)
    ]
    return [resource_label(name), amount(name, used), *figures, ", ".join(shares) or NONE]
