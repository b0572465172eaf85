"""Devices and pools as plain records, for people to read."""

from collections.abc import Iterator
from typing import NamedTuple

from shim.core.plugins.devices.book import ClaimBook
from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.device import Device
from shim.core.plugins.devices.inventory import Inventory
from shim.core.plugins.devices.pools import Pool, PoolState


class PoolRecord(NamedTuple):
    driver: str
    pool: str
    generation: int
    devices: int
    state: str  # ready, incomplete or invalid
    reason: str


class HolderRecord(NamedTuple):
    claim: str  # `namespace/name`; empty for one that is yet to be made
    pods: tuple[str, ...]
    assumed: bool  # decided, and not written yet


class DeviceRecord(NamedTuple):
    driver: str
    pool: str
    device: str
    state: str  # free, allocated, shared, overlapped (by partitions in use) or unusable (its pool is not ready)
    all_nodes: bool
    nodes: tuple[str, ...]  # none when all reach it
    classes: tuple[str, ...]
    taints: tuple[str, ...]
    holders: tuple[HolderRecord, ...]


def pool_records(inventory: Inventory) -> list[PoolRecord]:
    return [
        PoolRecord(pool.driver, pool.name, pool.generation, len(pool.named), pool.state.value, pool.reason)
        for _, pool in sorted(inventory.pools.items())
    ]


def device_records(inventory: Inventory, book: ClaimBook) -> Iterator[DeviceRecord]:
    """The core may go on between two records. Those that are gone by their turn are left out."""
    for _, pool in sorted(inventory.pools.items()):
        for device in list(pool.devices()):
            if device in inventory.find(device.id):
                nodes = sorted(node.name for node in inventory.shelves.nodes_of(device.reach)) if device.reach else ()
                yield DeviceRecord(
                    *device.id,
                    state=_state(device, pool),
                    all_nodes=device.reach is None,
                    nodes=(device.reach,) if isinstance(device.reach, str) else tuple(nodes),
                    classes=device.classes,
                    taints=tuple(map(str, device.taints)),
                    holders=tuple(map(_holder, book.holdings.holders(device.id))),
                )


def _state(device: Device, pool: Pool) -> str:
    if device.in_use:
        return "allocated" if device.taken else "shared"
    if pool.state != PoolState.READY:
        return "unusable"
    return "overlapped" if device.starved else "free"


def _holder(claim: Claim) -> HolderRecord:
    return HolderRecord(claim.key if claim.current else "", tuple(map(repr, claim.placed)), claim.assumed)
