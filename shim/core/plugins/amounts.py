"""What asks need and nodes have, by amounts alone. A node that has the amounts may still refuse an ask."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.fit import served_by_devices
from shim.core.plugins.framework import Framework
from shim.core.plugins.node_index import NodeLabels
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.nodes import ChangeLog, Node, NodeTable
from shim.model.quantity import INT64_MAX
from shim.model.resources import DEVICES_SUFFIX, add_into
from shim.util.caches import LRU

S = TypeVar("S", bound=np.generic)

Sizes = list[tuple[str, NDArray[np.int64]]]  # for each resource, the amount that each size needs

_MAX_COLUMNS = 64


class Needs(NamedTuple):
    """The least that an ask takes of a node, devices included."""

    amounts: tuple[tuple[str, int], ...]
    served: tuple[str, ...] = ()  # these count only on a node that lists them, as devices serve them elsewhere

    def on(self, node: Node) -> dict[str, int]:
        return {name: amount for name, amount in self.amounts if name not in self.served or name in node.capacity}


def held(ask: Ask, name: str) -> int:
    """Of its node, by a placed ask."""
    return (ask.device_charge if name.endswith(DEVICES_SUFFIX) else ask.resources).get(name, 0)


class Amounts:
    def __init__(self, nodes: NodeTable, framework: Framework) -> None:
        self._nodes, self._framework, self._devices = nodes, framework, framework.devices
        self._labels = NodeLabels(nodes)
        self._columns: LRU[Hashable, Column[np.int64]] = LRU(_MAX_COLUMNS)
        self.devices_replaced: ChangeLog = self._devices.device_index.replaced

    def needs(self, ask: Ask, *, devices: bool = True) -> Needs:
        charge = self._devices.least_devices(ask) if devices else {}
        amounts = [*ask.resources.items(), *charge.items()]
        return Needs(tuple([each for each in amounts if each[1] > 0]), tuple(served_by_devices(ask)))

    def least_demand(self, asks: list[Ask]) -> dict[str, int]:
        """What the waiting asks will be charged together at the least. A claim that several share counts once."""
        total: dict[str, int] = {}
        counted: set[str] = set()
        for ask in asks:
            add_into(total, ask.resources)
            with self.without_claims(ask, counted) as alone:
                add_into(total, self._devices.least_charge(alone))
            counted.update(entry.claim for entry in ask.claims if entry.claim)
        return total

    @contextmanager
    def without_claims(self, ask: Ask, names: set[str]) -> Iterator[Ask]:
        """An ask like it that does not use those claims, to be asked about its amounts."""
        own = tuple(entry for entry in ask.claims if entry.claim not in names)
        if own == ask.claims:
            yield ask
            return
        probe = replace(ask, key=f"{ask.key}/probe", claims=own, placeholder=True)
        self._devices.track(probe)
        try:
            yield probe
        finally:
            self._devices.untrack(probe)

    def size(self, node: Node, name: str) -> int:
        return (self._devices.counts(node) if name.endswith(DEVICES_SUFFIX) else node.capacity).get(name, 0)

    def idle(self, node: Node, name: str) -> int:
        """At most how much no pod uses, whatever is reserved."""
        if name.endswith(DEVICES_SUFFIX):
            return self._devices.counts(node).get(name, 0) - node.devices.get(name, 0)
        return node.free(name) + node.reserved.get(name, 0)

    def free(self, node: Node, name: str) -> int:
        """At most how much is neither used nor reserved."""
        if not name.endswith(DEVICES_SUFFIX):
            return node.free(name)
        reserved = sum([held(ask, name) for ask in node.asks.values() if ask.reservation]) if node.reserved else 0
        # A placeholder has particular devices, which may be those that pods still use and not the idle ones.
        return min(self.idle(node, name), self.size(node, name) - reserved)

    def has_idle(self, node: Node, needs: Needs) -> bool:
        return all(self.idle(node, name) >= amount for name, amount in needs.on(node).items())

    def places(self, ask: Ask, needs: Needs, topology_key: str, *, borrowing: bool) -> int:
        """At most how many such asks fit now: in one domain if there is a key, and on reserved capacity too or not."""
        sizes = [(name, np.array([min(amount, INT64_MAX)])) for name, amount in needs.amounts]
        return int(self.places_by_size(ask, sizes, needs.served, topology_key, borrowing=borrowing)[0])

    def places_by_size(
        self, ask: Ask, sizes: Sizes, served: tuple[str, ...], topology_key: str, *, borrowing: bool
    ) -> NDArray[np.int64]:
        """`places` for several sizes of an ask at once. In a full cluster, few nodes have enough for even the least."""
        read, usable = self.idle if borrowing else self.free, self._framework.could_ever(ask)
        for name, amounts in sizes:
            if name not in served:
                usable &= self.by_node(read, name) >= amounts.min()
        nodes, starts = np.flatnonzero(usable), np.zeros(1, np.intp)
        if topology_key:
            domains = self._labels.domains(topology_key)
            nodes = nodes[domains[nodes] > 0]
            nodes = nodes[domains[nodes].argsort()]
            starts = np.unique(domains[nodes], return_index=True)[1]
        count = len(sizes[0][1]) if sizes else 1
        if not nodes.size:
            return np.zeros(count, np.int64)
        copies = np.full((count, nodes.size), 1 << 32)
        for name, amounts in sizes:
            counted = (amounts[:, None] > 0) & (self._nodes.offering(name)[nodes] if name in served else True)
            fitting = self.by_node(read, name)[nodes] // np.maximum(amounts[:, None], 1)
            np.minimum(copies, fitting, out=copies, where=counted)
        most: NDArray[np.int64] = np.add.reduceat(copies, starts, axis=1).max(axis=1)
        return most

    def idle_parts(self, ask: Ask) -> NDArray[np.float64]:
        """For each node, the part of the ask's needs that no pod uses there, in what it has least of."""
        needs, parts = self.needs(ask), np.ones(len(self._nodes.slots))
        for name, amount in needs.amounts:
            if name not in needs.served:
                parts = np.minimum(parts, self.by_node(self.idle, name) / float(amount))
        return parts

    def total_idle(self, name: str) -> float:
        return float(self.by_node(self.idle, name).sum(dtype=float))

    def part_of(self, node: Node, ask: Ask) -> float:
        """The largest part of anything on its node that a placed ask holds."""
        sizes = {**node.capacity, **self._devices.counts(node)} if ask.device_charge else node.capacity
        return max((min(1.0, held(ask, name) / size) for name, size in sizes.items() if size), default=0.0)

    def column(self, dtype: type[S], compute: Callable[[Node], float]) -> Column[S]:
        """For a value that follows a node's pods and devices."""
        return Column(self._nodes, dtype, compute, self._nodes.occupancy, self.devices_replaced)

    def by_node(self, read: Callable[[Node, str], int], name: str) -> NDArray[np.int64]:
        """`size`, `idle` or `free`, for all nodes."""
        make = partial(self.column, np.int64, lambda node: max(0, min(read(node, name), INT64_MAX)))
        return self._columns.fetch((name, read), make).values()
