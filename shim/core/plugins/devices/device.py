"""One published device: what its slice says of it, and how much of it is in use."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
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
)
from shim.model.quantity import NANO, nanos, round_up, spell
from shim.model.resources import DEVICE_CLASS_DOMAIN, Resources
from shim.model.selectors import NodeSelector, Taint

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
class Counter:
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
        self.view = DeviceView(driver, values, self.capacity, self.shareable)
        self.node_uses = {name: _NodeUse.of(use) for name, use in spec.node_allocatable_resources.items()}
        drawn = [nanos(counter.value) for entry in spec.consumes_counters for counter in entry.counters.values()]
        # Logarithms let amounts in different units add up, and a device that is larger in all of them stays larger.
        self.size = sum(math.log2(1 + max(0, amount) / NANO) for amount in (*self.capacity.values(), *drawn))

        self.draws: dict[Counter, int] = {}
        self.groups: dict[Compatibility, frozenset[str]] = {}  # only on the counter sets where any device names one
        self.taints: tuple[Taint, ...] = ()  # those that bar allocation, its own and those from rules
        self.classes: tuple[str, ...] = ()
        self.class_errors: dict[str, str] = {}
        self.charge: Resources = {}  # what all of it costs against quotas

        self.in_use = False
        self.taken = False  # in use, and not to be shared
        self.consumed: dict[str, int] = {}

    @property
    def starved(self) -> bool:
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
