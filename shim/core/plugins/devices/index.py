"""Every published device, indexed by the nodes that reach it and kept up to date one object at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from shim.core.plugins.devices.classes import Classes, names_device
from shim.core.plugins.devices.pools import Device, DeviceId, Pool, PoolState, Reach, Slice, mask_of
from shim.core.state.hints import Hint, node_label
from shim.core.state.nodes import ChangeLog, Node, NodeTable
from shim.model.devices import OPTIONAL_OPERATIONS_FEATURE, DeviceClass, DeviceTaintRule, ResourceSlice
from shim.model.resources import Resources, add_into

_VERY_MANY = 1 << 20


class DeviceList:
    """The devices of a bucket. It is replaced whenever anything but the use of its devices changes."""

    def __init__(self, bucket: "Bucket") -> None:
        self.bucket = bucket
        parts = sorted(bucket.slices.items(), key=lambda entry: (entry[1].driver, entry[1].name, entry[0].name))
        self.devices = [
            device for part, pool in parts if pool.state == PoolState.READY for device in part.by_reach[bucket.reach]
        ]
        self.unusable_pools: dict[Pool, list[Device]] = {}  # incomplete or invalid, with what it shows here
        for part, pool in parts:
            if pool.state != PoolState.READY:
                self.unusable_pools.setdefault(pool, []).extend(part.by_reach[bucket.reach])
        self.partitioned = any(device.draws or device.groups for device in self.devices)
        self.skipping = mask_of(at for at, device in enumerate(self.devices) if device.skipped_operations)
        self._usage: Hashable = None

    @property
    def is_current(self) -> bool:
        return self.bucket.device_list is self

    def barred_on(self, node: Node) -> int:
        """The devices that need a feature which the node lacks."""
        return self.skipping if self.skipping and OPTIONAL_OPERATIONS_FEATURE not in node.facts.features else 0

    @cached_property
    def counts(self) -> dict[str, int]:
        """The most that its devices could be charged."""
        total: dict[str, int] = {}
        for device in self.devices:
            add_into(total, device.charge, _VERY_MANY if device.shareable else 1)
        return total

    @cached_property
    def by_driver(self) -> dict[str, int]:
        """The devices of each driver."""
        masks: dict[str, int] = {}
        for position, device in enumerate(self.devices):
            masks[device.id.driver] = masks.get(device.id.driver, 0) | 1 << position
        return masks

    @cached_property
    def islands(self) -> list[tuple[int, ...]]:
        """For each device, the groups that a later claim may want whole: by an attribute's value or a counter set."""
        groups: dict[Hashable, int] = {}
        memberships = []
        for position, device in enumerate(self.devices):
            keys: list[Hashable] = [(device.id.driver, *attribute) for attribute in device.view.attributes.items()]
            keys += dict.fromkeys(counter.group for counter in device.draws)
            for key in keys:
                groups[key] = groups.get(key, 0) | 1 << position
            memberships.append((keys, (1 << position, self.by_driver[device.id.driver])))
        return [tuple([groups[key] for key in keys if groups[key] not in trivial]) for keys, trivial in memberships]

    @cached_property
    def shape(self) -> bytes:
        """All that allocation reads of the devices, short of their names and attributes."""
        return msgspec.json.encode(
            [
                (
                    (device.id.driver, device.spec.capacity, device.shareable, bool(device.spec.binding_conditions)),
                    (
                        bool(device.skipped_operations),
                        device.size,
                        device.taints,
                        device.classes,
                        device.charge,
                        [hex(island) for island in islands],
                    ),
                    [(counter.name, str(counter.limit), str(amount)) for counter, amount in device.draws.items()],
                    [sorted(groups) for groups in device.groups.values()],
                )
                for device, islands in zip(self.devices, self.islands, strict=True)
            ]
        )

    @property
    def usage(self) -> Hashable:
        """Equal for device lists of one shape that have the same left to give."""
        if self._usage is None:
            devices = list(enumerate(self.devices))
            amounts = [
                (
                    *(position, device.in_use, *device.consumed.items()),
                    *[counter.left for counter in device.draws],
                    *[rule.open_groups for rule in device.groups],
                )
                for position, device in devices
                if device.shareable or device.draws or device.groups
            ]
            # A frozen set remembers its hash.
            self._usage = mask_of(position for position, device in devices if device.taken), frozenset(amounts)
        return self._usage

    def forget_usage(self) -> None:
        self._usage = None


class Bucket:
    """The slices whose devices one node selection reaches: one node, those of a selector, or all."""

    def __init__(self, number: int, reach: Reach) -> None:
        self.number, self.reach = number, reach
        self.slices: dict[Slice, Pool] = {}
        self.nodes: dict[int, None] = {}  # the indexes of those that reach it, unless it is one node's own
        self._list: DeviceList | None = None

    @property
    def device_list(self) -> DeviceList:
        self._list = self._list or DeviceList(self)
        return self._list

    def forget_list(self) -> bool:
        """Whether anyone had looked at it."""
        seen, self._list = self._list is not None, None
        return seen

    def forget_usage(self) -> None:
        if self._list:
            self._list.forget_usage()


def reaches(reach: Reach, node: Node) -> bool:
    if isinstance(reach, str):
        return reach == node.name
    return reach is None or reach.matches(node.name, node.facts.labels)


def label_hints(reach: Reach) -> tuple[Hint, ...]:
    """The changes of labels that could alter which nodes it takes in."""
    terms = () if reach is None or isinstance(reach, str) else reach.node_selector_terms
    return tuple(node_label(requirement.key) for term in terms for requirement in term.match_expressions)


class DeviceIndex:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.replaced = ChangeLog()  # by node index
        self.used = ChangeLog()  # by bucket number
        self._buckets: dict[Reach, Bucket] = {}
        self._vacant: list[int] = []
        self._common: dict[Bucket, None] = {}  # those that are not one node's own
        self._common_at: dict[int, list[Bucket]] = {}
        self._nodes_version = 0
        self._label_hints: tuple[Hint, ...] | None = None

    def __len__(self) -> int:
        return len(self._buckets)

    def at(self, node: Node) -> list[Bucket]:
        self._follow_nodes()
        own = self._buckets.get(node.name)
        return [*([own] if own else []), *self._common_at.get(node.index, ())]

    def nodes_of(self, reach: Reach) -> list[Node]:
        self._follow_nodes()
        if isinstance(reach, str):
            return [self._nodes.by_name[reach]] if reach in self._nodes.by_name else []
        return [self._nodes.at(index) for index in self._buckets[reach].nodes]

    @property
    def label_hints(self) -> tuple[Hint, ...]:
        if self._label_hints is None:
            hints = (hint for bucket in self._common for hint in label_hints(bucket.reach))
            self._label_hints = tuple(dict.fromkeys(hints))
        return self._label_hints

    def add(self, part: Slice, pool: Pool) -> None:
        for reach in part.by_reach:
            (self._buckets.get(reach) or self._open(reach)).slices[part] = pool
            self.invalidate(reach)

    def remove(self, part: Slice) -> None:
        for reach in part.by_reach:
            self.invalidate(reach)
            bucket = self._buckets[reach]
            del bucket.slices[part]
            if not bucket.slices:
                self._close(bucket)

    def invalidate(self, reach: Reach) -> None:
        if self._buckets[reach].forget_list():
            self._touch_nodes(reach)

    def note_use(self, device: Device) -> None:
        bucket = self._buckets[device.reach]
        bucket.forget_usage()
        self.used.touch(bucket.number)

    def _open(self, reach: Reach) -> Bucket:
        self._follow_nodes()
        bucket = self._buckets[reach] = Bucket(self._vacant.pop() if self._vacant else len(self._buckets), reach)
        if not isinstance(reach, str):
            self._common[bucket] = self._label_hints = None
            for node in self._nodes.by_name.values():
                self._offer(bucket, node)
        self._touch_nodes(reach)
        return bucket

    def _close(self, bucket: Bucket) -> None:
        del self._buckets[bucket.reach]
        self._vacant.append(bucket.number)
        if bucket in self._common:
            del self._common[bucket]
            self._label_hints = None
            for index in bucket.nodes:
                self._common_at[index].remove(bucket)

    def _touch_nodes(self, reach: Reach) -> None:
        for node in self.nodes_of(reach):
            self.replaced.touch(node.index)

    def _offer(self, bucket: Bucket, node: Node) -> None:
        if reaches(bucket.reach, node):
            bucket.nodes[node.index] = None
            self._common_at.setdefault(node.index, []).append(bucket)

    def _follow_nodes(self) -> None:
        log = self._nodes.described
        if log.version == self._nodes_version:
            return
        for index in log.since(self._nodes_version):
            for bucket in self._common_at.pop(index, ()):
                del bucket.nodes[index]
            if node := self._nodes.slots[index]:
                for bucket in self._common:
                    self._offer(bucket, node)
        self._nodes_version = log.version


DEVICES_CHANGED: Hint = "devices changed"  # a slice, a class or a taint rule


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
        self.device_index = DeviceIndex(nodes)
        self.pools: dict[tuple[str, str], Pool] = {}
        self._pool_of: dict[str, Pool] = {}  # by the slice's name
        self.with_node_uses = 0  # how many devices take some of their node's own resources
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
                self.with_node_uses += bool(device.node_uses)
            self.device_index.add(part, pool)
        for part in left:
            for device in part.devices:
                self._count(_Kind.of(device), -1)
                self.with_node_uses -= bool(device.node_uses)
            self.device_index.remove(part)
        restated = before != (pool.state, pool.state == PoolState.INVALID and pool.reason)
        affected = (part for part in pool.current if restated or part.partitioned)
        for reach in dict.fromkeys(reach for part in affected for reach in part.by_reach):
            self.device_index.invalidate(reach)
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
            self.device_index.invalidate(reach)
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
