"""Devices and pools, and how many devices each node has."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from shim.config.problems import quote
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.devices.claims import overlapping
from shim.core.plugins.devices.pools import DeviceId
from shim.core.plugins.devices.reports import DeviceRecord, device_record, device_states, devices_at
from shim.core.simulation.query import Invalid, NotFound, Record, Records, Work
from shim.core.state.queues import Queue
from shim.model.quantity import spell
from shim.model.resources import DEVICES_SUFFIX


@dataclass
class Tally:
    """Devices by the resource names of their classes."""

    capacity: Counter[str] = field(default_factory=Counter)
    allocated: Counter[str] = field(default_factory=Counter)
    blocked: Counter[str] = field(default_factory=Counter)  # reserved, tainted, overlapped or unusable
    reserved: Counter[str] = field(default_factory=Counter)


def node_tallies(partition: Partition) -> Work[defaultdict[str, Tally]]:
    """A device that several nodes reach belongs to none of them."""
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    store = partition.framework.devices.store
    for device, state in device_states(store):
        reach = device.reach
        if isinstance(reach, str):
            nodes = [reach]
        else:
            nodes = [node.name for node in store.inventory.device_index.nodes_of(reach)] if reach else []
        if len(nodes) == 1:
            tally = tallies[nodes[0]]
            for name in device.classes:
                name += DEVICES_SUFFIX
                tally.capacity[name] += 1
                if state != "free":
                    (tally.allocated if state in ("allocated", "shared") else tally.blocked)[name] += 1
                if state == "reserved":
                    tally.reserved[name] += 1
        yield None
    return tallies


def node_devices(core: Core) -> Records:
    """Also what is reserved on each node, whether it has devices or not."""
    tallies = yield from node_tallies(core.partition)
    reserved = {name: dict(node.reserved) for name, node in core.partition.nodes.by_name.items() if node.reserved}
    for node in dict.fromkeys([*tallies, *reserved]):
        tally = tallies[node]
        yield {
            "node": node,
            "capacity": tally.capacity,
            "allocated": tally.allocated,
            "reserved": reserved.get(node, {}) | tally.reserved,
            "free": tally.capacity - tally.allocated - tally.blocked,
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


VIEWS = {"devices": devices, "pools": pools, "node-devices": node_devices, "explain-device": explain_device}
