"""The commands that print one of the scheduler's lists."""

import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, NamedTuple

import typer

from shim.cli.client import Client
from shim.cli.failures import Unavailable
from shim.cli.flags import FlagGroup, flag, namespace_flag, switch, with_flag_groups
from shim.cli.output import Output, changes, print_result
from shim.cli.tables import NONE, Item, amount, amounts, listed, render_table, resource_label, resource_names
from shim.model.resources import MEMORY, PODS, VCORE
from shim.util.text import shorten

WATCH_SECONDS = 2.0
MAX_NAMED = 3
MAX_REASON = 70

_ENDED = ("Completed", "Failed")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_AGE_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_QUEUE_HEADINGS = ("QUEUE", "STATE", "APPS", "PODS", "WAITING", "FAIR SHARE", "RECENT", "TURN")
_RESOURCE_HEADINGS = ("RESOURCE", "USED", "RESERVED", "GUARANTEED", "MAX", "PENDING", "USAGE")

PodSelectorFlag = Annotated[
    str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Label selector for pods, such as team=vision.")
]
NodeSelectorFlag = Annotated[
    str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Label selector for nodes, such as rack=1.")
]
QueueFlag = Annotated[
    str,
    typer.Option(metavar="QUEUE", help="Only show this queue and its descendants, such as root.research or research."),
]
Tabulate = Callable[[list[Item], bool], str]  # given the items, and whether the table is wide


class Owner(FlagGroup, prefix=None):
    namespace: str | None = namespace_flag("Only show what this namespace uses.", "all that you may see")
    user: str = flag("", "Only show what this user's pods use.", "NAME")


class Listing(Client, prefix=None):
    output: Output = flag("text", "Output format; wide adds columns.", None, "--output", "-o")
    watch: bool = switch("Print the list again whenever it changes.", "--watch", "-w")

    def show(self, kind: str, tabulate: Tabulate, **filters: str) -> None:
        def print_items(items: list[Item]) -> None:
            if not given and kind != "queues":
                self.warn_if_confined()
            if self.output in ("json", "yaml") or items:
                print_result({"items": items}, self.output, lambda _: tabulate(items, self.output == "wide"))
                if kind == "nodes" and self.output in ("text", "wide") and (summary := _gpu_summary(items)):
                    typer.echo(summary, err=True)
            else:
                typer.echo(f"No {kind} found.", err=True)

        self.use_namespace(given := filters.get("namespace"))
        fetch = partial(self.items, kind, filters)
        if not self.watch:
            print_items(fetch())
            return
        for number, items in enumerate(changes(fetch, WATCH_SECONDS, Unavailable)):
            typer.echo(_separator(self.output, first=not number), nl=False)
            print_items(items)


@with_flag_groups
def queues(listing: Listing, owner: Owner, selector: PodSelectorFlag = "") -> None:
    """Show the queue tree, with each queue's usage, guarantee and maximum."""
    listing.show("queues", _queue_table, **vars(owner), selector=selector)


@with_flag_groups
def nodes(listing: Listing, owner: Owner, selector: NodeSelectorFlag = "") -> None:
    """List the nodes, with their state and resource usage."""
    listing.show("nodes", _node_table, **vars(owner), selector=selector)


@with_flag_groups
def apps(
    listing: Listing,
    owner: Owner,
    selector: PodSelectorFlag = "",
    queue: QueueFlag = "",
    ended: bool = switch("Also show completed, failed and rejected applications.", "--ended"),
) -> None:
    """List the applications. With -o wide, also show why their pods are waiting."""
    listing.show("apps", _app_table, **vars(owner), selector=selector, queue=queue, ended="true" * ended)


@with_flag_groups
def pods(
    listing: Listing,
    owner: Owner,
    selector: PodSelectorFlag = "",
    queue: QueueFlag = "",
    node: str = flag("", "Only show pods on this node, including other schedulers' pods.", "NAME"),
    waiting: bool = switch("Only show pods that have no node yet.", "--waiting"),
) -> None:
    """List the scheduler's pods, with their queues and why they are waiting."""
    listing.show("pods", _pod_table, **vars(owner), selector=selector, queue=queue, node=node, waiting="true" * waiting)


@with_flag_groups
def devices(
    listing: Listing,
    owner: Owner,
    selector: NodeSelectorFlag = "",
    node: str = flag("", "Only show devices that this node can use.", "NAME"),
) -> None:
    """List the DRA devices, with the claims and pods that use them."""
    listing.show("devices", _device_table, **vars(owner), selector=selector, node=node)


@with_flag_groups
def groups(listing: Listing) -> None:
    """List the node groups, with their sizes and latest scaling decision."""
    listing.show("groups", _group_table)


def _separator(output: Output, *, first: bool) -> str:
    if output == "yaml":
        return "---\n"
    if output == "json":
        return ""
    if sys.stdout.isatty():
        return _CLEAR_SCREEN
    return "" if first else "\n"


class _Column(NamedTuple):
    heading: str
    cell: str | Callable[[Item], object]  # a key of the item, or a function of it
    shown: bool = True

    def of(self, item: Item) -> str:
        return str(item[self.cell] if isinstance(self.cell, str) else self.cell(item)) or NONE


def _table(items: list[Item], *columns: _Column) -> str:
    shown = [column for column in columns if column.shown]
    return render_table([column.heading for column in shown], [[column.of(item) for column in shown] for item in items])


def _node_table(items: list[Item], wide: bool) -> str:
    def usage(name: str, node: Item) -> str:
        taken = node["used"].get(name, 0) + node["occupied"].get(name, 0)
        return f"{amount(name, taken)}/{amount(name, node['capacity'][name])}" if name in node["capacity"] else NONE

    def gpus(key: str, node: Item) -> str:
        return f"{node['gpus'][key]:g}" if node.get("gpus") else NONE

    has_gpus = any(node.get("gpus") for node in items)
    names = dict.fromkeys([PODS, *resource_names((node["capacity"] for node in items), wide=wide)])
    return _table(
        items,
        _Column("NAME", "name"),
        _Column("STATE", "state"),
        _Column("READY", lambda node: "yes" if node["ready"] else "no"),
        *(_Column(resource_label(name).upper(), partial(usage, name)) for name in names),
        _Column("RESERVED", lambda node: amounts(node["reserved"], wide=wide), _any(items, "reserved")),
        _Column("FREE GPUS", partial(gpus, "free"), has_gpus),
        _Column("STRANDED", partial(gpus, "stranded"), has_gpus),
        _Column("LARGEST POD", partial(gpus, "largestPod"), has_gpus and wide),
        _Column("OTHER SCHEDULERS", lambda node: amounts(node["occupied"], wide=True), wide),
        _Column("TAINTS", lambda node: listed(node["taints"]), wide),
    )


def _gpu_summary(items: list[Item]) -> str:
    import msgspec

    from shim.model.fragmentation import Fragmentation, NodeGpus

    total = Fragmentation.of([msgspec.convert(node["gpus"], NodeGpus) for node in items if node.get("gpus")])
    job = total.largest_job
    largest = f"{job.pods} x {job.gpus_per_pod} GPUs" if job.pods else "none of whole GPUs"
    return (
        f"\nFree GPUs: {total.free_gpus:g} of {total.gpus}, with {total.stranded_gpus:g} stranded. "
        f"Whole free nodes: {total.whole_free_nodes} of {total.gpu_nodes}. Largest job that fits: {largest}."
        if total.gpus
        else ""
    )


def _app_table(items: list[Item], wide: bool) -> str:
    return _table(
        items,
        *(_Column(key.upper(), key) for key in ("id", "queue", "user", "state")),
        _Column("PODS", "placedPods"),
        _Column("WAITING", "waitingPods"),
        _Column("AGE", lambda app: _age(app["submitted"])),
        _Column("POSITION", lambda app: app["position"] or "", _any(items, "position")),
        _Column("EXPECTED START", _expected_start, _any(items, "position")),
        _Column("USED", lambda app: amounts(app["used"], wide=wide)),
        _Column("RESERVED", lambda app: amounts(app["reserved"], wide=wide), _any(items, "reserved")),
        _Column("PENDING", lambda app: amounts(app["pending"], wide=True), wide),
        _Column("HOURS OF ENDED PODS", _hours_used, any(app["state"] in _ENDED for app in items)),
        _Column("NAMESPACE", "namespace", wide),
        _Column("MESSAGE", "message", wide),
    )


def _hours_used(app: Item) -> str:
    seconds = app["resourceSeconds"]
    hours = {name: seconds[name] / 3600 for name in resource_names([seconds], wide=False)}
    return listed(
        f"{resource_label(name)}={amount(name, round(each)) if name in (VCORE, MEMORY) else format(each, '.2f')}"
        for name, each in hours.items()
    )


def _expected_start(app: Item) -> str:
    """`~` marks a time that rests on how long earlier pods ran, rather than on time limits."""
    start = app["start"] or {}
    if "time" not in start:
        return "unknown" if app["position"] else ""
    seconds = (datetime.fromisoformat(start["time"]) - datetime.now(UTC)).total_seconds()
    return f"in {'~' * start['estimated']}{_span(seconds)}" if seconds >= 1 else "now"


def _any(items: list[Item], key: str) -> bool:
    return any(item.get(key) for item in items)


def _pod_table(items: list[Item], wide: bool) -> str:
    return _table(
        items,
        *(_Column(key.upper(), key) for key in ("name", "queue", "state", "node")),
        _Column("AGE", lambda pod: _age(pod["created"]) if pod["created"] else ""),
        _Column("APPLICATION", "application", wide),
        _Column("USER", "user", wide),
        _Column("REQUESTS", lambda pod: amounts(pod["requests"], wide=False), wide),
        _Column("REASON", lambda pod: pod["reason"] if wide else shorten(pod["reason"], MAX_REASON)),
    )


def _device_table(items: list[Item], wide: bool) -> str:
    def some(names: list[str]) -> str:
        hidden = 0 if wide else len(names[MAX_NAMED:])
        return listed([*names[:MAX_NAMED], f"+{hidden}"] if hidden else names)

    return _table(
        items,
        _Column("NODE", lambda device: "(all)" if device["allNodes"] else some(device["nodes"])),
        _Column("DEVICE", "name"),
        _Column("STATE", "state"),
        _Column("CLASSES", lambda device: listed(device["classes"])),
        _Column("CLAIMS", lambda device: some([each["claim"] for each in device["holders"] if each["claim"]])),
        _Column("PODS", lambda device: some(_users(device))),
        _Column("SHARES", lambda device: some(_shares(device)), any(map(_shares, items))),
        _Column("DRIVER", "driver", wide),
        _Column("POOL", "pool", wide),
        _Column("TAINTS", lambda device: listed(device["taints"]), wide),
        _Column("REASON", "reason", wide),
    )


def _users(device: Item) -> list[str]:
    return [
        name for each in device["holders"] for name in (*each["pods"], *(f"(for {app})" for app in each["reservedFor"]))
    ]


def _shares(device: Item) -> list[str]:
    return ["+".join(each["share"].values()) for each in device["holders"] if each["share"]]


def _group_table(items: list[Item], wide: bool) -> str:
    return _table(
        items,
        _Column("NAME", "id"),
        *(_Column(key.upper(), key) for key in ("state", "min", "max", "target", "ready", "upcoming")),
        _Column("UNNEEDED", lambda group: len(group["unneeded"])),
        _Column("LAST DECISION", lambda group: group["reason" if group["state"] == "Halted" else "lastDecision"]),
        _Column("DRAINING", lambda group: listed(group["draining"]), wide),
        _Column("KEPT", lambda group: "; ".join(f"{node}: {why}" for node, why in group["kept"].items()), wide),
    )


def _queue_table(items: list[Item], wide: bool) -> str:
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
        rows += _queue_rows(queue, title + (" (dynamic)" if wide and queue["dynamic"] else ""), below, wide)
    headings = [*_QUEUE_HEADINGS, *_RESOURCE_HEADINGS]
    if not _any(items, "reserved"):
        unused = headings.index("RESERVED")
        for row in (headings, *rows):
            del row[unused]
    return render_table(headings, rows)


def _queue_rows(queue: Item, title: str, below: str, wide: bool) -> Iterator[list[str]]:
    """One for each resource. A resource with a quota is shown even in a narrow table."""
    running, most = queue["runningApplications"], queue["maxApplications"]
    apps = f"{running}/{most}" if most else str(running)
    lead = [title, queue["state"], apps, str(queue["placedPods"]), str(queue["waitingPods"])]
    lead += _fair_share_cells(queue, wide)
    maps = [queue[key] for key in ("used", "reserved", "guaranteed", "max", "pending")]
    quotas = [*queue["guaranteed"], *queue["max"]] if "." in queue["path"] else []
    usual = resource_names(maps, wide=wide)
    names = [name for name in resource_names(maps, wide=True) if name in usual or name in quotas]
    for name in names:
        yield lead + _resource_cells(queue, name)
        lead = [below] + [""] * (len(_QUEUE_HEADINGS) - 1)
    if not names:
        yield lead + [NONE] * len(_RESOURCE_HEADINGS)


def _fair_share_cells(queue: Item, wide: bool) -> list[str]:
    if not (own := queue["fairShare"]):
        return [NONE] * 3
    turn = own["reason"] if wide else "next" if own["next"] else "later"
    return [f"{own['share']:.0%}", f"{own['recentUsage']:.0%}", turn if queue["waitingPods"] else NONE]


def _resource_cells(queue: Item, name: str) -> list[str]:
    used = queue["used"].get(name, 0)
    if "." not in queue["path"]:  # its max is the number of devices, however many shares each has
        used = queue["devicesInUse"].get(name, used)
    figures = [
        amount(name, queue[key][name]) if name in queue[key] else NONE
        for key in ("reserved", "guaranteed", "max", "pending")
    ]
    shares = [
        f"{used * 100 // queue[key][name]}% of {word}"
        for key, word in (("guaranteed", "guarantee"), ("max", "max"))
        if queue[key].get(name)
    ]
    return [resource_label(name), amount(name, used), *figures, ", ".join(shares) or NONE]


def _age(timestamp: str) -> str:
    return _span((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds())


def _span(length: float) -> str:
    seconds = max(0, int(length))
    return next((f"{seconds // size}{unit}" for unit, size in _AGE_UNITS if seconds >= 2 * size), f"{seconds}s")
