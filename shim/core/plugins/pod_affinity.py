"""Pod affinity and anti-affinity, required and preferred: a pod's own terms, and other pods' terms that select it."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from shim.core.plugins.candidates import BEST, POD_AFFINITY_WEIGHT, Candidates, Tier
from shim.core.plugins.node_index import NodeLabels
from shim.core.plugins.plugin import Context, Plugin
from shim.core.plugins.pod_index import PodIndex, PodSet, SetChange, term_query
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import node_label
from shim.core.state.nodes import Node
from shim.model.meta import KubeObject
from shim.model.rules import PodTerm

REQUIRED_TERM_WEIGHT = 1  # of a placed pod's required affinity, in the scores of the pods that it selects


class Term(NamedTuple):
    pod_set: PodSet
    key: str
    weight: int = 0  # negative for anti-affinity


class AffinityTerms:
    """One pod's terms, resolved to pod sets. The pods of a job share them."""

    def __init__(self, ask: Ask, pod_index: PodIndex) -> None:
        def resolve(term: PodTerm, weight: int = 0) -> Term:
            return Term(pod_index.acquire(term_query([term], ask)), term.topology_key, weight)

        self.key = _key(ask)
        near, apart = ask.rules.affinity.pod_affinity, ask.rules.affinity.pod_anti_affinity
        # Only a pod that matches every required affinity term satisfies any of them.
        self.affinity_set = pod_index.acquire(term_query(near.required, ask)) if near.required else None
        self.required = [resolve(term, REQUIRED_TERM_WEIGHT) for term in near.required]
        self.anti_affinity = [resolve(term) for term in apart.required]
        self.preferred = [resolve(each.pod_affinity_term, each.weight) for each in near.preferred]
        self.preferred += [resolve(each.pod_affinity_term, -each.weight) for each in apart.preferred]

    def pod_sets(self) -> list[PodSet]:
        pod_sets = [term.pod_set for term in (*self.required, *self.anti_affinity, *self.preferred)]
        return [*pod_sets, self.affinity_set] if self.affinity_set else pod_sets


def _key(ask: Ask) -> Hashable:
    """Equal for pods whose terms mean the same, and None for a pod that has none."""
    near, apart = ask.rules.affinity.pod_affinity, ask.rules.affinity.pod_anti_affinity
    if not (near.required or apart.required or near.preferred or apart.preferred):
        return None
    terms = [*near.required, *apart.required, *(each.pod_affinity_term for each in near.preferred + apart.preferred)]
    keys = [key for term in terms for key in term.match_label_keys + term.mismatch_label_keys]
    return (ask.namespace, ask.rules_json, *map(ask.labels.get, keys))


class PodAffinity(Plugin):
    """It applies to every pod, as any may be selected by another's terms."""

    kinds = {"Namespace": KubeObject}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pod_index, self._labels = context.pod_index, NodeLabels(context.nodes)
        self._shared: Shared[Hashable, AffinityTerms] = Shared()
        self._terms: dict[Ask, AffinityTerms] = {}

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        self._pod_index.label_namespace(key, current.metadata.labels if current else {})

    def track(self, ask: Ask) -> None:
        if key := _key(ask):
            self._terms[ask] = self._shared.acquire(key, lambda: AffinityTerms(ask, self._pod_index))
        self._pod_index.track(ask)

    def untrack(self, ask: Ask) -> None:
        self._pod_index.untrack(ask)
        if (terms := self._terms.pop(ask, None)) and self._shared.release(terms.key):
            for pod_set in terms.pod_sets():
                self._pod_index.release(pod_set)

    def signature(self, ask: Ask) -> Hashable:
        """Labels count only through the selectors that they match, so an unread label splits no equivalence class."""
        terms = self._terms.get(ask)
        return (terms and terms.key, frozenset(self._pod_index.sets_of(ask)))

    def reserve(self, ask: Ask, node: Node) -> None:
        self._pod_index.reserve(ask, node)
        if terms := self._terms.get(ask):
            for pod_set, key, _ in terms.anti_affinity:
                pod_set.anti_affinity.add(key, node)
            for pod_set, key, weight in (*terms.required, *terms.preferred):
                pod_set.preferences.add((key, weight), node)

    def unreserve(self, ask: Ask, node: Node) -> None:
        self._pod_index.unreserve(ask, node)
        if terms := self._terms.get(ask):
            for pod_set, key, _ in terms.anti_affinity:
                if pod_set.anti_affinity.remove(key, node):
                    self.context.hints.announce(pod_set.hint(SetChange.ANTI_AFFINITY_LEFT))
            for pod_set, key, weight in (*terms.required, *terms.preferred):
                pod_set.preferences.remove((key, weight), node)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        if terms := self._terms.get(ask):
            self._filter_affinity(ask, terms, candidates)
            for pod_set, key, _ in terms.anti_affinity:
                if members := self._pod_index.members(pod_set):
                    text = f"sharing {key} with a pod matching {pod_set.query}, against the pod's anti-affinity"
                    cause = Cause("pod-anti-affinity", text, (pod_set.hint(SetChange.NODE_LEFT), node_label(key)))
                    candidates.keep(members.apart(self._labels.domains(key)), cause)
        for pod_set in self._pod_index.sets_of(ask):
            for key, owners in pod_set.anti_affinity.items():
                text = f"sharing {key} with a pod that has anti-affinity to {pod_set.query}"
                cause = Cause(
                    "existing-anti-affinity", text, (pod_set.hint(SetChange.ANTI_AFFINITY_LEFT), node_label(key))
                )
                candidates.keep(owners.apart(self._labels.domains(key)), cause)

    def score(self, ask: Ask, candidates: Candidates) -> None:
        preferences = [
            (*term, pods) for pod_set in self._pod_index.sets_of(ask) for term, pods in pod_set.preferences.items()
        ]
        if terms := self._terms.get(ask):
            preferences += [(key, weight, self._pod_index.members(pod_set)) for pod_set, key, weight in terms.preferred]
        if not preferences:
            return
        sums = np.zeros(len(candidates.mask))
        for key, weight, pods in preferences:
            domains = self._labels.domains(key)
            sums += (weight * pods.totals(domains))[domains]
        left = sums[candidates.mask]
        if span := left.max() - left.min():
            candidates.score(Tier.PREFERENCE, POD_AFFINITY_WEIGHT * np.floor(BEST * ((sums - left.min()) / span)))

    def _filter_affinity(self, ask: Ask, terms: AffinityTerms, candidates: Candidates) -> None:
        if not (pod_set := terms.affinity_set):
            return
        members, included = self._pod_index.members(pod_set), self._pod_index.includes(pod_set, ask)
        keys = dict.fromkeys(term.key for term in terms.required)
        near = {key: ~members.apart(self._labels.domains(key)) for key in keys}
        # The first pod of a job that selects itself may start anywhere, as it would otherwise wait for ever.
        is_first = included and not any(nodes.any() for nodes in near.values())
        hints = (pod_set.hint(SetChange.NODE_ENTERED), *map(node_label, keys))
        if included:
            hints += (pod_set.hint(SetChange.NODE_LEFT),)
        for key in keys:
            missing = Cause("pod-affinity", f"without the label {key} that pod affinity needs", (node_label(key),))
            candidates.keep(self._labels.domains(key) > 0, missing)
            if not is_first:
                text = f"not sharing {key} with a pod matching {pod_set.query}, as pod affinity requires"
                candidates.keep(near[key], Cause("pod-affinity", text, hints))
