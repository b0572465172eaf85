"""Pod affinity and topology spread. Both count pods by label, so they are one plugin that indexes each pod once."""

from collections.abc import Hashable
from typing import NamedTuple

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.node_index import NodeLabels
from shim.core.plugins.plugin import Context, Plugin
from shim.core.plugins.pod_affinity import AffinityTerms, PodAffinity
from shim.core.plugins.pod_index import PodIndex
from shim.core.plugins.spread import Constraints, Spread
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.nodes import Node
from shim.model.meta import KubeObject


class _Resolved(NamedTuple):
    key: Hashable
    terms: AffinityTerms
    constraints: Constraints


def _resolved_key(ask: Ask) -> Hashable | None:
    """Equal for pods whose terms and constraints mean the same, and none for a pod that has neither."""
    near, apart = ask.rules.affinity.pod_affinity, ask.rules.affinity.pod_anti_affinity
    constraints = ask.rules.topology_spread_constraints
    if not (near.required or apart.required or near.preferred or apart.preferred or constraints):
        return None
    terms = [*near.required, *apart.required, *(each.pod_affinity_term for each in near.preferred + apart.preferred)]
    keys = [key for term in terms for key in term.match_label_keys + term.mismatch_label_keys]
    keys += [key for constraint in constraints for key in constraint.match_label_keys]
    return (ask.namespace, ask.rules_json, *map(ask.labels.get, keys))


class InterPod(Plugin):
    kinds = {"Namespace": KubeObject}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        labels = NodeLabels(context.nodes)
        self._pod_index = PodIndex(context.hints, context.reclassify)
        self._affinity = PodAffinity(self._pod_index, labels, context.hints)
        self._spread = Spread(self._pod_index, labels, context.nodes)
        self._resolved: Shared[Hashable, _Resolved] = Shared()
        self._resolved_of: dict[Ask, _Resolved] = {}

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        self._pod_index.label_namespace(key, current.metadata.labels if current else {})

    def track(self, ask: Ask) -> None:
        if key := _resolved_key(ask):
            self._resolved_of[ask] = self._resolved.acquire(
                key, lambda: _Resolved(key, AffinityTerms(ask, self._pod_index), Constraints(ask, self._pod_index))
            )
        self._pod_index.track(ask)

    def untrack(self, ask: Ask) -> None:
        self._pod_index.untrack(ask)
        resolved = self._resolved_of.pop(ask, None)
        if resolved and self._resolved.release(resolved.key):
            self._spread.forget(ask)
            for pod_set in resolved.terms.pod_sets() + resolved.constraints.pod_sets():
                self._pod_index.release(pod_set)

    def signature(self, ask: Ask) -> Hashable:
        """Labels count only through the selectors that they match, so an unread label splits no equivalence class."""
        resolved = self._resolved_of.get(ask)
        return (resolved.key if resolved else None, frozenset(self._pod_index.sets_of(ask)))

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        if resolved := self._resolved_of.get(ask):
            self._spread.filter(ask, resolved.constraints, candidates)
        self._affinity.filter(ask, resolved.terms if resolved else None, candidates)

    def score(self, ask: Ask, candidates: Candidates) -> None:
        if resolved := self._resolved_of.get(ask):
            self._spread.score(ask, resolved.constraints, candidates)
        self._affinity.score(ask, resolved.terms if resolved else None, candidates)

    def reserve(self, ask: Ask, node: Node) -> None:
        self._pod_index.reserve(ask, node)
        if resolved := self._resolved_of.get(ask):
            self._affinity.reserve(resolved.terms, node)

    def unreserve(self, ask: Ask, node: Node) -> None:
        self._pod_index.unreserve(ask, node)
        if resolved := self._resolved_of.get(ask):
            self._affinity.unreserve(resolved.terms, node)
