"""Every published device, kept up to date one changed object at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shim.core.plugins.devices.classes import Classes, names_device
from shim.core.plugins.devices.device import Device, DeviceId
from shim.core.plugins.devices.pools import Pool, PoolState, Slice
from shim.core.plugins.devices.shelves import Shelves
from shim.core.state.nodes import NodeTable
from shim.model.devices import DeviceClass, DeviceTaintRule, ResourceSlice
from shim.model.resources import Resources, add_into


class _Kind(NamedTuple):
    """Devices that are charged alike."""

    classes: tuple[str, ...]
    charge: tuple[tuple[str, int], ...]
    least: tuple[tuple[str, int], ...]  # for the smallest share

    @classmethod
    def of(cls, device: Device) -> "_Kind":
        least = device.charge_for(dict.fromkeys(device.capacity if device.shareable else (), 0))
        return cls(device.classes, tuple(device.charge.items()), tuple(least.items()))


class Inventory:
    """Each setter returns the devices that came, went or changed class."""

    def __init__(self, nodes: NodeTable, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.classes = Classes()
        self.shelves = Shelves(nodes)
        self.pools: dict[tuple[str, str], Pool] = {}
        self._pool_of: dict[str, Pool] = {}  # by the slice's name
        self._kinds: dict[_Kind, int] = {}  # how many devices there are of each
        self._least: dict[str, Resources] = {}  # by class
        self._largest: dict[str, int] = {}  # by resource

    def find(self, device: DeviceId) -> list[Device]:
        """None if it has left its slice, and several in a pool that repeats its name."""
        pool = self.pools.get((device.driver, device.pool))
        return pool.named.get(device.name, []) if pool else []

    def devices(self) -> Iterator[Device]:
        return (device for pool in self.pools.values() for device in pool.devices())

    def capacity(self) -> dict[str, int]:
        """What all the devices would be charged."""
        total: dict[str, int] = {}
        for kind, count in self._kinds.items():
            add_into(total, dict(kind.charge), count)
        return total

    def least_charge(self, name: str) -> Resources:
        """What any device of the class costs, or any share of one."""
        if name not in self._least:
            charges = [dict(kind.least) for kind in self._kinds if name in kind.classes]
            self._least[name] = least_of(charges) if charges else self.classes.charge((name,), {})
        return self._least[name]

    def largest_charge(self, resource: str) -> int:
        """Of one device."""
        if not self._largest:
            for name, amount in (entry for kind in self._kinds for entry in kind.charge):
                self._largest[name] = max(amount, self._largest.get(name, 0))
        return self._largest.get(resource, 0)

    def set_slice(self, name: str, current: ResourceSlice | None) -> list[Device]:
        changed: list[Device] = []
        pool = self._pool_of.pop(name, None)
        warned = pool is not None and pool.slices[name].skipped
        key = (current.spec.driver, current.spec.pool.name) if current else None
        if pool and key != (pool.driver, pool.name):
            changed += self._update(pool, name, None)
        if current and key:
            part = Slice(name, current)
            if part.skipped and not warned:
                self._warn(f"ResourceSlice {name}: skipping the devices that select their nodes in an unknown way")
            self._pool_of[name] = self.pools.setdefault(key, Pool(*key))
            changed += self._update(self._pool_of[name], name, part)
        return changed

    def set_class(self, name: str, current: DeviceClass | None) -> list[Device]:
        self._least = {}
        return self._reclassify(self.devices(), (name,)) if self.classes.set_class(name, current) else []

    def set_taint_rule(self, name: str, current: DeviceTaintRule | None) -> list[Device]:
        selectors = self.classes.set_taint_rule(name, current)
        named = (device for device in self.devices() if any(names_device(each, device) for each in selectors))
        return self._reclassify(named, ())

    def _update(self, pool: Pool, name: str, part: Slice | None) -> list[Device]:
        before = pool.state, pool.state == PoolState.INVALID and pool.reason
        left, joined = pool.update(name, part)
        for part in joined:
            for device in part.devices:
                # A slice whose generation counts again still has its classes of old.
                self.classes.classify(device, (*device.classes, *device.class_errors, *self.classes.by_name))
                self._count(_Kind.of(device), 1)
            self.shelves.add(part, pool)
        for part in left:
            for device in part.devices:
                self._count(_Kind.of(device), -1)
            self.shelves.remove(part)
        restated = before != (pool.state, pool.state == PoolState.INVALID and pool.reason)
        affected = (part for part in pool.current if restated or part.partitioned)
        for reach in dict.fromkeys(reach for part in affected for reach in part.by_reach):
            self.shelves.restock(reach)
        if not pool.slices:
            del self.pools[pool.driver, pool.name]
        return [device for part in (*left, *joined) for device in part.devices]

    def _reclassify(self, devices: Iterable[Device], names: tuple[str, ...]) -> list[Device]:
        changed = []
        for device in devices:
            kind, taints, errors = _Kind.of(device), device.taints, dict(device.class_errors)
            self.classes.classify(device, names)
            if (kind, taints, errors) != (_Kind.of(device), device.taints, device.class_errors):
                self._count(kind, -1)
                self._count(_Kind.of(device), 1)
                changed.append(device)
        for reach in dict.fromkeys(device.reach for device in changed):
            self.shelves.restock(reach)
        return changed

    def _count(self, kind: _Kind, change: int) -> None:
        before = self._kinds.get(kind, 0)
        if before + change:
            self._kinds[kind] = before + change
        else:
            del self._kinds[kind]
        if not (before and before + change):
            self._least, self._largest = {}, {}


def least_of(charges: Sequence[Resources]) -> dict[str, int]:
    least = {resource: min(charge.get(resource, 0) for charge in charges) for resource in charges[0]}
    return {resource: amount for resource, amount in least.items() if amount}
