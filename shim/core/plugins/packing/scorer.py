"""What a pod would take from the usable devices of each node. Nodes in equal states share a result."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from shim.core.plugins.candidates import Counts
from shim.core.plugins.packing.requests import Request
from shim.core.plugins.packing.supply import Floats, Indexes, Offers, Supply
from shim.core.plugins.packing.usable import Measure, NodeRows, after
from shim.core.plugins.packing.workload import Shape
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.nodes import Mask, Node, NodeTable

# Losses are compared in ten-thousandths of a device, so that rounding errors decide nothing.
_RESOLUTION = 100
_MAX_ENTRIES = 200_000
_BATCH_CELLS = 1 << 18


class Scorer:
    """For one set of shapes. A node's kind is all that they can tell of it when empty; its state adds what is left."""

    def __init__(
        self, shapes: Sequence[Shape], allowed: Callable[[Shape], Mask], nodes: NodeTable, supply: Supply
    ) -> None:
        self.shapes, self.measure = shapes, Measure(shapes)
        self._allowed_of, self._nodes, self._supply = allowed, nodes, supply
        self._signatures, self._version = list(map(supply.signatures, self.measure.requests)), 0
        self._numbers: dict[Hashable, int] = {}
        self._kinds: Indexes = np.zeros(0, np.intp)
        self._allowed: list[Mask] = []  # by shape
        self._states = Column(nodes, np.intp, self._state, supply.changed)
        self._offers: dict[int, Floats] = {}  # by kind
        self._losses: dict[Hashable, dict[int, float]] = {}  # by what the pod asks for, and by state
        self._loss_count = 0

    def outdated(self) -> bool:
        """It remembers too much, or the supply now tells nodes apart in another way."""
        supply = self._supply
        if self._version != supply.replaced.version and self._signatures != list(
            map(supply.signatures, self.measure.requests)
        ):
            return True
        return self._loss_count + len(self._numbers) > _MAX_ENTRIES

    def losses(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        self._follow()
        states = self._states.values()[indexes]
        own = list(map(self._supply.signatures, requests))
        if any(signatures not in self._signatures for signatures in own):
            # The pod's selectors tell apart nodes that are equal to every shape.
            for signatures in own:
                states = np.unique(states << 32 | signatures.column.values()[indexes], return_inverse=True)[1]
            known = {}
        else:
            size = [ask.resources.get(name, 0) for name in self.measure.resources]
            known = self._losses.setdefault((requests, *own, *size), {})
        distinct, alike = _group(states)
        samples = dict(zip(states[distinct].tolist(), indexes[distinct].tolist(), strict=True))
        if new := {state: index for state, index in samples.items() if state not in known}:
            known.update(zip(new, self._compute(ask, requests, np.array([*new.values()])).tolist(), strict=True))
            self._loss_count += len(new)
        losses = np.empty(len(states))
        losses[distinct] = [known[state] for state in samples]
        return losses[alike]

    def node_rows(self, indexes: Indexes) -> NodeRows:
        self._follow()
        supply, measure = self._supply, self.measure
        kinds, firsts, alike = np.unique(self._kinds[indexes], return_index=True, return_inverse=True)
        samples = indexes[firsts]
        if new := [at for at, kind in enumerate(kinds.tolist()) if kind not in self._offers]:
            offers = np.stack([supply.offers(request, samples[new]) for request in measure.requests], axis=2)
            self._offers.update(zip(kinds[new].tolist(), offers.swapaxes(0, 1), strict=True))
        offers = np.stack([self._offers[kind] for kind in kinds.tolist()], axis=1)[:, alike]
        allowed = np.array([mask[samples] for mask in self._allowed]).T[alike]
        return NodeRows(Offers(*offers), supply.left[indexes], self.resources(NodeTable.free, indexes), allowed)

    def resources(self, column: Callable[[NodeTable, str], Counts], indexes: Indexes) -> Floats:
        """By node, and by the measure's resources."""
        amounts = np.array([column(self._nodes, name)[indexes] for name in self.measure.resources], np.float64)
        return amounts.reshape(-1, len(indexes)).T

    def _compute(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        supply, measure = self._supply, self.measure
        if len(indexes) > max(1, _BATCH_CELLS // (len(measure.requests) * supply.left.shape[1])):
            return np.concatenate([self._compute(ask, requests, part) for part in np.array_split(indexes, 2)])
        before = self.node_rows(indexes)
        left = before.left
        for request in requests:
            left = after(Offers(*supply.offers(request, indexes)), left)
        free = before.free - np.array([ask.resources.get(name, 0) for name in measure.resources], np.float64)
        return np.round((measure.usable(before) - measure.usable(before._replace(left=left, free=free))) / _RESOLUTION)

    def _follow(self) -> None:
        replaced = self._supply.replaced
        if self._version == replaced.version:
            return
        indexes, self._version = np.array(replaced.since(self._version), np.intp), replaced.version
        distinct = {shape.node_rules: shape for shape in self.shapes}
        masks = {rules: self._allowed_of(shape) for rules, shape in distinct.items()}
        self._allowed = [masks[shape.node_rules] for shape in self.shapes]
        signatures = np.stack([each.column.values()[indexes] for each in dict.fromkeys(self._signatures)], axis=1)
        allowed = np.packbits(np.stack([mask[indexes] for mask in masks.values()], axis=1), axis=1)
        self._kinds = np.pad(self._kinds, (0, len(self._nodes.slots) - len(self._kinds)))
        self._kinds[indexes] = [self._number(row.tobytes()) for row in np.hstack([signatures, allowed])]

    def _state(self, node: Node) -> int:
        left = self._supply.left[node.index].tobytes()
        return self._number((left, self._kinds.item(node.index), *map(node.free, self.measure.resources)))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _group(states: Indexes) -> tuple[Indexes, Indexes]:
    """One position for each state, and for every position the one of its state. `np.unique` would sort them."""
    positions, position_of = np.arange(len(states)), np.empty(states.max(initial=0) + 1, np.intp)
    position_of[states] = positions
    alike = position_of[states]
    return (alike == positions).nonzero()[0], alike
