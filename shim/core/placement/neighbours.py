"""The rules that count other pods by their labels. They are one `Rule` so that all pods are indexed only once."""

from collections.abc import Hashable
from typing import NamedTuple

from shim.core.asks import Ask
from shim.core.columns import Shared
from shim.core.nodes import Node
from shim.core.placement.census import Census
from shim.core.placement.funnel import Funnel
from shim.core.placement.node_index import NodeLabels
from shim.core.placement.pod_affinity import PodAffinity, Terms
from shim.core.placement.rule import Context, Rule
from shim.core.placement.spread import Constraints, Spread
from shim.model.meta import KubeObject


class _Plan(NamedTuple):
    key: Hashable
    terms: Terms
    constraints: Constraints


def _plan_key(ask: Ask) -> Hashable | None:
    """Equal for pods whose terms and constraints mean the same, and none for a pod that has neither."""
    near, apart = ask.rules.affinity.pod_affinity, ask.rules.affinity.pod_anti_affinity
    constraints = ask.rules.topology_spread_constraints
    if not (near.required or apart.required or near.preferred or apart.preferred or constraints):
        return None
    terms = [*near.required, *apart.required, *(each.pod_affinity_term for each in near.preferred + apart.preferred)]
    keys = [key for term in terms for key in term.match_label_keys + term.mismatch_label_keys]
    keys += [key for constraint in constraints for key in constraint.match_label_keys]
    return (ask.namespace, ask.rules_json, *map(ask.labels.get, keys))


class Neighbours(Rule):
    kinds = {"Namespace": KubeObject}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        labels = NodeLabels(context.nodes)
        self._census = Census(context.wakes, context.refile)
        self._affinity = PodAffinity(self._census, labels, context.wakes)
        self._spread = Spread(self._census, labels, context.nodes)
        self._plans: Shared[Hashable, _Plan] = Shared()
        self._plan_of: dict[Ask, _Plan] = {}

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        self._census.label_namespace(key, current.metadata.labels if current else {})

    def track(self, ask: Ask) -> None:
        if key := _plan_key(ask):
            self._plan_of[ask] = self._plans.acquire(
                key, lambda: _Plan(key, Terms(ask, self._census), Constraints(ask, self._census))
            )
        self._census.track(ask)

    def untrack(self, ask: Ask) -> None:
        self._census.untrack(ask)
        plan = self._plan_of.pop(ask, None)
        if plan and self._plans.release(plan.key):
            self._spread.forget(ask)
            for group in plan.terms.groups() + plan.constraints.groups():
                self._census.release(group)

    def signature(self, ask: Ask) -> Hashable:
        """Labels matter only through the selectors that they meet, so a label that none reads splits no job."""
        plan = self._plan_of.get(ask)
        return (plan.key if plan else None, frozenset(self._census.groups_of(ask)))

    def narrow(self, ask: Ask, funnel: Funnel) -> None:
        if plan := self._plan_of.get(ask):
            self._spread.narrow(ask, plan.constraints, funnel)
        self._affinity.narrow(ask, plan.terms if plan else None, funnel)

    def prefer(self, ask: Ask, funnel: Funnel) -> None:
        if plan := self._plan_of.get(ask):
            self._spread.prefer(ask, plan.constraints, funnel)
        self._affinity.prefer(ask, plan.terms if plan else None, funnel)

    def place(self, ask: Ask, node: Node) -> None:
        self._census.place(ask, node)
        if plan := self._plan_of.get(ask):
            self._affinity.place(plan.terms, node)

    def lift(self, ask: Ask, node: Node) -> None:
        self._census.lift(ask, node)
        if plan := self._plan_of.get(ask):
            self._affinity.lift(plan.terms, node)
