"""The packing score. What it learns changes only in `observe`, so a dry run never alters a later decision."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.packing.requests import Request, requests_of
from shim.core.plugins.packing.supply import Floats, Indexes, Offers, Supply
from shim.core.plugins.packing.usable import Measure, after
from shim.core.plugins.packing.workload import Shape, Workload
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.events import Allocated, AskAdded
from shim.core.state.nodes import Node, NodeTable
from shim.model.rules import PodRules
from shim.util.caches import LRU

# Losses are compared in ten-thousandths of a device, so that rounding errors decide nothing.
_RESOLUTION = 100
_MAX_SCORES = 200_000
_MAX_NODE_RULES = 256
_BATCH_CELLS = 1 << 18


class Packing:
    def __init__(self, context: Context, devices: Devices, node_rules: Sequence[Plugin]) -> None:
        """`node_rules` say which nodes a shape may use."""
        self._node_rules = node_rules
        self._nodes, self._devices, self._spread = context.nodes, devices, context.options.spread_devices
        self.supply = Supply(context.nodes, devices.shelves, devices.evaluator)
        self.workload = Workload()
        self._allowed: LRU[bytes, Column[np.bool_]] = LRU(_MAX_NODE_RULES)
        self._losses: _Losses | None = None
        context.bus.on(AskAdded, lambda event: self.observe(event.ask))
        context.bus.on(Allocated, lambda event: self.observe(event.ask))

    def observe(self, ask: Ask) -> None:
        """The pod was really submitted or placed. It counts once, as soon as its claims are known."""
        if not (ask.placeholder or ask in self.workload) and (requests := requests_of(ask, self._devices)):
            self.workload.add(ask, requests)

    def score(self, ask: Ask, candidates: Candidates) -> None:
        supply = self.supply
        if not supply.exists():
            return
        supply.follow()
        requests = requests_of(ask, self._devices) or ()
        if not (requests or supply.total.any()):
            return
        if requests and self._spread:
            candidates.score(Tier.DEVICES_LEFT, supply.idle)
            return
        # The half puts a node without accelerators before one whose accelerators are busy for now.
        candidates.score(Tier.DEVICES_LEFT, -supply.idle - (supply.total > 0) / 2)
        if self.workload.shapes:
            indexes, scores = candidates.mask.nonzero()[0], np.zeros(len(candidates.mask))
            scores[indexes] = -self._current_losses().of(ask, requests, indexes)
            candidates.score(Tier.PACKING, scores)

    def _current_losses(self) -> "_Losses":
        shapes = self.workload.shapes
        if self._losses is None or self._losses.shapes is not shapes or self._losses.size > _MAX_SCORES:
            allowed = [
                self._allowed.fetch(shape.node_rules, partial(self._allowed_column, shape.rules)) for shape in shapes
            ]
            self._losses = _Losses(shapes, allowed, self._nodes, self.supply)
        return self._losses

    def _allowed_column(self, rules: PodRules) -> Column[np.bool_]:
        ask = Ask("", {}, rules=rules)
        return Column(self._nodes, np.bool_, lambda node: all(each.admits(ask, node) for each in self._node_rules))


class _Losses:
    """What a pod takes from the usable devices of each node, under one set of shapes. Equal nodes share a result."""

    def __init__(
        self, shapes: Sequence[Shape], allowed: list[Column[np.bool_]], nodes: NodeTable, supply: Supply
    ) -> None:
        self.shapes, self._allowed, self._nodes, self._supply = shapes, allowed, nodes, supply
        self._measure = Measure(shapes)
        self._looks = list(dict.fromkeys(map(supply.looks, self._measure.requests)))
        self._traits: list[Column[Any]] = [*(looks.column for looks in self._looks), *dict.fromkeys(allowed)]
        self._numbers: dict[Hashable, int] = {}
        self._kinds = Column(nodes, np.intp, self._kind, supply.restocked)
        self._states = Column(nodes, np.int64, self._state, supply.changed)
        self._by_pod: dict[Hashable, dict[int, float]] = {}
        self._scores = 0

    @property
    def size(self) -> int:
        return self._scores + len(self._numbers)

    def of(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        states = self._states.values()[indexes]
        # The pod's own selectors may tell apart nodes that are equal to every shape.
        own = tuple(map(self._supply.looks, requests))
        for looks in dict.fromkeys(own):
            if looks not in self._looks:
                return self._by_look(ask, requests, indexes, states)
        size = tuple([ask.resources.get(name, 0) for name in self._measure.resources])
        known = self._by_pod.setdefault((requests, size), {})
        distinct, firsts, alike = np.unique(states, return_index=True, return_inverse=True)
        losses = np.array([known.get(state, np.nan) for state in distinct.tolist()])
        if (new := np.isnan(losses).nonzero()[0]).size:
            losses[new] = self._compute(ask, requests, indexes[firsts[new]])
            known.update(zip(distinct[new].tolist(), losses[new].tolist(), strict=True))
            self._scores += new.size
        return losses[alike]

    def _by_look(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes, states: Indexes) -> Floats:
        keys = np.stack([states, *(self._supply.looks(request).column.values()[indexes] for request in requests)])
        _, firsts, alike = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        return self._compute(ask, requests, indexes[firsts])[alike.ravel()]

    def _compute(self, ask: Ask, requests: tuple[Request, ...], indexes: Indexes) -> Floats:
        supply, measure = self._supply, self._measure
        batch = max(1, _BATCH_CELLS // (len(measure.requests) * supply.left.shape[1]))
        if len(indexes) > batch:
            return np.concatenate([self._compute(ask, requests, part) for part in np.array_split(indexes, 2)])
        _, firsts, alike = np.unique(self._kinds.values()[indexes], return_index=True, return_inverse=True)
        samples = indexes[firsts]
        offers = Offers(*np.stack([supply.offers(request, samples) for request in measure.requests], axis=2)[:, alike])
        allowed = np.stack([column.values()[samples] for column in self._allowed], axis=1)[alike].astype(np.float64)
        left = rest = supply.left[indexes]
        for request in requests:
            rest = after(Offers(*supply.offers(request, indexes)), rest)
        free = np.array([self._nodes.free(name)[indexes] for name in measure.resources], np.float64)
        free = free.reshape(-1, len(indexes)).T
        size = np.array([ask.resources.get(name, 0) for name in measure.resources], np.float64)
        loss = measure.usable(offers, left, free, allowed) - measure.usable(offers, rest, free - size, allowed)
        return np.round(loss / _RESOLUTION)

    def _kind(self, node: Node) -> int:
        return self._number(tuple([column.values()[node.index].item() for column in self._traits]))

    def _state(self, node: Node) -> int:
        left = self._supply.left[node.index].tobytes()
        return self._number((left, self._kinds.values()[node.index].item(), *map(node.free, self._measure.resources)))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
