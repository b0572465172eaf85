"""Sized pieces of storage, indexed so that neither "which nodes have one?" nor "which one here?" visits them all."""

from bisect import bisect_left
from collections.abc import Container, Iterator
from functools import partial
from itertools import product

import numpy as np

from shim.core.plugins.volumes.index import Index
from shim.core.plugins.volumes.reach import Topology, label_keys
from shim.core.state.columns import Column
from shim.core.state.hints import Hint, node_label
from shim.core.state.nodes import ChangeLog, Mask, Node
from shim.model.volumes import Reach, reaches

# Zonal storage has so few reaches that adding up their masks beats keeping a value per node.
FEW_REACHES = 12
MAX_ADDRESSES_PER_TERM = 64

_Address = tuple[tuple[str, ...], tuple[str | None, ...]]  # some label keys, and a node's values for them


class Offers:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._offers: dict[str, tuple[int, Reach]] = {}
        self._groups: dict[Reach, list[tuple[int, str]]] = {}  # sizes and names, in rising order
        self._at: Index[_Address, Reach] = Index()
        self._address_keys: Index[tuple[str, ...], Reach] = Index()
        self._readers: Index[str, Reach] = Index()  # of each node label
        self._changes = ChangeLog()
        self._columns: dict[int, Column[np.int64]] = {}  # by rank: the size of each node's largest offer, and so on

    def __bool__(self) -> bool:
        return bool(self._offers)

    def label_hints(self) -> tuple[Hint, ...]:
        return tuple(map(node_label, sorted(self._readers.entries)))

    def add(self, name: str, size: int, reach: Reach) -> None:
        if reach not in self._groups:
            self._open_group(reach)
        self._offers[name] = size, reach
        group = self._groups[reach]
        position = bisect_left(group, (size, name))
        group.insert(position, (size, name))
        self._touch(reach, rank=len(group) - 1 - position)

    def discard(self, name: str) -> None:
        if name not in self._offers:
            return
        size, reach = self._offers.pop(name)
        group = self._groups[reach]
        position = bisect_left(group, (size, name))
        del group[position]
        self._touch(reach, rank=len(group) - position)
        if not group:
            self._close_group(reach)

    def mask(self, size: int, rank: int = 0) -> Mask:
        """The nodes that reach more than `rank` offers of at least that size."""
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
        """The name of the smallest offer of at least that size which the node reaches."""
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
