"""Published devices, and the pools of slices that they come in. Only a pool's newest generation counts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import NamedTuple

from shim.cel import AttributeValue, DeviceView, Version
from shim.model.devices import (
    Attribute,
    Capacity,
    DeviceResult,
    DeviceSpec,
    NodeAllocatable,
    RequestPolicy,
    ResourceMapping,
    ResourceSlice,
    SliceSpec,
)
from shim.model.quantity import NANO, is_spelled_whole, nanos, round_up, spell
from shim.model.resources import DEVICE_CLASS_DOMAIN, Resources
from shim.model.selectors import NodeSelector, Taint


def positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def mask_of(members: Iterable[int]) -> int:
    return union(1 << position for position in members)


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


# The nodes that can use a device: one by its name, those that a selector matches, or for `None` all of them.
Reach = str | NodeSelector | None

_DECIMAL_SUFFIXES = ("", "k", "M", "G", "T", "P", "E")


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    @classmethod
    def of(cls, result: DeviceResult) -> DeviceId:
        return cls(result.driver, result.pool, result.device)

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(slots=True, eq=False)
class SharedCounter:
    """Something that overlapping partitions draw on."""

    group: tuple[str, str, str]  # the driver, the pool and the counter set
    name: str
    limit: int
    drawers: list[Device] = field(default_factory=list)
    spent: int = 0

    @property
    def left(self) -> int:
        return max(0, self.limit - self.spent)


@dataclass(slots=True, eq=False)
class Compatibility:
    """The devices in use on one counter set must have a group in common. Those that name none are in the group ""."""

    members: list[Device] = field(default_factory=list)

    @property
    def open_groups(self) -> frozenset[str] | None:
        """Those that all members in use are in. None while no member is in use."""
        used = [device.groups[self] for device in self.members if device.in_use]
        return frozenset.intersection(*used) if used else None

    def admits(self, device: Device) -> bool:
        return (groups := self.open_groups) is None or not groups.isdisjoint(device.groups[self])


class Device:
    """Raises ValueError for a malformed quantity or version."""

    def __init__(self, driver: str, pool: str, spec: DeviceSpec, reach: Reach, skipped: tuple[str, ...]) -> None:
        self.id = DeviceId(driver, pool, spec.name)
        self.spec = spec
        self.reach = reach
        self.skipped_operations = skipped
        self.shareable = spec.allow_multiple_allocations
        self.capacity = {name: nanos(capacity.value) for name, capacity in spec.capacity.items()}
        self._policies = {name: _Policy.of(capacity) for name, capacity in spec.capacity.items() if self.shareable}
        values = {name: value for name, given in spec.attributes.items() if (value := _value(given)) is not None}
        spellings = tuple(name for name, capacity in spec.capacity.items() if not is_spelled_whole(capacity.value))
        self.view = DeviceView(driver, values, self.capacity, self.shareable, spellings)
        self.node_uses = {name: _NodeUse.of(use) for name, use in spec.node_allocatable_resources.items()}
        drawn = [nanos(counter.value) for entry in spec.consumes_counters for counter in entry.counters.values()]
        # Logarithms let amounts in different units add up, and a device that is larger in all of them stays larger.
        self.size = sum(math.log2(1 + max(0, amount) / NANO) for amount in (*self.capacity.values(), *drawn))

        self.draws: dict[SharedCounter, int] = {}
        self.groups: dict[Compatibility, frozenset[str]] = {}  # only on the counter sets where any device names one
        self.taints: tuple[Taint, ...] = ()  # those that bar allocation, its own and those from rules
        self.classes: tuple[str, ...] = ()
        self.class_errors: dict[str, str] = {}
        self.charge: Resources = {}  # what all of it costs against quotas

        self.in_use = False
        self.taken = False  # in use, and not to be shared
        self.consumed: dict[str, int] = {}

    @property
    def overlapped(self) -> bool:
        """Other partitions have spent a counter that it needs, or are incompatible with it."""
        return not self.in_use and (
            any(amount > counter.left for counter, amount in self.draws.items()) or not self.compatible
        )

    @property
    def compatible(self) -> bool:
        return not self.groups or all(rule.admits(self) for rule in self.groups)

    def capacity_left(self, name: str) -> int:
        return max(0, self.capacity[name] - self.consumed.get(name, 0))

    def values(self, attribute: str) -> tuple[Hashable, ...]:
        return comparable(self.view.attributes.get(self._spelling(attribute, self.view.attributes)))

    def share(self, requested: Mapping[str, int]) -> dict[str, int] | None:
        """What a request would consume of a shareable device. None if even the unused device could not serve it."""
        wanted = {self._spelling(name, self.capacity): amount for name, amount in requested.items()}
        if any(name not in self.capacity or amount > self.capacity[name] for name, amount in wanted.items()):
            return None
        share = {name: policy.round_up(wanted.get(name)) for name, policy in self._policies.items()}
        return share if all(amount <= self._policies[name].most for name, amount in share.items()) else None

    def charge_for(self, share: Mapping[str, int]) -> Resources:
        return {**self.charge, **capacity_charge(self.classes, share)} if share else self.charge

    def mapped(self, resource: str, share: Mapping[str, int]) -> int:
        """How much of the node's resource the share is, or without one the whole device."""
        use, amounts = self.node_uses[resource], share or self.capacity
        consumed = amounts.get(self._spelling(use.capacity, amounts), 0) if use.capacity else 0
        return use.per_device - (-consumed * use.per_unit // NANO)

    def spell_share(self, requested: Mapping[str, str]) -> dict[str, str]:
        """Each amount as it was requested or published, or else in the format of its capacity."""
        texts = {self._spelling(name, self.capacity): text for name, text in requested.items()}
        share = self.share({name: nanos(text) for name, text in texts.items()}) or {}
        return {name: _spell(amount, self.spec.capacity[name], texts.get(name)) for name, amount in share.items()}

    def _spelling(self, name: str, among: Mapping[str, object]) -> str:
        """Names in the driver's own domain may be given with or without it."""
        if name in among:
            return name
        domain = f"{self.id.driver}/"
        return name.removeprefix(domain) if "/" in name else domain + name


class _NodeUse(NamedTuple):
    """Of one of the node's own resources, in nano-units."""

    per_device: int
    capacity: str
    per_unit: int  # of that capacity
    per_pod: int
    per_container: int

    @classmethod
    def of(cls, use: NodeAllocatable) -> _NodeUse:
        mapping = use.mapping or ResourceMapping()
        amounts = (
            mapping.device_multiplier,
            mapping.capacity_multiplier,
            use.overhead.per_pod,
            use.overhead.per_container,
        )
        per_device, *rest = (max(0, nanos(amount)) for amount in amounts)
        return cls(per_device, mapping.capacity_key, *rest)


class _Policy(NamedTuple):
    default: int
    most: int
    choices: tuple[int, ...] = ()
    least: int = 0
    step: int = 0

    @classmethod
    def of(cls, capacity: Capacity) -> _Policy:
        whole, policy = nanos(capacity.value), capacity.request_policy
        if policy is None:
            return cls(whole, whole)
        default = nanos(policy.default or capacity.value)
        if span := policy.valid_range:
            most = min(whole, nanos(span.max or capacity.value))
            return cls(default, most, least=nanos(span.min), step=nanos(span.step or "0"))
        choices = tuple(sorted(map(nanos, policy.valid_values)))
        return cls(default, min(whole, max(choices, default=whole)), choices)

    def round_up(self, amount: int | None) -> int:
        if amount is None:
            return self.default
        amount = max(amount, self.least)
        if self.step > 0:
            return amount + (self.least - amount) % self.step
        return next((choice for choice in self.choices if choice >= amount), amount)


def capacity_charge(classes: Iterable[str], amounts: Mapping[str, int]) -> dict[str, int]:
    """A capacity is a resource of each class, under its name without a domain."""
    units = {name.rpartition("/")[2]: round_up(max(0, amount), NANO) for name, amount in amounts.items()}
    units.pop("devices", None)
    return {each + DEVICE_CLASS_DOMAIN + name: amount for each in classes for name, amount in units.items()}


def comparable(value: AttributeValue | None) -> tuple[Hashable, ...]:
    """What constraints compare: values of different types differ, and so do two spellings of a version."""
    items = () if value is None else value if isinstance(value, tuple) else (value,)
    return tuple(dict.fromkeys(map(repr, items)))


def _spell(amount: int, capacity: Capacity, requested: str | None) -> str:
    policy = capacity.request_policy or RequestPolicy()
    for text in (requested, policy.default, *policy.valid_values, capacity.value):
        if text and nanos(text) == amount:
            return text
    if capacity.value.endswith("i") or amount % NANO or not amount:
        return spell(amount)
    units = amount // NANO
    power = max(power for power in range(len(_DECIMAL_SUFFIXES)) if units % 1000**power == 0)
    return f"{units // 1000**power}{_DECIMAL_SUFFIXES[power]}"


def _value(attribute: Attribute) -> AttributeValue | None:
    if attribute.version is not None:
        return Version(attribute.version)
    if attribute.versions is not None:
        return tuple(map(Version, attribute.versions))
    for value in (attribute.string, attribute.integer, attribute.flag, attribute.strings, attribute.ints):
        if value is not None:
            return value
    return attribute.bools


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
        self._validate()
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

    def _validate(self) -> None:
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
        sets: dict[str, dict[str, SharedCounter]] = {}
        for group, limits in (entry for part in parts for entry in part.limits):
            if group in sets:
                yield f"the counter set {group} is defined twice"
            sets[group] = {
                name: SharedCounter((self.driver, self.name, group), name, limit) for name, limit in limits.items()
            }
        devices = [device for part in parts for device in part.devices]
        entries = (entry for device in devices for entry in device.spec.consumes_counters)
        rules = {entry.counter_set: Compatibility() for entry in entries if entry.compatibility_groups}
        for device in devices:
            yield from _link(device, sets, rules)


def _link(device: Device, sets: dict[str, dict[str, SharedCounter]], rules: dict[str, Compatibility]) -> Iterator[str]:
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
