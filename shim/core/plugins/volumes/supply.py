"""What can serve an unbound claim: the free volumes, and the capacity that drivers report for new ones."""

from bisect import bisect_left
from collections.abc import Container, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from shim.core.plugins.volumes import hints
from shim.core.plugins.volumes.topology import VolumeTopology, label_keys
from shim.core.state.columns import Column
from shim.core.state.hints import Hint, RequeueHints, node_label
from shim.core.state.nodes import ChangeLog, Mask, Node
from shim.model.quantity import whole
from shim.model.resources import add_into
from shim.model.selectors import Requirement
from shim.model.volumes import PersistentVolume, Reach, StorageCapacity, VolumeClaim, reaches
from shim.util.caches import LRU
from shim.util.index import Index

# Zonal storage has so few reaches that adding up their masks beats keeping a value per node.
FEW_REACHES = 12
MAX_ADDRESSES_PER_TERM = 64
MAX_KINDS = 64

_Address = tuple[tuple[str, ...], tuple[str | None, ...]]  # some label keys, and a node's values for them


class SizeIndex:
    """Sized pieces of storage, indexed so that neither finding the nodes with one nor choosing one visits them all."""

    def __init__(self, topology: VolumeTopology) -> None:
        self._topology = topology
        self._entries: dict[str, tuple[int, Reach]] = {}
        self._groups: dict[Reach, list[tuple[int, str]]] = {}  # sizes and names, in rising order
        self._at: Index[_Address, Reach] = Index()
        self._address_keys: Index[tuple[str, ...], Reach] = Index()
        self._readers: Index[str, Reach] = Index()  # of each node label
        self._changes = ChangeLog()
        self._columns: dict[int, Column[np.int64]] = {}  # by rank: the size of each node's largest entry, and so on

    def __bool__(self) -> bool:
        return bool(self._entries)

    def label_hints(self) -> tuple[Hint, ...]:
        return tuple(map(node_label, sorted(self._readers.entries)))

    def add(self, name: str, size: int, reach: Reach) -> None:
        if reach not in self._groups:
            self._open_group(reach)
        self._entries[name] = size, reach
        group = self._groups[reach]
        position = bisect_left(group, (size, name))
        group.insert(position, (size, name))
        self._touch(reach, rank=len(group) - 1 - position)

    def discard(self, name: str) -> None:
        if name not in self._entries:
            return
        size, reach = self._entries.pop(name)
        group = self._groups[reach]
        position = bisect_left(group, (size, name))
        del group[position]
        self._touch(reach, rank=len(group) - position)
        if not group:
            self._close_group(reach)

    def mask(self, size: int, rank: int = 0) -> Mask:
        """The nodes that reach more than `rank` entries of at least that size."""
        nodes = self._topology.nodes
        if len(self._groups) > FEW_REACHES:
            if rank not in self._columns:
                self._columns[rank] = Column(nodes, np.int64, partial(self._size_at, rank), self._changes)
            return self._columns[rank].values() >= size
        self._columns.clear()
        counts = np.zeros(len(nodes.slots), np.int64)
        for reach, group in self._groups.items():
            if adequate := len(group) - bisect_left(group, (size,)):
                counts += adequate * self._topology.mask(reach)
        return counts > rank

    def smallest(self, node: Node, size: int, taken: Container[str] = ()) -> str | None:
        """The name of the smallest entry of at least that size which the node reaches."""
        found = []
        for group in self._groups_at(node):
            position = bisect_left(group, (size,))
            while position < len(group) and group[position][1] in taken:
                position += 1
            found += group[position : position + 1]
        return min(found)[1] if found else None

    def _size_at(self, rank: int, node: Node) -> int:
        sizes = sorted((size for group in self._groups_at(node) for size, _ in group[-rank - 1 :]), reverse=True)
        return sizes[rank] if rank < len(sizes) else -1

    def _groups_at(self, node: Node) -> list[list[tuple[int, str]]]:
        labels = node.facts.labels
        near = {
            reach: None for keys in self._address_keys.entries for reach in self._at[keys, tuple(map(labels.get, keys))]
        }
        return [self._groups[reach] for reach in near if reaches(reach, labels)]

    def _touch(self, reach: Reach, rank: int) -> None:
        if rank <= max(self._columns, default=-1):
            for index in np.flatnonzero(self._topology.mask(reach)).tolist():
                self._changes.touch(index)

    def _open_group(self, reach: Reach) -> None:
        self._groups[reach] = []
        for keys, values in _addresses(reach):
            self._at.add((keys, values), reach)
            self._address_keys.add(keys, reach)
        for key in label_keys(reach):
            self._readers.add(key, reach)

    def _close_group(self, reach: Reach) -> None:
        del self._groups[reach]
        for keys, values in _addresses(reach):
            self._at.remove((keys, values), reach)
            self._address_keys.remove(keys, reach)
        for key in label_keys(reach):
            self._readers.remove(key, reach)


def _addresses(reach: Reach) -> Iterator[_Address]:
    """Every node in the reach has one of these. A term that lists no values gives the address that all nodes have."""
    for term in reach:
        listed: dict[str, tuple[str, ...]] = {}
        count = 1
        for requirement in term:
            if requirement.operator == "In" and count * len(requirement.values) <= MAX_ADDRESSES_PER_TERM:
                listed[requirement.key] = requirement.values
                count *= len(requirement.values)
        yield from ((tuple(listed), values) for values in product(*listed.values()))


class ClaimKind(NamedTuple):
    """All that a claim asks of a volume, apart from its size."""

    class_name: str
    volume_mode: str
    attributes_class: str
    access_modes: tuple[str, ...]
    selector: tuple[Requirement, ...]

    @classmethod
    def of(cls, claim: VolumeClaim) -> Self:
        spec = claim.spec
        modes, selector = tuple(sorted(spec.access_modes)), spec.selector.requirements()
        return cls(claim.class_name, spec.volume_mode, spec.volume_attributes_class_name, modes, selector)

    def is_compatible(self, volume: PersistentVolume) -> bool:
        """All that is asked of a volume whose `claimRef` already names the claim."""
        return (
            self.class_name == volume.class_name
            and self.volume_mode == volume.spec.volume_mode
            and self.attributes_class == volume.spec.volume_attributes_class_name
        )

    def accepts(self, volume: PersistentVolume) -> bool:
        return (
            self.is_compatible(volume)
            and all(mode in volume.spec.access_modes for mode in self.access_modes)
            and all(requirement.matches(volume.metadata.labels) for requirement in self.selector)
        )


class FreeVolumes:
    """The volumes that no claim has, indexed for the kinds of claim that were matched most recently."""

    def __init__(self, topology: VolumeTopology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._volumes: dict[str, PersistentVolume] = {}
        self._by_class: Index[str, str] = Index()
        self._by_label: Index[tuple[str, str], str] = Index()
        self._indexes: LRU[ClaimKind, SizeIndex] = LRU(MAX_KINDS)

    def update(self, name: str, volume: PersistentVolume | None) -> None:
        """`None` if the volume is not free."""
        before = self._volumes.get(name)
        if before == volume:
            return
        if before:
            self._remove(name, before)
        if volume:
            self._add(name, volume)

    def index(self, kind: ClaimKind) -> SizeIndex:
        return self._indexes.fetch(kind, lambda: self._gather(kind))

    def _gather(self, kind: ClaimKind) -> SizeIndex:
        selected = [
            self._by_label[each.key, each.values[0]]
            for each in kind.selector
            if each.operator == "In" and len(each.values) == 1
        ]
        index = SizeIndex(self._topology)
        for name in min([self._by_class[kind.class_name], *selected], key=len):
            if kind.accepts(volume := self._volumes[name]):
                index.add(name, volume.size, volume.reach)
        return index

    def _add(self, name: str, volume: PersistentVolume) -> None:
        self._volumes[name] = volume
        self._by_class.add(volume.class_name, name)
        for label in volume.metadata.labels.items():
            self._by_label.add(label, name)
        for kind, index in self._indexes.items():
            if kind.accepts(volume):
                index.add(name, volume.size, volume.reach)
        self._hints.announce(hints.volume_freed(volume.class_name))

    def _remove(self, name: str, volume: PersistentVolume) -> None:
        del self._volumes[name]
        self._by_class.remove(volume.class_name, name)
        for label in volume.metadata.labels.items():
            self._by_label.remove(label, name)
        for index in self._indexes.values():
            index.discard(name)


class Capacities:
    """What drivers say they can still provision, less the claims that we have assumed since."""

    def __init__(self, topology: VolumeTopology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._reports: dict[str, StorageCapacity] = {}
        self._assumed: dict[str, int] = {}
        self._indexes: dict[str, SizeIndex] = {}  # by class

    def index(self, class_name: str) -> SizeIndex:
        """The largest volume that each report allows, under the report's key."""
        return self._indexes.get(class_name) or SizeIndex(self._topology)

    def update(self, key: str, report: StorageCapacity | None) -> None:
        before = self._reports.pop(key, None)
        if before:
            self._withdraw(key, before)
        if report:
            self._reports[key] = report
            self._reindex(key, report)
            if not before or not self._is_within(key, report, before):
                self._hints.announce(hints.capacity_grown(report.storage_class_name))

    def assume(self, key: str, size: int) -> None:
        """A negative size takes an assumption back."""
        add_into(self._assumed, {key: size})
        if report := self._reports.get(key):
            self._withdraw(key, report)
            self._reindex(key, report)
            if size < 0:
                self._hints.announce(hints.capacity_grown(report.storage_class_name))

    def _reindex(self, key: str, report: StorageCapacity) -> None:
        index = self._indexes[report.storage_class_name] = self.index(report.storage_class_name)
        index.add(key, self._largest(key, report), report.reach)

    def _withdraw(self, key: str, report: StorageCapacity) -> None:
        index = self._indexes[report.storage_class_name]
        index.discard(key)
        if not index:
            del self._indexes[report.storage_class_name]

    def _is_within(self, key: str, report: StorageCapacity, other: StorageCapacity) -> bool:
        same_place = (report.storage_class_name, report.reach) == (other.storage_class_name, other.reach)
        return same_place and self._largest(key, report) <= self._largest(key, other)

    def _largest(self, key: str, report: StorageCapacity) -> int:
        largest = whole(report.maximum_volume_size or report.capacity or "-1")
        if report.capacity and key in self._assumed:
            return max(-1, min(largest, whole(report.capacity) - self._assumed[key]))
        return largest
