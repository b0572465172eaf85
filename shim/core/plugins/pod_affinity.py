"""Pod affinity and anti-affinity, required and preferred: a pod's own terms, and other pods' terms that select it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.node_index import NodeCounts, NodeLabels
from shim.core.plugins.pod_index import PodIndex, PodSet, SetChange, term_query
from shim.core.plugins.scores import BEST, POD_AFFINITY_WEIGHT
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import RequeueHints, node_label
from shim.core.state.nodes import Node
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


class PodAffinity:
    def __init__(self, pod_index: PodIndex, labels: NodeLabels, hints: RequeueHints) -> None:
        self._pod_index, self._labels, self._hints = pod_index, labels, hints

    def reserve(self, terms: AffinityTerms, node: Node) -> None:
        for pod_set, key, _ in terms.anti_affinity:
            pod_set.anti_affinity.add(key, node)
        for pod_set, key, weight in (*terms.required, *terms.preferred):
            pod_set.preferences.add((key, weight), node)

    def unreserve(self, terms: AffinityTerms, node: Node) -> None:
        for pod_set, key, _ in terms.anti_affinity:
            if pod_set.anti_affinity.remove(key, node):
                self._hints.announce(pod_set.hint(SetChange.ANTI_AFFINITY_LEFT))
        for pod_set, key, weight in (*terms.required, *terms.preferred):
            pod_set.preferences.remove((key, weight), node)

    def filter(self, ask: Ask, terms: AffinityTerms | None, candidates: Candidates) -> None:
        if terms:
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

    def score(self, ask: Ask, terms: AffinityTerms | None, candidates: Candidates) -> None:
        preferences = [
            (*term, pods) for pod_set in self._pod_index.sets_of(ask) for term, pods in pod_set.preferences.items()
        ]
        if terms:
            preferences += [(key, weight, self._pod_index.members(pod_set)) for pod_set, key, weight in terms.preferred]
        if preferences:
            self._score(preferences, candidates)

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

    def _score(self, preferences: Iterable[tuple[str, int, NodeCounts]], candidates: Candidates) -> None:
        sums = np.zeros(len(candidates.mask))
        for key, weight, pods in preferences:
            domains = self._labels.domains(key)
            sums += (weight * pods.totals(domains))[domains]
        left = sums[candidates.mask]
        if span := left.max() - left.min():
            candidates.score(Tier.PREFERENCE, POD_AFFINITY_WEIGHT * np.floor(BEST * ((sums - left.min()) / span)))
