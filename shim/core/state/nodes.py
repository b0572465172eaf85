"""The nodes, as objects and as columns. A node keeps one index in every column for as long as it exists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from shim.core.state.asks import Ask
from shim.core.state.hints import NODE_OPENED, NODE_REMOVED, NODE_SCHEDULABILITY, NODE_TAINTS, RequeueHints, node_label
from shim.model.quantity import INT64_MAX
from shim.model.resources import Resources, add_into
from shim.model.selectors import Labels, Taint

Mask = NDArray[np.bool_]

_FIRST_SIZE = 8


class Readiness(IntEnum):
    READY = 0
    NOT_READY = 1
    UNREACHABLE = 2


@dataclass(frozen=True, slots=True)
class NodeFacts:
    uid: str = ""
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    readiness: Readiness = Readiness.READY
    features: frozenset[str] = frozenset()
    no_resize_preemption: bool = False


@dataclass(slots=True, eq=False)
class Node:
    name: str
    index: int
    facts: NodeFacts
    attributes: Mapping[str, str]
    capacity: Resources
    open: bool = False
    used: dict[str, int] = field(default_factory=dict)  # by every scheduler's pods, and by placeholders
    reserved: dict[str, int] = field(default_factory=dict)  # the part of that which placeholders hold
    devices: dict[str, int] = field(default_factory=dict)  # what our pods are charged for devices
    asks: dict[str, Ask] = field(default_factory=dict)

    def free(self, resource: str) -> int:
        return self.capacity.get(resource, 0) - self.used.get(resource, 0)

    @property
    def takes_pods(self) -> bool:
        return self.open and not self.facts.cordoned and self.facts.readiness is Readiness.READY

    def __repr__(self) -> str:
        return self.name


class ChangeLog:
    """Which node indexes changed since a version, at a cost that follows the changes."""

    def __init__(self) -> None:
        self.version = 0
        self._last_change: dict[int, int] = {}

    def touch(self, index: int) -> None:
        self.version += 1
        self._last_change.pop(index, None)
        self._last_change[index] = self.version

    def since(self, version: int) -> list[int]:
        changed = []
        for index, changed_at in reversed(self._last_change.items()):
            if changed_at <= version:
                break
            changed.append(index)
        return changed


class NodeTable:
    def __init__(self, hints: RequeueHints) -> None:
        self._hints = hints
        self.by_name: dict[str, Node] = {}
        self.slots: list[Node | None] = []  # every column has this length
        self._vacant: list[int] = []
        self._absent_index: int | None = None
        self.described = ChangeLog()  # a node came or went, or its facts or capacity changed
        self.occupancy = ChangeLog()  # a pod came or went
        self.capacity: dict[str, int] = {}
        self.present: Mask = np.zeros(0, np.bool_)
        self.open: Mask = np.zeros(0, np.bool_)
        # The weighted mean of the used fractions. It is infinite where there is no node.
        self.fullness: NDArray[np.float64] = np.zeros(0)
        self._free: dict[str, NDArray[np.int64]] = {}
        self._enough: dict[str, tuple[int, Mask]] = {}  # for the amount of each resource that was last asked about
        self._size: dict[str, NDArray[np.int64]] = {}
        self._weights: Mapping[str, float] = {}
        self._grow()

    def at(self, index: int) -> Node:
        node = self.slots[index]
        assert node is not None
        return node

    def free(self, resource: str) -> NDArray[np.int64]:
        column = self._free.get(resource)
        return np.zeros(len(self.slots), np.int64) if column is None else column

    def with_free(self, resource: str, amount: int) -> Mask:
        """The nodes that have so much free: read it, and do not keep it."""
        known = self._enough.get(resource)
        if known and known[0] == amount:
            return known[1]
        mask = self.free(resource) >= amount
        if resource in self._free:
            self._enough[resource] = amount, mask
        return mask

    def offering(self, resource: str) -> Mask:
        """The nodes that have any of the resource, free or not."""
        return self.size(resource) > 0

    def size(self, resource: str) -> NDArray[np.int64]:
        column = self._size.get(resource)
        return np.zeros(len(self.slots), np.int64) if column is None else column

    def add(self, name: str, capacity: Resources, facts: NodeFacts, attributes: Mapping[str, str]) -> Node:
        """The node starts closed."""
        node = Node(name, self._take_index(), facts, attributes, {})
        self.by_name[name] = self.slots[node.index] = node
        self.present[node.index] = True
        self.resize(node, capacity)
        return node

    def absent(self, name: str) -> Node:
        """For a pod whose node is gone, and which still counts against its queue. Its slot stays empty for good."""
        if self._absent_index is None:
            self._absent_index = self._take_index()
            self.described.touch(self._absent_index)
        return Node(name, self._absent_index, NodeFacts(), {}, {})

    def is_absent(self, node: Node) -> bool:
        return node.index == self._absent_index

    def remove(self, node: Node) -> None:
        """The node must hold no ask."""
        self.resize(node, {})
        del self.by_name[node.name]
        self.slots[node.index] = None
        self.present[node.index] = self.open[node.index] = node.open = False
        self.fullness[node.index] = np.inf
        self._vacant.append(node.index)
        self._hints.announce(NODE_REMOVED)

    def resize(self, node: Node, capacity: Resources) -> None:
        before = node.capacity
        node.capacity = capacity = {resource: amount for resource, amount in capacity.items() if amount}
        add_into(self.capacity, before, -1)
        add_into(self.capacity, capacity)
        changed = {**before, **capacity}
        for resource in changed:
            self._free[resource], self._size[resource] = self.free(resource), self.size(resource)
            self._size[resource][node.index] = min(INT64_MAX, capacity.get(resource, 0))
        self._refresh(node, changed)
        self.described.touch(node.index)
        self._hints.announce_capacity(node)

    def describe(self, node: Node, facts: NodeFacts) -> None:
        before, node.facts = node.facts, facts
        self.described.touch(node.index)
        self._hints.announce_capacity(node)
        for key in {**before.labels, **facts.labels}:
            if before.labels.get(key) != facts.labels.get(key):
                self._hints.announce(node_label(key))
        if before.taints != facts.taints:
            self._hints.announce(NODE_TAINTS)
        if (before.cordoned, before.readiness) != (facts.cordoned, facts.readiness):
            self._hints.announce(NODE_SCHEDULABILITY)

    def set_open(self, node: Node, is_open: bool) -> None:
        if is_open and not node.open:
            self._hints.announce(NODE_OPENED)
            self._hints.announce_capacity(node)
        self.open[node.index] = node.open = is_open

    def set_weights(self, weights: Mapping[str, float]) -> None:
        if weights != self._weights:
            self._weights = weights
            for node in self.by_name.values():
                self._refresh(node, {})

    def occupy(self, node: Node, ask: Ask) -> None:
        node.asks[ask.key] = ask
        self.occupancy.touch(node.index)
        add_into(node.used, ask.resources)
        if ask.reservation:
            add_into(node.reserved, ask.resources)
        self._refresh(node, ask.resources)

    def vacate(self, node: Node, ask: Ask) -> None:
        del node.asks[ask.key]
        self.occupancy.touch(node.index)
        add_into(node.used, ask.resources, -1)
        if ask.reservation:
            add_into(node.reserved, ask.resources, -1)
        self._refresh(node, ask.resources)
        self._hints.announce_capacity(node)

    def add_overhead(self, node: Node, ask: Ask, overhead: Resources, times: int) -> None:
        """What an occupant's devices take of the node beyond its size. With `times=-1`, takes that back."""
        add_into(node.used, overhead, times)
        if ask.reservation:
            add_into(node.reserved, overhead, times)
        self._refresh(node, overhead)

    def _refresh(self, node: Node, changed: Resources) -> None:
        if node.index == self._absent_index:
            return
        capacity, used = node.capacity, node.used
        for resource in changed:
            if (column := self._free.get(resource)) is not None:
                free = capacity.get(resource, 0) - used.get(resource, 0)
                column[node.index] = free = 0 if free < 0 else free if free < INT64_MAX else INT64_MAX
                if known := self._enough.get(resource):
                    known[1][node.index] = free >= known[0]
        total = weighted = 0.0
        for resource, weight in self._weights.items():
            if most := capacity.get(resource):
                total += weight
                weighted += weight * used.get(resource, 0) / most
        self.fullness[node.index] = weighted / total if total else 0.0

    def _take_index(self) -> int:
        if not self._vacant:
            self._grow()
        return self._vacant.pop()

    def _grow(self) -> None:
        size = len(self.slots)
        extra = max(_FIRST_SIZE, size // 4)
        self.slots += [None] * extra
        self._vacant += reversed(range(size, size + extra))
        self.present, self.open = np.pad(self.present, (0, extra)), np.pad(self.open, (0, extra))
        self.fullness = np.pad(self.fullness, (0, extra), constant_values=np.inf)
        self._enough.clear()
        self._free = {resource: np.pad(column, (0, extra)) for resource, column in self._free.items()}
        self._size = {resource: np.pad(column, (0, extra)) for resource, column in self._size.items()}
