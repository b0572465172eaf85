"""The packing score. What it learns changes only in `observe`, so a dry run never alters a later decision."""

from collections.abc import Sequence

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.packing.requests import requests_of
from shim.core.plugins.packing.scorer import Scorer
from shim.core.plugins.packing.supply import Supply
from shim.core.plugins.packing.workload import Shape, Workload
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.events import Allocated, AskAdded
from shim.core.state.nodes import Mask


class Packing:
    def __init__(self, context: Context, devices: Devices, node_filters: Sequence[Plugin]) -> None:
        """`node_filters` say which nodes a shape may use."""
        self._node_filters = node_filters
        self._nodes, self._devices, self._spread = context.nodes, devices, context.options.spread_devices
        self.supply = Supply(context.nodes, devices.device_index, devices.evaluator)
        self.workload = Workload()
        self._scorer: Scorer | None = None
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
            scores[indexes] = -self.scorer().losses(ask, requests, indexes)
            candidates.score(Tier.PACKING, scores)

    def scorer(self) -> Scorer:
        """There must be shapes, and the supply must be up to date."""
        shapes = self.workload.shapes
        if self._scorer is None or self._scorer.shapes is not shapes or self._scorer.outdated():
            self._scorer = Scorer(shapes, self._allowed, self._nodes, self.supply)
        return self._scorer

    def _allowed(self, shape: Shape) -> Mask:
        ask, candidates = Ask("", {}, rules=shape.rules, rules_json=shape.node_rules), Candidates(self._nodes, {})
        for plugin in self._node_filters:
            plugin.track(ask)
            plugin.filter(ask, candidates)
            plugin.untrack(ask)
        return candidates.mask
