"""What a pod would take from the usable devices of each node. Nodes in equal states share a result."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from shim.core.plugins.candidates import Counts
from shim.core.plugins.packing.requests import Request
from shim.core.plugins.packing.supply import Floats, Indexes, Offers, Supply
from shim.core.plugins.packing.usable import Measure, NodeStates, after
from shim.core.plugins.packing.workload import Shape
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.nodes import Node, NodeTable

# Losses are compared in ten-thousandths of a device, so that rounding errors decide nothing.
_RESOLUTION = 100
_MAX_ENTRIES = 200_000
_BATCH_CELLS = 1 << 18


class Scorer:
    """For one set of shapes. A node's kind is all that they can tell of it when empty; its state adds what is left."""

    def __init__(
        self, shapes: Sequence[Shape], allowed: list[Column[np.bool_]], nodes: NodeTable, supply: Supply
    ) -> None:
        self.shapes, self.measure = shapes, Measure(shapes)
        self._allowed, self._nodes, self._supply = allowed, nodes, supply
        self._looks, self._looks_version = list(map(supply.looks, self.measure.requests)), supply.restocked.version
        self._traits: list[Column[Any]] = [*dict.fromkeys(each.column for each in self._looks), *dict.fromkeys(allowed)]
        self._numbers: dict[Hashable, int] = {}
        self._kinds = Column(nodes, np.intp, self._kind, supply.restocked)
        self._states = Column(nodes, np.intp, self._state, supply.changed)
        self._offers: dict[int, Floats] = {}  # by kind
        self._losses: dict[Hashable, dict[int, float]] = {}  # by what the pod asks for, and by state
        self._loss_count = 0

    def outdated(self) -> bool:
        """It remembers too much, or the supply now tells nodes apart in another way."""
        if self._looks_version != self._supply.restocked.version:
            if self._looks != list(map(self._supply.looks, self.measure.requests)):
                return True
            self._looks_version = self._supply.restocked.version
        return self._loss_count + len(self._numbers) > _MAX_ENTRIES

    def losses(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        states = self._states.values()[indexes]
        own = list(map(self._supply.looks, requests))
        if any(looks not in self._looks for looks in own):
            # The pod's selectors tell apart nodes that are equal to every shape.
            for looks in own:
                states = np.unique(states << 32 | looks.column.values()[indexes], return_inverse=True)[1]
            known = {}
        else:
            size = [ask.resources.get(name, 0) for name in self.measure.resources]
            known = self._losses.setdefault((requests, *own, *size), {})
        listed = states.tolist()
        samples = dict(zip(listed, indexes.tolist(), strict=True))
        if new := {state: index for state, index in samples.items() if state not in known}:
            known.update(zip(new, self._compute(ask, requests, np.array([*new.values()])).tolist(), strict=True))
            self._loss_count += len(new)
        return np.fromiter(map(known.__getitem__, listed), np.float64, len(listed))

    def node_states(self, indexes: Indexes) -> NodeStates:
        supply, measure = self._supply, self.measure
        kinds, firsts, alike = np.unique(self._kinds.values()[indexes], return_index=True, return_inverse=True)
        samples = indexes[firsts]
        if new := [at for at, kind in enumerate(kinds.tolist()) if kind not in self._offers]:
            offers = np.stack([supply.offers(request, samples[new]) for request in measure.requests], axis=2)
            self._offers.update(zip(kinds[new].tolist(), offers.swapaxes(0, 1), strict=True))
        offers = np.stack([self._offers[kind] for kind in kinds.tolist()], axis=1)[:, alike]
        columns = {column: column.values()[samples] for column in dict.fromkeys(self._allowed)}
        allowed = np.array([columns[column] for column in self._allowed]).T[alike]
        return NodeStates(Offers(*offers), supply.left[indexes], self.resources(NodeTable.free, indexes), allowed)

    def resources(self, column: Callable[[NodeTable, str], Counts], indexes: Indexes) -> Floats:
        """By node, and by the measure's resources."""
        amounts = np.array([column(self._nodes, name)[indexes] for name in self.measure.resources], np.float64)
        return amounts.reshape(-1, len(indexes)).T

    def _compute(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        supply, measure = self._supply, self.measure
        if len(indexes) > max(1, _BATCH_CELLS // (len(measure.requests) * supply.left.shape[1])):
            return np.concatenate([self._compute(ask, requests, part) for part in np.array_split(indexes, 2)])
        before = self.node_states(indexes)
        left = before.left
        for request in requests:
            left = after(Offers(*supply.offers(request, indexes)), left)
        free = before.free - np.array([ask.resources.get(name, 0) for name in measure.resources], np.float64)
        return np.round((measure.usable(before) - measure.usable(before._replace(left=left, free=free))) / _RESOLUTION)

    def _kind(self, node: Node) -> int:
        return self._number(tuple([column.values()[node.index].item() for column in self._traits]))

    def _state(self, node: Node) -> int:
        left = self._supply.left[node.index].tobytes()
        return self._number((left, self._kinds.values()[node.index].item(), *map(node.free, self.measure.resources)))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
