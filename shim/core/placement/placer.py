"""Runs the rules to find a pod its node."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from shim.core.asks import Ask, Grants
from shim.core.devices.rule import Devices
from shim.core.nodes import Mask, Node
from shim.core.placement.catalogue import AFTER_FIT, BEFORE_FIT
from shim.core.placement.fit import Fit
from shim.core.placement.funnel import Counts, Funnel
from shim.core.placement.rule import Context, Rule
from shim.core.placement.standing import Standing
from shim.core.placement.volumes.rule import Volumes
from shim.core.verdicts import Cause, Verdict
from shim.model.gangs import MAX_GANG_SIZE
from shim.model.resources import Resources

Confinement = tuple[Mask, Cause]  # the only nodes to consider, and the cause for the others

_ELSEWHERE = Cause("other-node", "not the node in question")


class Placement(NamedTuple):
    node: Node
    grants: Grants


class Placer:
    def __init__(self, context: Context) -> None:
        self._nodes = context.nodes
        self.fullest_first = False
        self.fit = Fit(context)
        self.volumes = Volumes(context)
        self.devices = Devices(context)
        # A node counts under the first rule that removes it, so what is least likely to change comes first.
        self.rules: tuple[Rule, ...] = (
            Standing(context),
            *(rule(context) for rule in BEFORE_FIT),
            self.fit,
            self.volumes,
            *(rule(context) for rule in AFTER_FIT),
            self.devices,
        )

    def track(self, ask: Ask) -> None:
        ask.concerns = tuple([rule for rule in self.rules if rule.concerns(ask)])
        for rule in ask.concerns:
            rule.track(ask)

    def untrack(self, ask: Ask) -> None:
        for rule in ask.concerns:
            rule.untrack(ask)

    def signature(self, ask: Ask) -> Hashable:
        """Asks with equal signatures get equal answers."""
        own = [rule.signature(ask) for rule in ask.concerns]
        return (ask.namespace, ask.rules_json, *ask.resources.items(), *own)

    def narrow(self, ask: Ask, headroom: Resources, within: Confinement | None = None) -> Funnel:
        funnel = Funnel(self._nodes, headroom)
        if within:
            funnel.keep(*within)
        for rule in ask.concerns:
            rule.narrow(ask, funnel)
            if funnel.blocker:
                break
        return funnel

    def only(self, node: Node) -> Confinement:
        mask = np.zeros_like(self._nodes.present)
        mask[node.index] = self._nodes.slots[node.index] is node
        return mask, _ELSEWHERE

    def could_ever(self, ask: Ask) -> Mask:
        """The nodes that suit the ask whatever runs on them."""
        funnel = Funnel(self._nodes, {})
        for rule in ask.concerns[: ask.concerns.index(self.fit)]:
            rule.narrow(ask, funnel)
        return funnel.mask

    def admits(self, ask: Ask, node: Node) -> bool:
        """Whether the node suits the ask whatever runs on it."""
        return all(rule.admits(ask, node) for rule in ask.concerns)

    def copies(self, ask: Ask) -> Counts:
        """At most how many such asks each node could take now."""
        copies = self.could_ever(ask) * MAX_GANG_SIZE
        for rule in ask.concerns:
            rule.limit_copies(ask, copies)
        return copies

    def find(
        self, ask: Ask, headroom: Resources, within: Confinement | None = None, *, pack: bool = False
    ) -> Placement | Verdict:
        """The best place for the ask as things stand. Changes nothing."""
        funnel = self.narrow(ask, headroom, within)
        if not funnel.blocker and np.count_nonzero(funnel.mask):
            for rule in ask.concerns:
                rule.prefer(ask, funnel)
            for node in funnel.candidates(pack or self.fullest_first):
                grants = self._grants(ask, node, funnel)
                if not isinstance(grants, Cause):
                    return Placement(node, grants)
                funnel.drop(grants)
                if funnel.blocker:
                    break
        return funnel.verdict()

    def _grants(self, ask: Ask, node: Node, funnel: Funnel) -> Grants | Cause:
        grants: Grants = {}
        for rule in ask.concerns:
            if rule.name and (grant := rule.grant(ask, node, funnel)) is not None:
                if isinstance(grant, Cause):
                    return grant
                grants[rule.name] = grant
        return grants
