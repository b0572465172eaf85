"""Topology spread constraints: `DoNotSchedule` bounds the skew, and `ScheduleAnyway` prefers emptier domains."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from shim.core.plugins.candidates import BEST, SPREAD_WEIGHT, Candidates, Counts, Scores, Tier
from shim.core.plugins.node_affinity import node_filters
from shim.core.plugins.node_index import Codes, Grouping, NodeLabels, NodeMemo
from shim.core.plugins.plugin import Context, Plugin
from shim.core.plugins.pod_index import PodIndex, PodSet, SetChange, spread_query
from shim.core.plugins.taints import count_untolerated, taints_of
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import NODE_REMOVED, NODE_TAINTS, Hint, node_label
from shim.core.state.nodes import Mask
from shim.model.rules import PodRules, SpreadConstraint
from shim.model.selectors import BARRING_EFFECTS, HOSTNAME_LABEL


class Constraint(NamedTuple):
    spec: SpreadConstraint
    pod_set: PodSet


class Constraints:
    """One pod's constraints, resolved to pod sets. The pods of a job share them."""

    def __init__(self, ask: Ask, pod_index: PodIndex) -> None:
        self.hard: list[Constraint] = []
        self.soft: list[Constraint] = []
        for spec in ask.rules.topology_spread_constraints:
            kind = self.soft if spec.when_unsatisfiable == "ScheduleAnyway" else self.hard
            kind.append(Constraint(spec, pod_index.acquire(spread_query(spec, ask))))


class _Topology(NamedTuple):
    """The nodes that take part in one constraint."""

    domains: Codes  # zero for the nodes that take no part
    codes: Codes  # the distinct domains
    hints: tuple[Hint, ...]  # whatever changes them


class Spread(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pod_index, self._labels = context.pod_index, NodeLabels(context.nodes)
        self._taint_sets = Grouping(context.nodes, taints_of)
        self._topologies: NodeMemo[tuple[bytes, bool], list[_Topology]] = NodeMemo(context.nodes)
        self._shared: Shared[Hashable, Constraints] = Shared()
        self._constraints: dict[Ask, Constraints] = {}

    def applies_to(self, ask: Ask) -> bool:
        return bool(ask.rules.topology_spread_constraints)

    def track(self, ask: Ask) -> None:
        self._constraints[ask] = self._shared.acquire(self.signature(ask), lambda: Constraints(ask, self._pod_index))

    def untrack(self, ask: Ask) -> None:
        del self._constraints[ask]
        if last := self._shared.release(self.signature(ask)):
            for hard in (True, False):
                self._topologies.forget((ask.rules_json, hard))
            for constraint in (*last.hard, *last.soft):
                self._pod_index.release(constraint.pod_set)

    def signature(self, ask: Ask) -> Hashable:
        keys = [key for constraint in ask.rules.topology_spread_constraints for key in constraint.match_label_keys]
        return (ask.namespace, ask.rules_json, *map(ask.labels.get, keys))

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        if not (hard := self._constraints[ask].hard):
            return
        for spec, _ in hard:
            key = spec.topology_key
            missing = Cause("topology-spread", f"without the label {key} to spread over", (node_label(key),))
            candidates.keep(self._labels.domains(key) > 0, missing)
        topologies = self._topologies.get((ask.rules_json, True), lambda: self._topologies_of(ask.rules, hard))
        for (spec, pod_set), topology in zip(hard, topologies, strict=True):
            totals = self._pod_index.members(pod_set).totals(topology.domains)
            too_few = len(topology.codes) < max(spec.min_domains, 1)
            fewest = 0 if too_few else totals[topology.codes].min()
            allowed = totals + self._pod_index.includes(pod_set, ask) - fewest <= spec.max_skew
            text = f"where pods matching {pod_set.query} would exceed maxSkew {spec.max_skew} over {spec.topology_key}"
            if too_few:
                text += f" (fewer than {spec.min_domains} domains exist)"
            cause = Cause("topology-spread", text, (pod_set.hint(SetChange.COUNT), *topology.hints))
            candidates.keep(allowed[topology.domains], cause)

    def pods_around(self, ask: Ask) -> Iterator[tuple[Constraint, Counts]]:
        """For each hard constraint: the pods in each node's domain, or -1 for a node that takes no part."""
        hard = self._constraints[ask].hard if ask in self._constraints else []
        for constraint, (domains, _, _) in zip(hard, self._topologies_of(ask.rules, hard), strict=True):
            totals = self._pod_index.members(constraint.pod_set).totals(domains).astype(np.int64)
            yield constraint, np.where(domains > 0, totals[domains], -1)

    def score(self, ask: Ask, candidates: Candidates) -> None:
        if not (soft := self._constraints[ask].soft):
            return
        ranked = candidates.mask & self._labels.having(spec.topology_key for spec, _ in soft)
        if not ranked.any():
            return
        topologies = self._topologies.get((ask.rules_json, False), lambda: self._topologies_of(ask.rules, soft))
        raw = sum(self._raw_scores(*pair, ranked) for pair in zip(soft, topologies, strict=True))
        raw = np.floor(raw + 0.5)
        least, most = raw[ranked].min(), raw[ranked].max()
        scores = np.floor(BEST * (most + least - raw) / most) if most else BEST
        candidates.score(Tier.PREFERENCE, SPREAD_WEIGHT * np.where(ranked, scores, 0.0))

    def _raw_scores(self, constraint: Constraint, topology: _Topology, ranked: Mask) -> Scores:
        """A pod weighs more where there are more domains, and a larger `maxSkew` evens the scores out."""
        spec, pod_set = constraint
        domains = np.arange(1, len(ranked) + 1) if spec.topology_key == HOSTNAME_LABEL else topology.domains
        weight = math.log(np.count_nonzero(np.bincount(domains[ranked])) + 2)
        return self._pod_index.members(pod_set).totals(domains)[domains] * weight + (spec.max_skew - 1)

    def _topologies_of(self, rules: PodRules, constraints: list[Constraint]) -> list[_Topology]:
        """A node that lacks the key of any of the constraints takes part in none of them."""
        keys = [spec.topology_key for spec, _ in constraints]
        return [self._topology(rules, spec, keys) for spec, _ in constraints]

    def _topology(self, rules: PodRules, spec: SpreadConstraint, keys: list[str]) -> _Topology:
        eligible = self._labels.having(keys)
        hints = [NODE_REMOVED, *map(node_label, keys)]
        if spec.node_affinity_policy == "Honor":
            for allowed, cause in node_filters(rules, self._labels):
                eligible &= allowed
                hints += cause.hints
        if spec.node_taints_policy == "Honor":
            hints.append(NODE_TAINTS)
            eligible &= count_untolerated(self._taint_sets, BARRING_EFFECTS, rules.tolerations) < 1
        domains = self._labels.domains(spec.topology_key) * eligible
        return _Topology(domains, np.flatnonzero(np.bincount(domains)[1:]) + 1, tuple(hints))
