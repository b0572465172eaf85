"""Which claims hold which devices. Holds go by name, so a device may be held twice, or while it is not published."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from shim.core.plugins.devices.device import Device, DeviceId
from shim.core.plugins.devices.inventory import Inventory
from shim.core.state.hints import Hint, RequeueHints
from shim.model.devices import Allocation, DeviceResult
from shim.model.quantity import QuantityError, nanos, spell

Holder = TypeVar("Holder")


def freed(device_class: str) -> Hint:
    """For a device that several nodes may reach. One that belongs to a node announces room on that node."""
    return ("device freed", device_class)


def held_results(allocation: Allocation | None) -> list[DeviceResult]:
    """Admin access holds nothing."""
    return [result for result in allocation.devices.results if not result.admin_access] if allocation else []


class Holdings(Generic[Holder]):
    def __init__(self, inventory: Inventory, hints: RequeueHints) -> None:
        self._inventory, self._hints = inventory, hints
        self._holds: dict[DeviceId, dict[Holder, list[DeviceResult]]] = {}

    def holders(self, device: DeviceId) -> list[Holder]:
        return list(self._holds.get(device, ()))

    def share(self, holder: Holder, device: DeviceId) -> dict[str, str]:
        """What it holds of each capacity. Empty if it holds the whole device."""
        results = self._holds[device][holder]
        if len(results) == 1:
            return dict(results[0].consumed_capacity)
        shares = list(map(consumed_by, results))
        return {name: spell(sum(share.get(name, 0) for share in shares)) for name in shares[0]}

    def move(self, holder: Holder, before: Allocation | None, after: Allocation | None) -> None:
        released, taken = held_results(before), held_results(after)
        if released == taken:
            return
        touched = dict.fromkeys(map(DeviceId.of, released))
        for name in touched:
            del self._holds[name][holder]
            if not self._holds[name]:
                del self._holds[name]
            self._announce(name)
        for result in taken:
            name = DeviceId.of(result)
            self._holds.setdefault(name, {}).setdefault(holder, []).append(result)
            touched[name] = None
        for name in touched:
            self.refresh(name)

    def refresh(self, name: DeviceId) -> None:
        """Tell the published device of that name what is held of it."""
        results = [result for results in self._holds.get(name, {}).values() for result in results]
        for device in self._inventory.find(name):
            if change := bool(results) - device.in_use:
                for counter, amount in device.draws.items():
                    counter.spent += change * amount
            device.in_use = bool(results)
            device.taken = any(not (device.shareable and result.share_id) for result in results)
            device.consumed = _consumed(device, results)
            for affected in overlapping(device) if change else (device,):
                self._inventory.shelves.note_use(affected)

    def clashes(self, holder: Holder, allocation: Allocation) -> Iterator[tuple[Holder, DeviceId]]:
        """The others that hold a device, a counter or a capacity of which there is not enough for both."""
        for name in dict.fromkeys(map(DeviceId.of, held_results(allocation))):
            published = self._inventory.find(name)
            contested = [name] if self._overbooked(name, published) else []
            for counter in (counter for device in published for counter in device.draws):
                if counter.spent > counter.limit:
                    contested += [drawer.id for drawer in counter.drawers]
            for rule in (rule for device in published for rule in device.groups if not rule.admits(device)):
                contested += [member.id for member in rule.members]
            for rival in dict.fromkeys(contested):
                yield from ((other, rival) for other in self._holds.get(rival, ()) if other is not holder)

    def _overbooked(self, name: DeviceId, published: list[Device]) -> bool:
        shares = (result.share_id for results in self._holds[name].values() for result in results)
        return not all(shares) or any(
            device.taken or any(amount > device.capacity[key] for key, amount in device.consumed.items())
            for device in published
        )

    def _announce(self, name: DeviceId) -> None:
        for device in self._inventory.find(name):
            for affected in overlapping(device):
                if isinstance(affected.reach, str):
                    for node in self._inventory.shelves.nodes_of(affected.reach):
                        self._hints.announce_room(node)
                else:
                    for device_class in affected.classes:
                        self._hints.announce(freed(device_class))


def overlapping(device: Device) -> list[Device]:
    """The device, and those that draw on one of its counters or must be compatible with it."""
    drawers = [drawer for counter in device.draws for drawer in counter.drawers]
    return list(dict.fromkeys([device, *drawers, *[member for rule in device.groups for member in rule.members]]))


def consumed_by(result: DeviceResult) -> dict[str, int]:
    consumed = {}
    for name, text in result.consumed_capacity.items():
        with suppress(QuantityError):
            consumed[name] = max(0, nanos(text))
    return consumed


def _consumed(device: Device, results: list[DeviceResult]) -> dict[str, int]:
    if not (device.shareable and results):
        return {}
    shares = list(map(consumed_by, results))
    return {name: sum([share.get(name, 0) for share in shares]) for name in device.capacity}
