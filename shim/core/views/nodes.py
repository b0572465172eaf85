"""Nodes and their utilisation, as YuniKorn shows them."""

from collections import defaultdict
from collections.abc import Iterator

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import NotFound, Record, Records, Work
from shim.core.state.asks import Ask, total_size
from shim.core.state.nodes import Node
from shim.core.state.reservations import original_key
from shim.core.views.asks import allocation_record, foreign_record
from shim.core.views.devices import DeviceCounts, device_counts
from shim.core.views.spelling import omit_empty, percentages
from shim.core.views.view import named_partition

BUCKETS = 10


def live_nodes(partition: Partition) -> Iterator[Node]:
    """Those that the core still has when their turn comes."""
    by_name = partition.nodes.by_name
    return (by_name[name] for name in sorted(by_name) if name in by_name)


def occupants(node: Node) -> list[Ask]:
    """What is on the node, without the placeholders of waiting pods, which may overcommit it."""
    return [ask for ask in node.asks.values() if not (ask.reservation and ask.reservation.overcommits)]


def schedulable(node: Node) -> bool:
    return node.open and not node.facts.cordoned


def yunikorn_nodes(core: Core, partition: str = "") -> Records:
    state = named_partition(core, partition)
    by_node = yield from device_counts(state)
    for node in live_nodes(state):
        yield _record(state, node, by_node[node.name])


def yunikorn_node(core: Core, partition: str, node: str) -> Records:
    state = named_partition(core, partition)
    by_node = yield from device_counts(state)
    if node not in state.nodes.by_name:
        raise NotFound("Node not found")
    yield _record(state, state.nodes.by_name[node], by_node[node])


def usage_buckets(partition: Partition) -> Work[dict[str, list[list[str]]]]:
    """For each resource, the nodes of which our pods use up to 10%, up to 20%, and so on."""
    by_node = yield from device_counts(partition)
    buckets: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(BUCKETS)])
    for node in live_nodes(partition):
        counts = by_node[node.name]
        capacity = {**node.capacity, **counts.capacity}
        used = percentages(total_size(ask for ask in occupants(node) if ask.app) | counts.allocated, capacity)
        for resource in capacity:
            buckets[resource][min(BUCKETS - 1, max(0, used.get(resource, 0) - 1) // 10)].append(node.name)
        yield None
    return buckets


def yunikorn_utilizations(core: Core) -> Records:
    partition = core.partition
    utilizations = [
        {"type": resource, "utilization": [_bucket(step, names) for step, names in enumerate(buckets)]}
        for resource, buckets in (yield from usage_buckets(partition)).items()
    ]
    yield omit_empty(clusterId=partition.rm_id, partition=partition.name, utilizations=utilizations)


def _bucket(step: int, names: list[str]) -> Record:
    return omit_empty(bucketName=f"{step * 10}-{step * 10 + 10}%", numOfNodes=len(names), nodeNames=names)


def _record(partition: Partition, node: Node, devices: DeviceCounts) -> Record:
    capacity, asks = {**node.capacity, **devices.capacity}, occupants(node)
    ours, foreign = [ask for ask in asks if ask.app], [ask for ask in asks if not ask.app]
    allocated, occupied = total_size(ours) | devices.allocated, total_size(foreign) | devices.blocked
    reservations = [original_key(ask) for key, ask in node.asks.items() if key not in partition.asks]
    return {"nodeID": node.name, "schedulable": schedulable(node), "isReserved": bool(reservations)} | omit_empty(
        hostName=node.attributes.get("si.io/hostname"),
        rackName=node.attributes.get("si.io/rackname"),
        attributes={**node.facts.labels, **node.attributes, "si/node-partition": partition.qualified_name},
        capacity=capacity,
        allocated=allocated,
        occupied=occupied,
        available={name: amount - allocated.get(name, 0) - occupied.get(name, 0) for name, amount in capacity.items()},
        utilized=percentages(allocated, capacity),
        allocations=[allocation_record(partition, ask) for ask in ours],
        foreignAllocations=[foreign_record(partition, ask) for ask in foreign],
        reservations=reservations,
    )


VIEWS = {
    "yunikorn.nodes": yunikorn_nodes,
    "yunikorn.node": yunikorn_node,
    "yunikorn.utilizations": yunikorn_utilizations,
}
