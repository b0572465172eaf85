"""Indexes that answer a question for all nodes at once: which have a label, and how many pods of a kind each holds."""

from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.state.columns import Column
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from shim.util.caches import LRU

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

Codes = NDArray[np.intp]

MAX_LABEL_COLUMNS = 128
MAX_MEMO_ENTRIES = 512


class Grouping(Generic[K]):
    """Nodes with equal values share a code. Code 0 stands for no value, and for no node."""

    def __init__(self, nodes: NodeTable, value_of: Callable[[Node], K | None]) -> None:
        self._nodes, self._value_of = nodes, value_of
        self._code_of: dict[K, int] = {}
        self._column = Column(nodes, np.intp, self._encode)

    def codes(self) -> Codes:
        # Values that no node has any longer keep their codes until they are the majority.
        if len(self._code_of) > 2 * len(self._nodes.slots):
            self._code_of = {}
            self._column = Column(self._nodes, np.intp, self._encode)
        return self._column.values()

    def among(self, values: Iterable[K]) -> Mask:
        codes = self.codes()
        wanted = np.zeros(len(self._code_of) + 1, np.bool_)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted[codes]

    def measure(self, measure: Callable[[K], int]) -> NDArray[np.int64]:
        """A number for each node, worked out once per value. Zero for the nodes without one."""
        codes = self.codes()
        return np.array([0, *map(measure, self._code_of)], np.int64)[codes]

    def _encode(self, node: Node) -> int:
        value = self._value_of(node)
        return 0 if value is None else self._code_of.setdefault(value, len(self._code_of) + 1)


class NodeLabels:
    """A grouping for each of the label keys that were read most recently."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._groupings: LRU[str, Grouping[str]] = LRU(MAX_LABEL_COLUMNS)

    def domains(self, key: str) -> Codes:
        return self._grouping(key).codes()

    def having(self, keys: Iterable[str]) -> Mask:
        return self.meeting(Requirement(key, "Exists") for key in keys)

    def meeting(self, requirements: Iterable[Requirement]) -> Mask:
        mask = self._nodes.present.copy()
        for requirement in requirements:
            mask &= self._meeting(requirement)
        return mask

    def matching(self, term: NodeSelectorTerm) -> Mask:
        if not (term.match_expressions or term.match_fields):
            return np.zeros_like(self._nodes.present)
        mask = self.meeting(term.match_expressions)
        for requirement in term.match_fields:
            mask &= self._named(requirement)
        return mask

    def selected_by(self, selector: NodeSelector) -> Mask:
        mask = np.zeros_like(self._nodes.present)
        for term in selector.node_selector_terms:
            mask |= self.matching(term)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        grouping = self._grouping(requirement.key)
        match requirement.operator:
            case "In":
                return grouping.among(requirement.values)
            case "NotIn":
                return ~grouping.among(requirement.values)
            case "Exists":
                return grouping.codes() > 0
            case "DoesNotExist":
                return grouping.codes() < 1
        return grouping.measure(lambda value: requirement.matches({requirement.key: value})) > 0

    def _named(self, requirement: Requirement) -> Mask:
        """The name is the only field that a term may read, and only with `In` and `NotIn`."""
        mask = np.full_like(self._nodes.present, requirement.operator == "NotIn")
        for name in requirement.values:
            if node := self._nodes.by_name.get(name):
                mask[node.index] = requirement.matches({"metadata.name": name})
        return mask

    def _grouping(self, key: str) -> Grouping[str]:
        return self._groupings.fetch(key, lambda: Grouping(self._nodes, lambda node: node.facts.labels.get(key)))


class NodeMemo(Generic[K, V]):
    """Values that depend on the nodes' facts alone, each kept until a node changes or it is forgotten."""

    def __init__(self, nodes: NodeTable) -> None:
        self._log = nodes.described
        self._version = self._log.version
        self._values: LRU[K, V] = LRU(MAX_MEMO_ENTRIES)

    def get(self, key: K, compute: Callable[[], V]) -> V:
        if self._version != self._log.version:
            self._version = self._log.version
            self._values.clear()
        return self._values.fetch(key, compute)

    def forget(self, key: K) -> None:
        self._values.pop(key, None)


class NodeCounts:
    """Pods per node. Only the nodes that have any are stored, in arrays that NumPy can read without a loop."""

    __slots__ = ("_counts", "_indexes", "_position")

    def __init__(self) -> None:
        self._position: dict[int, int] = {}
        self._indexes = array("q")
        self._counts = array("d")

    def __bool__(self) -> bool:
        return bool(self._position)

    def add(self, node: Node) -> bool:
        """Whether the pod is the node's first."""
        if (position := self._position.get(node.index)) is not None:
            self._counts[position] += 1
            return False
        self._position[node.index] = len(self._indexes)
        self._indexes.append(node.index)
        self._counts.append(1)
        return True

    def remove(self, node: Node) -> bool:
        """Whether the pod was the node's last."""
        position = self._position[node.index]
        self._counts[position] -= 1
        if self._counts[position]:
            return False
        self._position[self._indexes[-1]] = position
        self._indexes[position], self._counts[position] = self._indexes[-1], self._counts[-1]
        del self._position[node.index], self._indexes[-1], self._counts[-1]
        return True

    def indexes(self) -> Codes:
        return np.array(self._indexes, np.intp)

    def apart(self, domains: Codes) -> Mask:
        """The nodes that share no domain with any of the pods."""
        empty = np.ones(domains.max() + 1, np.bool_)
        empty[domains[self.indexes()]] = False
        empty[0] = True
        return empty[domains]

    def totals(self, domains: Codes) -> NDArray[np.float64]:
        """The number of pods in each domain, by its code. Those on nodes in no domain are left out."""
        totals = np.bincount(domains[self.indexes()], np.array(self._counts), domains.max() + 1)
        totals[0] = 0
        return totals.astype(np.float64, copy=False)


class KeyedCounts(dict[K, NodeCounts]):
    """A key lasts as long as it has a pod."""

    def add(self, key: K, node: Node) -> None:
        if key not in self:
            self[key] = NodeCounts()
        self[key].add(node)

    def remove(self, key: K, node: Node) -> bool:
        """Whether the pod was the node's last under that key."""
        was_last = self[key].remove(node)
        if not self[key]:
            del self[key]
        return was_last
