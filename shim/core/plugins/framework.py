"""Runs the plugins to find a pod its node."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from shim.core.plugins.candidates import Candidates, Counts
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.fit import Fit
from shim.core.plugins.node_affinity import NodeAffinity
from shim.core.plugins.packing.plugin import Packing
from shim.core.plugins.plugin import Context, Plugin
from shim.core.plugins.registry import PLUGINS
from shim.core.plugins.taints import Taints
from shim.core.plugins.volumes.plugin import Volumes
from shim.core.state.asks import Ask, Grants
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.model.gangs import MAX_GANG_SIZE
from shim.model.resources import Resources

P = TypeVar("P", bound=Plugin)
Confinement = tuple[Mask, Cause]  # the only nodes to consider, and the cause for the others

ELSEWHERE = Cause("other-node", "not the node in question")


class Placement(NamedTuple):
    node: Node
    grants: Grants


class Framework:
    def __init__(self, context: Context) -> None:
        self._nodes, self._transaction = context.nodes, context.transaction
        self.fullest_first = False
        self.plugins = tuple(plugin(context) for plugin in PLUGINS)
        self.fit, self.volumes, self.devices = self.plugin(Fit), self.plugin(Volumes), self.plugin(Devices)
        self.packing = Packing(context, self.devices, (self.plugin(NodeAffinity), self.plugin(Taints)))

    def plugin(self, kind: type[P]) -> P:
        return next(plugin for plugin in self.plugins if isinstance(plugin, kind))

    def track(self, ask: Ask, node: Node | None = None) -> None:
        """A pod on a node that is gone constrains no other, but is still charged for its devices."""
        plugins = [self.devices] if node and self._nodes.is_absent(node) else self.plugins
        self._transaction.track(ask, tuple([plugin for plugin in plugins if plugin.applies_to(ask)]))

    def signature(self, ask: Ask) -> Hashable:
        """Asks with equal signatures get equal answers."""
        own = [plugin.signature(ask) for plugin in ask.plugins]
        return (ask.namespace, ask.rules_json, *ask.resources.items(), *own)

    def filter(
        self, ask: Ask, headroom: Resources, within: Confinement | None = None, plugins: Iterable[Plugin] | None = None
    ) -> Candidates:
        """With all of the ask's plugins, or with those that are given."""
        candidates = Candidates(self._nodes, headroom)
        if within:
            candidates.keep(*within)
        for plugin in ask.plugins if plugins is None else plugins:
            plugin.filter(ask, candidates)
            if candidates.blocker:
                break
        return candidates

    def only(self, node: Node) -> Confinement:
        mask = np.zeros_like(self._nodes.present)
        mask[node.index] = self._nodes.slots[node.index] is node
        return mask, ELSEWHERE

    def could_ever(self, ask: Ask) -> Mask:
        """The nodes that suit the ask whatever runs on them."""
        return self.filter(ask, {}, plugins=ask.plugins[: ask.plugins.index(self.fit)]).mask

    def admits(self, ask: Ask, node: Node) -> bool:
        """Whether the node suits the ask whatever runs on it."""
        return all(plugin.admits(ask, node) for plugin in ask.plugins)

    def copies(self, ask: Ask) -> Counts:
        """At most how many such asks each node could take now."""
        copies = self.could_ever(ask) * MAX_GANG_SIZE
        for plugin in ask.plugins:
            plugin.limit_copies(ask, copies)
        return copies

    def find(
        self, ask: Ask, headroom: Resources, within: Confinement | None = None, *, pack: bool = False
    ) -> Placement | Diagnosis:
        """The best place for the ask as things stand. Changes nothing."""
        candidates = self.filter(ask, headroom, within)
        if not candidates.blocker and (count := np.count_nonzero(candidates.mask)):
            if count > 1:
                for plugin in ask.plugins:
                    plugin.score(ask, candidates)
                self.packing.score(ask, candidates)
            for node in candidates.best_first(pack or self.fullest_first):
                grants = self._grants(ask, node, candidates)
                if not isinstance(grants, Cause):
                    return Placement(node, grants)
                candidates.drop(grants)
                if candidates.blocker:
                    break
        return candidates.diagnosis()

    def _grants(self, ask: Ask, node: Node, candidates: Candidates) -> Grants | Cause:
        grants: Grants = {}
        for plugin in ask.plugins:
            if plugin.name and (grant := plugin.choose(ask, node, candidates)) is not None:
                if isinstance(grant, Cause):
                    return grant
                grants[plugin.name] = grant
        return grants
