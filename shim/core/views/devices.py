"""Devices and pools, and how many devices each node has."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from shim.config.problems import quote
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import NotFound, Records, Work
from shim.model.resources import DEVICES_SUFFIX


@dataclass
class Tally:
    """Devices by the resource names of their classes."""

    capacity: Counter[str] = field(default_factory=Counter)
    allocated: Counter[str] = field(default_factory=Counter)
    blocked: Counter[str] = field(default_factory=Counter)  # overlapped by partitions in use, or in an invalid pool


def node_tallies(partition: Partition) -> Work[defaultdict[str, Tally]]:
    """A device that several nodes reach belongs to none of them."""
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for device in partition.framework.devices.inventory():
        if len(device.nodes) == 1:
            tally = tallies[device.nodes[0]]
            names = [name + DEVICES_SUFFIX for name in device.classes]
            tally.capacity.update(names)
            if device.state != "free":
                (tally.allocated if device.holders else tally.blocked).update(names)
        yield None
    return tallies


def node_devices(core: Core) -> Records:
    for node, tally in (yield from node_tallies(core.partition)).items():
        yield {"node": node, "capacity": tally.capacity, "allocated": tally.allocated}


def devices(core: Core, node: str = "") -> Records:
    """All, or those that the node reaches."""
    if node and node not in core.partition.nodes.by_name:
        raise NotFound(f"there is no node {quote(node)}")
    for device in core.partition.framework.devices.inventory():
        if node and not device.all_nodes and node not in device.nodes:
            yield None
            continue
        yield {
            "driver": device.driver,
            "pool": device.pool,
            "name": device.device,
            "state": device.state,
            "allNodes": device.all_nodes,
            "nodes": device.nodes,
            "classes": device.classes,
            "taints": device.taints,
            "holders": [{"claim": each.claim, "pods": each.pods, "assumed": each.assumed} for each in device.holders],
        }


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


VIEWS = {"devices": devices, "pools": pools, "node-devices": node_devices}
