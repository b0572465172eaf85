"""YuniKorn's checks of the core's accounting. Each object is checked between two yields, so change cannot fail one."""

from collections import Counter
from collections.abc import Iterable

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import Record, Records, Work
from shim.core.state.asks import Ask
from shim.core.state.queues import Queue
from shim.core.views.demand import live_asks, subtree
from shim.core.views.nodes import live_nodes, occupants
from shim.model.resources import Resources

MAX_NAMED = 20


def yunikorn_health(core: Core) -> Records:
    partition = core.partition
    negative, unbalanced = [], []
    for queue in subtree(partition.queues.root):
        if any(amount < 0 for amount in (*queue.account.allocated.values(), *queue.pending.values())):
            negative.append(queue.path)
        if not _balanced(queue):
            unbalanced.append(queue.path)
        yield None
    yield _check("Negative resources", "No queue has a negative amount", negative)
    yield _check("Consistency of data", "Each queue uses the sum of its children and applications", unbalanced)
    yield from _node_checks(partition)
    orphans = yield from _orphans_of_apps(partition)
    yield _check("Orphan allocation on app check", "Each placed pod of an application is on its node", orphans)


def _node_checks(partition: Partition) -> Records:
    overfull, unbalanced, orphans = [], [], []
    overheads = partition.framework.devices.store.overheads
    for node in live_nodes(partition):
        asks = occupants(node)
        used = _sum(ask.resources for ask in asks)
        if any(used[resource] > amount for resource, amount in node.capacity.items()):
            overfull.append(node.name)
        sizes = (size for ask in node.asks.values() for size in (ask.resources, overheads.get(ask, {})))
        if _sum(sizes) != Counter(node.used):
            unbalanced.append(node.name)
        orphans += [repr(ask) for ask in asks if not _owned(partition, ask)]
        yield None
    yield _check("Negative resources", "No node holds more than its capacity", overfull)
    yield _check("Consistency of data", "Each node uses the sum of its pods", unbalanced)
    yield _check("Orphan allocation on node check", "Each of our pods on a node is in its application", orphans)


def _orphans_of_apps(partition: Partition) -> Work[list[str]]:
    orphans = []
    for ask in live_asks(partition, partition.asks.values()):
        node = ask.node
        known = node and (partition.nodes.by_name.get(node.name) is node or partition.nodes.is_absent(node))
        if node and not (known and node.asks.get(ask.key) is ask):
            orphans.append(repr(ask))
        yield None
    return orphans


def _owned(partition: Partition, ask: Ask) -> bool:
    app = ask.app
    return app is None or (partition.apps.active.get(app.id) is app and app.asks.get(ask.key) is ask)


def _balanced(queue: Queue) -> bool:
    below = _sum(child.account.allocated for child in queue.children.values())
    return below + _sum(app.allocated for app in queue.apps.values()) == Counter(queue.account.allocated)


def _sum(parts: Iterable[Resources]) -> Counter[str]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def _check(name: str, description: str, culprits: list[str]) -> Record:
    diagnosis = f"{len(culprits)} found: {', '.join(culprits[:MAX_NAMED])}" if culprits else "None found"
    return {"Name": name, "Succeeded": not culprits, "Description": description, "DiagnosisMessage": diagnosis}


VIEWS = {"yunikorn.health": yunikorn_health}
