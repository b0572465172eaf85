"""Whether the cluster could do without a node."""

from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import gang_of
from shim.model.resources import MEMORY, VCORE
from shim.model.scaling import NodeRemoval

_LEAVING = Cause("node-leaving", "being removed")


def obstacle(partition: Partition, removal: NodeRemoval, leaving: tuple[str, ...]) -> str:
    """Why the node has to stay. Empty if it can go."""
    node = partition.nodes.by_name.get(removal.node)
    if node is None or not node.open:
        return "its pods are not counted yet"
    if any(ask.reservation for ask in node.asks.values()):
        return "capacity is reserved on it for pods that wait or are still to come"
    asks = [node.asks[key] for key in removal.moved if key in node.asks]
    for ask in asks:
        if ask.key not in removal.waived and (why := _pinned(ask)):
            return f"pod {ask!r} {why}"
    return _homeless(partition, node, asks, leaving)


def _pinned(ask: Ask) -> str:
    if (gang := gang_of(ask)) and gang.admitted:
        return "is a member of a running gang"
    return "has devices" if ask.claims or ask.rules.extended_requests else ""


def _homeless(partition: Partition, node: Node, asks: list[Ask], leaving: tuple[str, ...]) -> str:
    staying = partition.nodes.present.copy()
    for other in (node, *filter(None, map(partition.nodes.by_name.get, leaving))):
        staying[other.index] = False
    with partition.transaction.dry_run():
        for ask in asks:
            partition.transaction.evict(ask)
        for ask in sorted(asks, key=lambda ask: (-ask.resources.get(VCORE, 0), -ask.resources.get(MEMORY, 0))):
            within = staying, _LEAVING
            found = partition.find(ask.app, ask, within) if ask.app else partition.framework.find(ask, {}, within)
            if isinstance(found, Diagnosis):
                return f"pod {ask!r} fits nowhere else: {found.describe(ask)}"
            partition.transaction.allocate(ask, *found)
    return ""
