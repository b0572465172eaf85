"""ResourceSlices gathered into pools, of which only the newest generation counts."""

from collections.abc import Iterator
from enum import StrEnum

from shim.core.plugins.devices.device import Compatibility, Counter, Device, Reach
from shim.model.devices import DeviceSpec, ResourceSlice, SliceSpec
from shim.model.quantity import nanos


class PoolState(StrEnum):
    """Only a ready pool serves requests. In any other, the counters that allocated devices draw on may be unknown."""

    READY = "ready"
    INCOMPLETE = "incomplete"
    INVALID = "invalid"


class Slice:
    def __init__(self, name: str, current: ResourceSlice) -> None:
        self.name = name
        self.spec = spec = current.spec
        self.devices: list[Device] = []
        self.limits: list[tuple[str, dict[str, int]]] = []  # each counter set's name and counters
        self.by_reach: dict[Reach, list[Device]] = {_reach(spec): []} if _selects_nodes(spec) else {}
        unknown = current.metadata.unknown_field
        self.flaw = f"slice {name} {unimplemented(unknown)}" if unknown else ""
        self.skipped = False  # some or all of its devices select nodes in an unknown way
        try:
            self._read()
        except ValueError as error:
            self.flaw = f"slice {name}: {error}"
        self.partitioned = bool(self.limits) or any(device.spec.consumes_counters for device in self.devices)

    def _read(self) -> None:
        spec = self.spec
        for group in spec.shared_counters:
            self.limits.append((group.name, {name: nanos(counter.value) for name, counter in group.counters.items()}))
        for entry in spec.devices:
            selection = entry if spec.per_device_node_selection else spec
            if not _selects_nodes(selection):
                self.skipped = True
                continue
            device = Device(spec.driver, spec.pool.name, entry, _reach(selection), spec.skip_node_operations)
            self.devices.append(device)
            self.by_reach.setdefault(device.reach, []).append(device)


def unimplemented(field: str) -> str:
    return f"uses {field}, which this version of ykshim does not implement"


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
        unlinked = list(self._link_counters())
        expected = max((part.spec.pool.resource_slice_count for part in self.current), default=0)
        if len(self.current) != expected and not flaws:
            self.state = PoolState.INCOMPLETE
            self.reason = f"generation {self.generation} has {len(self.current)} slices and should have {expected}"
        elif flaws or unlinked:
            self.state, self.reason = PoolState.INVALID, (flaws or unlinked)[0]
        else:
            self.state, self.reason = PoolState.READY, ""

    def _link_counters(self) -> Iterator[str]:
        """Joins the devices to their counter sets, and yields what is wrong with those."""
        parts = [part for part in self.current if part.partitioned]
        sets: dict[str, dict[str, Counter]] = {}
        for group, limits in (entry for part in parts for entry in part.limits):
            if group in sets:
                yield f"the counter set {group} is defined twice"
            sets[group] = {
                name: Counter((self.driver, self.name, group), name, limit) for name, limit in limits.items()
            }
        devices = [device for part in parts for device in part.devices]
        entries = (entry for device in devices for entry in device.spec.consumes_counters)
        rules = {entry.counter_set: Compatibility() for entry in entries if entry.compatibility_groups}
        for device in devices:
            yield from _link(device, sets, rules)


def _link(device: Device, sets: dict[str, dict[str, Counter]], rules: dict[str, Compatibility]) -> Iterator[str]:
    device.draws, device.groups = {}, {}
    for entry in device.spec.consumes_counters:
        if (counters := sets.get(entry.counter_set)) is None:
            yield f"device {device.id.name} draws on the unknown counter set {entry.counter_set}"
            continue
        if rule := rules.get(entry.counter_set):
            device.groups[rule] = frozenset(entry.compatibility_groups or ("",))
            rule.members.append(device)
        for name, drawn in entry.counters.items():
            if (counter := counters.get(name)) is None:
                yield f"device {device.id.name} draws on the unknown counter {entry.counter_set}/{name}"
            elif (amount := nanos(drawn.value)) > 0:
                device.draws[counter] = device.draws.get(counter, 0) + amount
                counter.drawers.append(device)
                counter.spent += amount * device.in_use
