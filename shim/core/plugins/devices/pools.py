"""ResourceSlices gathered into pools, of which only the newest generation counts."""

from collections.abc import Iterator
from enum import StrEnum

from shim.core.plugins.devices.device import Counter, Device, Reach
from shim.model.devices import DeviceSpec, SliceSpec
from shim.model.quantity import nanos


class PoolState(StrEnum):
    READY = "ready"
    INCOMPLETE = "incomplete"  # serves counted requests, but none for all devices
    INVALID = "invalid"  # serves nothing


class Slice:
    def __init__(self, name: str, spec: SliceSpec) -> None:
        self.name, self.spec = name, spec
        self.devices: list[Device] = []
        self.limits: dict[str, dict[str, int]] = {}  # by counter set and counter
        self.by_reach: dict[Reach, list[Device]] = {_reach(spec): []} if _selects_nodes(spec) else {}
        self.flaw = ""
        self.skipped = False  # some or all of its devices select nodes in an unknown way
        try:
            self._read()
        except ValueError as error:
            self.flaw = f"slice {name}: {error}"
        self.partitioned = bool(self.limits) or any(device.spec.consumes_counters for device in self.devices)

    def _read(self) -> None:
        spec = self.spec
        for group in spec.shared_counters:
            self.limits[group.name] = {name: nanos(counter.value) for name, counter in group.counters.items()}
        for entry in spec.devices:
            selection = entry if spec.per_device_node_selection else spec
            if not _selects_nodes(selection):
                self.skipped = True
                continue
            device = Device(spec.driver, spec.pool.name, entry, _reach(selection))
            self.devices.append(device)
            self.by_reach.setdefault(device.reach, []).append(device)


def _selects_nodes(spec: SliceSpec | DeviceSpec) -> bool:
    return bool(spec.node_name or spec.node_selector or spec.all_nodes)


def _reach(spec: SliceSpec | DeviceSpec) -> Reach:
    return spec.node_name or spec.node_selector


class Pool:
    def __init__(self, driver: str, name: str) -> None:
        self.driver, self.name = driver, name
        self.slices: dict[str, Slice] = {}
        self.current: dict[Slice, None] = {}
        self.generation = 0
        self.state = PoolState.READY
        self.reason = ""
        self.named: dict[str, list[Device]] = {}
        self._repeated: dict[str, None] = {}

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"

    def devices(self) -> Iterator[Device]:
        return (device for part in self.current for device in part.devices)

    def update(self, name: str, part: Slice | None) -> tuple[list[Slice], list[Slice]]:
        """Add, replace or remove a slice. Returns the slices that stopped counting, and those that began to."""
        if part:
            self.slices[name] = part
        else:
            del self.slices[name]
        self.generation = max((part.spec.pool.generation for part in self.slices.values()), default=0)
        before = self.current
        self.current = {part: None for part in self.slices.values() if part.spec.pool.generation == self.generation}
        left = [part for part in before if part not in self.current]
        joined = [part for part in self.current if part not in before]
        self._index(left, joined)
        self._judge()
        return left, joined

    def _index(self, left: list[Slice], joined: list[Slice]) -> None:
        for device in (device for part in left for device in part.devices):
            namesakes = self.named[device.id.name]
            namesakes.remove(device)
            if len(namesakes) == 1:
                del self._repeated[device.id.name]
            elif not namesakes:
                del self.named[device.id.name]
        for device in (device for part in joined for device in part.devices):
            namesakes = self.named.setdefault(device.id.name, [])
            namesakes.append(device)
            if len(namesakes) > 1:
                self._repeated[device.id.name] = None

    def _judge(self) -> None:
        flaws = [part.flaw for part in self.current if part.flaw]
        if self._repeated:
            flaws.append(f"the device name {min(self._repeated)} is used twice")
        unlinked = self._link_counters()
        expected = max((part.spec.pool.resource_slice_count for part in self.current), default=0)
        if flaws or unlinked:
            self.state, self.reason = PoolState.INVALID, (flaws or unlinked)[0]
        elif len(self.current) != expected:
            self.state = PoolState.INCOMPLETE
            self.reason = f"generation {self.generation} has {len(self.current)} slices and should have {expected}"
        else:
            self.state, self.reason = PoolState.READY, ""

    def _link_counters(self) -> list[str]:
        """A counter set is sought in the device's own slice, and then in the one other slice that has it."""
        parts = [part for part in self.current if part.partitioned]
        groups: dict[str, dict[Slice, dict[str, Counter]]] = {}
        for part in parts:
            for group, limits in part.limits.items():
                counters = {name: Counter((part.name, group), name, limit) for name, limit in limits.items()}
                groups.setdefault(group, {})[part] = counters
        return [flaw for part in parts for device in part.devices for flaw in _link(device, part, groups)]


def _link(device: Device, part: Slice, groups: dict[str, dict[Slice, dict[str, Counter]]]) -> Iterator[str]:
    device.draws = {}
    for entry in device.spec.consumes_counters:
        homes = groups.get(entry.counter_set, {})
        counters = homes.get(part, next(iter(homes.values())) if len(homes) == 1 else {})
        for name, drawn in entry.counters.items():
            if (counter := counters.get(name)) is None:
                yield f"device {device.id.name} draws on the unknown or ambiguous counter {entry.counter_set}/{name}"
            elif (amount := nanos(drawn.value)) > 0:
                device.draws[counter] = device.draws.get(counter, 0) + amount
                counter.drawers.append(device)
                counter.spent += amount * device.in_use
