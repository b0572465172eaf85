"""Every published device, kept up to date one changed object at a time."""

from collections.abc import Callable, Iterable, Iterator

from shim.core.plugins.devices.classes import Classes, names_device
from shim.core.plugins.devices.device import Device, DeviceId
from shim.core.plugins.devices.pools import Pool, PoolState, Slice
from shim.core.plugins.devices.shelves import Shelves
from shim.core.state.nodes import NodeTable
from shim.model.devices import DeviceClass, DeviceTaintRule, ResourceSlice
from shim.model.resources import DEVICES_SUFFIX


class Inventory:
    """Each setter returns the devices that came, went or changed class."""

    def __init__(self, nodes: NodeTable, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.classes = Classes()
        self.shelves = Shelves(nodes)
        self.pools: dict[tuple[str, str], Pool] = {}
        self._pool_of: dict[str, Pool] = {}  # by the slice's name
        # How many devices belong to each combination of classes.
        self._pod_index: dict[tuple[str, ...], int] = {}

    def find(self, device: DeviceId) -> list[Device]:
        """None if it has left its slice, and several in a pool that repeats its name."""
        pool = self.pools.get((device.driver, device.pool))
        return pool.named.get(device.name, []) if pool else []

    def devices(self) -> Iterator[Device]:
        return (device for pool in self.pools.values() for device in pool.devices())

    def capacity(self) -> dict[str, int]:
        totals: dict[str, int] = {}
        for classes, count in self._pod_index.items():
            for name in classes:
                totals[name + DEVICES_SUFFIX] = totals.get(name + DEVICES_SUFFIX, 0) + count
        return totals

    def covering(self, name: str) -> list[str]:
        """The class, and those that select every device of it."""
        combinations = [classes for classes in self._pod_index if name in classes] or [(name,)]
        return [other for other in combinations[0] if all(other in classes for classes in combinations)]

    def set_slice(self, name: str, current: ResourceSlice | None) -> list[Device]:
        changed: list[Device] = []
        pool = self._pool_of.pop(name, None)
        warned = pool is not None and pool.slices[name].skipped
        key = (current.spec.driver, current.spec.pool.name) if current else None
        if pool and key != (pool.driver, pool.name):
            changed += self._update(pool, name, None)
        if current and key:
            part = Slice(name, current.spec)
            if part.skipped and not warned:
                self._warn(f"ResourceSlice {name}: skipping the devices that select their nodes in an unknown way")
            self._pool_of[name] = self.pools.setdefault(key, Pool(*key))
            changed += self._update(self._pool_of[name], name, part)
        return changed

    def set_class(self, name: str, current: DeviceClass | None) -> list[Device]:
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
                self._count(device.classes, 1)
            self.shelves.add(part, pool)
        for part in left:
            for device in part.devices:
                self._count(device.classes, -1)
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
            classes, taints, errors = device.classes, device.taints, dict(device.class_errors)
            self.classes.classify(device, names)
            if (classes, taints, errors) != (device.classes, device.taints, device.class_errors):
                self._count(classes, -1)
                self._count(device.classes, 1)
                changed.append(device)
        for reach in dict.fromkeys(device.reach for device in changed):
            self.shelves.restock(reach)
        return changed

    def _count(self, classes: tuple[str, ...], change: int) -> None:
        self._pod_index[classes] = self._pod_index.get(classes, 0) + change
        if not self._pod_index[classes]:
            del self._pod_index[classes]
