"""Devices and pools as plain records, for people to read."""

from collections.abc import Iterator
from typing import NamedTuple

from shim.core.plugins.devices.claims import Claim
from shim.core.plugins.devices.index import Inventory
from shim.core.plugins.devices.pools import Device, Pool, PoolState
from shim.core.plugins.devices.store import ClaimStore
from shim.core.state.nodes import Node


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
    reserved_for: tuple[str, ...]  # the applications whose placeholders hold it
    share: dict[str, str]  # of each capacity; empty for the whole device


class DeviceRecord(NamedTuple):
    driver: str
    pool: str
    device: str
    state: str  # as `device_state` gives it
    all_nodes: bool
    nodes: tuple[str, ...]  # none when all reach it
    classes: tuple[str, ...]
    taints: tuple[str, ...]
    reason: str  # why its pool is not ready
    holders: tuple[HolderRecord, ...]


def pool_records(inventory: Inventory) -> list[PoolRecord]:
    return [
        PoolRecord(pool.driver, pool.name, pool.generation, len(pool.named), pool.state.value, pool.reason)
        for _, pool in sorted(inventory.pools.items())
    ]


def device_records(inventory: Inventory, store: ClaimStore) -> Iterator[DeviceRecord]:
    """The core may go on between two records. Those that are gone by their turn are left out."""
    for _, pool in sorted(inventory.pools.items()):
        for device in list(pool.devices()):
            if device in inventory.find(device.id):
                yield device_record(store, device, pool)


def device_states(store: ClaimStore) -> Iterator[tuple[Device, str]]:
    """Cheaper than the records, for counting. The core may go on between two of them."""
    for pool in list(store.inventory.pools.values()):
        for device in list(pool.devices()):
            yield device, device_state(store, device, pool)


def devices_at(store: ClaimStore, node: Node) -> Iterator[tuple[Device, Pool]]:
    """All that the node reaches, including those of pools that serve nothing."""
    for bucket in store.inventory.device_index.at(node):
        yield from ((device, store.inventory.pools[device.id[:2]]) for device in bucket.device_list.devices)
        yield from ((device, pool) for pool, devices in bucket.device_list.unusable_pools.items() for device in devices)


def device_record(store: ClaimStore, device: Device, pool: Pool) -> DeviceRecord:
    nodes = sorted(node.name for node in store.inventory.device_index.nodes_of(device.reach)) if device.reach else ()
    return DeviceRecord(
        *device.id,
        state=device_state(store, device, pool),
        all_nodes=device.reach is None,
        nodes=(device.reach,) if isinstance(device.reach, str) else tuple(nodes),
        classes=device.classes,
        taints=tuple(map(str, device.taints)),
        holders=tuple(_holder(store, claim, device) for claim in store.holdings.holders(device.id)),
        reason="" if pool.state == PoolState.READY else f"its pool is {pool.state.value}: {pool.reason}",
    )


def device_state(store: ClaimStore, device: Device, pool: Pool) -> str:
    """The first that applies. `overlapped` is by partitions in use, and `unusable` means that its pool is not ready."""
    if device.in_use:
        if all(map(_is_reservation, store.holdings.holders(device.id))):
            return "reserved"
        return "allocated" if device.taken else "shared"
    if pool.state != PoolState.READY:
        return "unusable"
    return "overlapped" if device.overlapped else "tainted" if device.taints else "free"


def _is_reservation(claim: Claim) -> bool:
    return not claim.written and all(ask.placeholder for ask in claim.placed)


def _holder(store: ClaimStore, claim: Claim, device: Device) -> HolderRecord:
    reservations = (ask.reservation for ask in claim.placed if ask.reservation)
    return HolderRecord(
        claim.key if claim.current else "",
        tuple(repr(ask) for ask in claim.placed if not ask.reservation),
        claim.assumed,
        tuple(dict.fromkeys(each.app.id for each in reservations if each.app)),
        store.holdings.share(claim, device.id),
    )
