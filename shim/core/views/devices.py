"""Devices and pools, and how many devices each node has."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from shim.config.problems import quote
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.devices.claims import overlapping
from shim.core.plugins.devices.pools import DeviceId
from shim.core.plugins.devices.reports import DeviceRecord, device_record, device_state, device_states, devices_at
from shim.core.simulation.query import Invalid, NotFound, Record, Records, Work
from shim.core.state.queues import Queue
from shim.model.quantity import spell
from shim.model.resources import DEVICES_SUFFIX

MAX_MAPPED = 128


@dataclass
class DeviceCounts:
    """Devices by the resource names of their classes."""

    capacity: Counter[str] = field(default_factory=Counter)
    allocated: Counter[str] = field(default_factory=Counter)
    blocked: Counter[str] = field(default_factory=Counter)  # reserved, tainted, overlapped or unusable
    reserved: Counter[str] = field(default_factory=Counter)


def device_counts(partition: Partition) -> Work[defaultdict[str, DeviceCounts]]:
    """A device that several nodes reach belongs to none of them."""
    by_node: defaultdict[str, DeviceCounts] = defaultdict(DeviceCounts)
    store = partition.framework.devices.store
    for device, state in device_states(store):
        reach = device.reach
        if isinstance(reach, str):
            nodes = [reach]
        else:
            nodes = [node.name for node in store.inventory.device_index.nodes_of(reach)] if reach else []
        if len(nodes) == 1:
            counts = by_node[nodes[0]]
            for name in device.classes:
                name += DEVICES_SUFFIX
                counts.capacity[name] += 1
                if state != "free":
                    (counts.allocated if state in ("allocated", "shared") else counts.blocked)[name] += 1
                if state == "reserved":
                    counts.reserved[name] += 1
        yield None
    return by_node


def node_devices(core: Core) -> Records:
    """Also what is reserved on each node, whether it has devices or not."""
    by_node = yield from device_counts(core.partition)
    reserved = {name: dict(node.reserved) for name, node in core.partition.nodes.by_name.items() if node.reserved}
    for node in dict.fromkeys([*by_node, *reserved]):
        counts = by_node[node]
        yield {
            "node": node,
            "capacity": counts.capacity,
            "allocated": counts.allocated,
            "reserved": reserved.get(node, {}) | counts.reserved,
            "free": counts.capacity - counts.allocated - counts.blocked,
        }


def devices(core: Core, node: str = "") -> Records:
    """All, or those that the node reaches."""
    if node and node not in core.partition.nodes.by_name:
        raise NotFound(f"there is no node {quote(node)}")
    for device in core.partition.framework.devices.inventory():
        if node and not device.all_nodes and node not in device.nodes:
            yield None
            continue
        yield device_item(device)


def device_maps(core: Core, names: list[str]) -> Records:
    """The devices that each node reaches, who holds them, and what else is reserved there."""
    store = core.partition.framework.devices.store
    for name in names:
        if node := core.partition.nodes.by_name.get(name):
            devices = list(devices_at(store, node))
            items = [device_item(device_record(store, *each)) | {"nodes": None} for each in devices[:MAX_MAPPED]]
            states = Counter(device_state(store, *each) for each in devices)
            yield name, {"total": len(devices), "states": states, "items": items, "reserved": node.reserved}


def device_item(device: DeviceRecord) -> Record:
    holders = [
        {
            "claim": each.claim,
            "pods": each.pods,
            "assumed": each.assumed,
            "reservedFor": each.reserved_for,
            "share": each.share,
        }
        for each in device.holders
    ]
    return {
        "driver": device.driver,
        "pool": device.pool,
        "name": device.device,
        "state": device.state,
        "reason": device.reason,
        "allNodes": device.all_nodes,
        "nodes": device.nodes,
        "classes": device.classes,
        "taints": device.taints,
        "holders": holders,
    }


def explain_device(core: Core, name: str) -> Records:
    """`name` is DRIVER/POOL/NAME, or NODE/NAME, or a NAME that only one device has."""
    store = core.partition.framework.devices.store
    place, _, bare = name.rpartition("/")
    if node := core.partition.nodes.by_name.get(place):
        found = [(device, pool) for device, pool in devices_at(store, node) if device.id.name == bare]
    else:
        pools = (pool for key, pool in sorted(store.inventory.pools.items()) if place in ("", key[1], "/".join(key)))
        found = [(device, pool) for pool in pools for device in pool.named.get(bare, ())[:1]]
    if not found:
        raise NotFound(f"there is no device {quote(name)}; `ykshim devices` lists them")
    if len({device.id for device, _ in found}) > 1:
        raise Invalid(f"{len(found)} devices are named {quote(bare)}; give one such as {found[0][0].id}")
    device, pool = found[0]
    capacity = {key: each.value for key, each in device.spec.capacity.items()}
    left = {key: spell(device.capacity_left(key)) for key in capacity if device.shareable}
    yield device_item(device_record(store, device, pool)) | {
        "name": str(device.id),
        "attributes": {key: str(value) for key, value in device.view.attributes.items()},
        "deviceCapacity": capacity,
        "left": left,
        "overlappedBy": [each.id.name for each in overlapping(device) if each.in_use and each is not device],
    }


def extra_shares(partition: Partition) -> Work[defaultdict[Queue, Counter[str]]]:
    """For each queue, the shares that it is charged for beyond the first of each device."""
    seen: set[tuple[Queue, DeviceId]] = set()
    counts: defaultdict[Queue, Counter[str]] = defaultdict(Counter)
    for claim in list(partition.framework.devices.store.claims.values()):
        if claim.payer and claim.payer.app and not claim.payer.reservation:
            for (device, share), charge in claim.charges.items():
                for queue in claim.payer.app.queue.lineage if share else ():
                    counts[queue].update(charge.keys() if (queue, device) in seen else ())
                    seen.add((queue, device))
            yield None
    return counts


def pools(core: Core) -> Records:
    for pool in core.partition.framework.devices.pools():
        yield {
            "driver": pool.driver,
            "name": pool.pool,
            "generation": pool.generation,
            "devices": pool.devices,
            "state": pool.state,
            "reason": pool.reason,
        }


VIEWS = {
    "devices": devices,
    "device-maps": device_maps,
    "pools": pools,
    "node-devices": node_devices,
    "explain-device": explain_device,
}
