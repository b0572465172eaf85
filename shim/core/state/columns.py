"""Values cached per node and per set of pods, kept up to date at a cost that follows change."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.state.nodes import ChangeLog, Node, NodeTable

S = TypeVar("S", bound=np.generic)
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Column(Generic[S]):
    """One value per node, computed when read and then again only for the nodes that changed. Zero where none is."""

    def __init__(
        self, nodes: NodeTable, dtype: type[S], compute: Callable[[Node], float], *also_follows: ChangeLog
    ) -> None:
        self._nodes, self._compute = nodes, compute
        self._versions = dict.fromkeys((nodes.described, *also_follows), 0)
        self._values: NDArray[S] = np.zeros(0, dtype)

    def values(self) -> NDArray[S]:
        """The column itself: read it, and do not keep it."""
        slots = self._nodes.slots
        if len(self._values) < len(slots):
            self._values = np.pad(self._values, (0, len(slots) - len(self._values)))
        stale: dict[int, None] = {}
        for log, version in self._versions.items():
            if log.version != version:
                stale.update(dict.fromkeys(log.since(version)))
                self._versions[log] = log.version
        for index in stale:
            node = slots[index]
            self._values[index] = self._compute(node) if node else 0
        return self._values


class Shared(Generic[K, V]):
    """One value per key, made for its first user and dropped with its last."""

    def __init__(self) -> None:
        self.values: dict[K, V] = {}
        self._users: dict[K, int] = {}

    def acquire(self, key: K, make: Callable[[], V]) -> V:
        if key not in self.values:
            self.values[key] = make()
        self._users[key] = self._users.get(key, 0) + 1
        return self.values[key]

    def release(self, key: K) -> V | None:
        """The value, if that was its last user."""
        self._users[key] -= 1
        if self._users[key]:
            return None
        del self._users[key]
        return self.values.pop(key)
