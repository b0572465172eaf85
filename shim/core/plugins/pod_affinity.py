"""Pod affinity and anti-affinity, required and preferred: a pod's own terms, and other pods' terms that select it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.node_counts import NodeCounts
from shim.core.plugins.node_index import NodeLabels
from shim.core.plugins.pod_index import Change, PodIndex, PodSet
from shim.core.plugins.pod_queries import term_query
from shim.core.plugins.scores import BEST, POD_AFFINITY_WEIGHT
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import RequeueHints, node_label
from shim.core.state.nodes import Node
from shim.model.rules import PodTerm

REQUIRED_TERM_PULL = 1  # what a placed pod's required affinity weighs with the pods that it selects


class Term(NamedTuple):
    group: PodSet
    key: str
    weight: int = 0  # negative for anti-affinity


class Terms:
    """One pod's terms, resolved to groups. The pods of a job share them."""

    def __init__(self, ask: Ask, pod_index: PodIndex) -> None:
        def resolve(term: PodTerm, weight: int = 0) -> Term:
            return Term(pod_index.acquire(term_query([term], ask)), term.topology_key, weight)

        near, apart = ask.rules.affinity.pod_affinity, ask.rules.affinity.pod_anti_affinity
        # Only a pod that matches every required affinity term satisfies any of them.
        self.company = pod_index.acquire(term_query(near.required, ask)) if near.required else None
        self.required = [resolve(term, REQUIRED_TERM_PULL) for term in near.required]
        self.banned = [resolve(term) for term in apart.required]
        self.preferred = [resolve(each.pod_affinity_term, each.weight) for each in near.preferred]
        self.preferred += [resolve(each.pod_affinity_term, -each.weight) for each in apart.preferred]

    def groups(self) -> list[PodSet]:
        groups = [term.group for term in (*self.required, *self.banned, *self.preferred)]
        return [*groups, self.company] if self.company else groups


class PodAffinity:
    def __init__(self, pod_index: PodIndex, labels: NodeLabels, hints: RequeueHints) -> None:
        self._pod_index, self._labels, self._hints = pod_index, labels, hints

    def reserve(self, terms: Terms, node: Node) -> None:
        for group, key, _ in terms.banned:
            group.bans.add(key, node)
        for group, key, weight in (*terms.required, *terms.preferred):
            group.pulls.add((key, weight), node)

    def unreserve(self, terms: Terms, node: Node) -> None:
        for group, key, _ in terms.banned:
            if group.bans.remove(key, node):
                self._hints.announce(group.hint(Change.BAN_LIFTED))
        for group, key, weight in (*terms.required, *terms.preferred):
            group.pulls.remove((key, weight), node)

    def filter(self, ask: Ask, terms: Terms | None, candidates: Candidates) -> None:
        if terms:
            self._keep_company(ask, terms, candidates)
            for group, key, _ in terms.banned:
                if members := self._pod_index.members(group):
                    text = f"sharing {key} with a pod matching {group.query}, against the pod's anti-affinity"
                    cause = Cause("pod-anti-affinity", text, (group.hint(Change.NODE_LEFT), node_label(key)))
                    candidates.keep(members.apart(self._labels.domains(key)), cause)
        for group in self._pod_index.groups_of(ask):
            for key, banning in group.bans.items():
                text = f"sharing {key} with a pod that has anti-affinity to {group.query}"
                cause = Cause("existing-anti-affinity", text, (group.hint(Change.BAN_LIFTED), node_label(key)))
                candidates.keep(banning.apart(self._labels.domains(key)), cause)

    def score(self, ask: Ask, terms: Terms | None, candidates: Candidates) -> None:
        pulls = [(*stance, pods) for group in self._pod_index.groups_of(ask) for stance, pods in group.pulls.items()]
        if terms:
            pulls += [(key, weight, self._pod_index.members(group)) for group, key, weight in terms.preferred]
        if pulls:
            self._score(pulls, candidates)

    def _keep_company(self, ask: Ask, terms: Terms, candidates: Candidates) -> None:
        if not (group := terms.company):
            return
        members, included = self._pod_index.members(group), self._pod_index.includes(group, ask)
        keys = dict.fromkeys(term.key for term in terms.required)
        near = {key: ~members.apart(self._labels.domains(key)) for key in keys}
        # The first pod of a group that selects itself may start anywhere, as it would otherwise wait for ever.
        is_first = included and not any(nodes.any() for nodes in near.values())
        hints = (group.hint(Change.NODE_ENTERED), *map(node_label, keys))
        if included:
            hints += (group.hint(Change.NODE_LEFT),)
        for key in keys:
            missing = Cause("pod-affinity", f"without the label {key} that pod affinity needs", (node_label(key),))
            candidates.keep(self._labels.domains(key) > 0, missing)
            if not is_first:
                text = f"not sharing {key} with a pod matching {group.query}, as pod affinity requires"
                candidates.keep(near[key], Cause("pod-affinity", text, hints))

    def _score(self, pulls: Iterable[tuple[str, int, NodeCounts]], candidates: Candidates) -> None:
        sums = np.zeros(len(candidates.mask))
        for key, weight, pods in pulls:
            domains = self._labels.domains(key)
            sums += (weight * pods.totals(domains))[domains]
        left = sums[candidates.mask]
        if span := left.max() - left.min():
            candidates.score(Tier.PREFERENCE, POD_AFFINITY_WEIGHT * np.floor(BEST * ((sums - left.min()) / span)))
