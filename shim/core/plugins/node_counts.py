"""How many pods of some kind each node holds."""

from array import array
from collections.abc import Hashable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.node_index import Codes
from shim.core.state.nodes import Mask, Node

K = TypeVar("K", bound=Hashable)


class NodeCounts:
    """Only the nodes that hold any take room, and they are packed so that NumPy can read them without a loop."""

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
