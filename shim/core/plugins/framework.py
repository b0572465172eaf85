"""Runs the plugins to find a pod its node."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from shim.core.plugins.candidates import Candidates, Counts
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.fit import Fit, served_by_devices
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
from shim.model.resources import Resources, add_into

P = TypeVar("P", bound=Plugin)
Confinement = tuple[Mask, Cause]  # the only nodes to consider, and the cause for the others

_ELSEWHERE = Cause("other-node", "not the node in question")


class Placement(NamedTuple):
    node: Node
    grants: Grants


class Needs(NamedTuple):
    """The least that an ask takes of a node, devices included. A node that has that much may still refuse it."""

    amounts: tuple[tuple[str, int], ...]
    optional: tuple[str, ...]  # the names that count only on a node which lists them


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

    def filter(self, ask: Ask, headroom: Resources, within: Confinement | None = None) -> Candidates:
        candidates = Candidates(self._nodes, headroom)
        if within:
            candidates.keep(*within)
        for plugin in ask.plugins:
            plugin.filter(ask, candidates)
            if candidates.blocker:
                break
        return candidates

    def only(self, node: Node) -> Confinement:
        mask = np.zeros_like(self._nodes.present)
        mask[node.index] = self._nodes.slots[node.index] is node
        return mask, _ELSEWHERE

    def could_ever(self, ask: Ask) -> Mask:
        """The nodes that suit the ask whatever runs on them."""
        candidates = Candidates(self._nodes, {})
        for plugin in ask.plugins[: ask.plugins.index(self.fit)]:
            plugin.filter(ask, candidates)
        return candidates.mask

    def admits(self, ask: Ask, node: Node) -> bool:
        """Whether the node suits the ask whatever runs on it."""
        return all(plugin.admits(ask, node) for plugin in ask.plugins)

    def least_demand(self, asks: list[Ask]) -> dict[str, int]:
        """What the waiting asks will be charged together at the least. A claim that several share counts once."""
        devices = self.devices
        total: dict[str, int] = {}
        counted: set[str] = set()
        for ask in asks:
            add_into(total, ask.resources)
            own = tuple(entry for entry in ask.claims if not entry.claim or entry.claim not in counted)
            counted.update(entry.claim for entry in own)
            if own == ask.claims:
                add_into(total, devices.least_charge(ask))
                continue
            probe = replace(ask, key=f"{ask.key}/probe", claims=own, placeholder=True)
            devices.track(probe)
            add_into(total, devices.least_charge(probe))
            devices.untrack(probe)
        return total

    def needs(self, ask: Ask) -> Needs:
        amounts = {**self.devices.least_devices(ask), **ask.resources}
        return Needs(tuple([each for each in amounts.items() if each[1] > 0]), tuple(served_by_devices(ask)))

    def idle(self, node: Node, needs: Needs) -> dict[str, int]:
        """At most how much of each needed resource no pod uses, whatever is reserved."""
        devices, idle = self.devices.counts(node), {}
        for name, _ in needs.amounts:
            if name in node.capacity:
                idle[name] = node.free(name) + node.reserved.get(name, 0)
            elif name in devices or name not in needs.optional:
                idle[name] = devices.get(name, 0) - node.devices.get(name, 0)
        return idle

    def has_idle(self, node: Node, needs: Needs) -> bool:
        idle = self.idle(node, needs)
        return all(idle.get(name, amount) >= amount for name, amount in needs.amounts)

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
