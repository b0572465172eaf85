"""The node selector, and required and preferred node affinity."""

import numpy as np

from shim.core.plugins.candidates import NODE_AFFINITY_WEIGHT, Candidates, Scores
from shim.core.plugins.node_index import NodeLabels, NodeMemo
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import node_label
from shim.core.state.nodes import Mask, Node
from shim.model.rules import PodRules
from shim.model.selectors import NodeSelector, Requirement


def node_filters(rules: PodRules, labels: NodeLabels) -> list[tuple[Mask, Cause]]:
    """The nodes that pass each entry of the node selector, and then the required node affinity."""
    filters = [
        (
            labels.meeting([Requirement(key, "In", (value,))]),
            Cause("node-selector", f"not matching the node selector {key}={value}", (node_label(key),), local=True),
        )
        for key, value in sorted(rules.node_selector.items())
    ]
    if (required := rules.affinity.node_affinity.required) is not None:
        filters.append((labels.selected_by(required), _mismatch(required)))
    return filters


def _mismatch(required: NodeSelector) -> Cause:
    terms = required.node_selector_terms
    keys = dict.fromkeys(requirement.key for term in terms for requirement in term.match_expressions)
    fields = dict.fromkeys(requirement.key for term in terms for requirement in term.match_fields)
    subjects = f" on {', '.join([*keys, *fields])}" if keys or fields else ""
    return Cause("node-affinity", f"not matching the node affinity{subjects}", tuple(map(node_label, keys)), local=True)


class NodeAffinity(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._labels = NodeLabels(context.nodes)
        self._filters: NodeMemo[bytes, list[tuple[Mask, Cause]]] = NodeMemo(context.nodes)
        self._weights: NodeMemo[bytes, Scores] = NodeMemo(context.nodes)

    def applies_to(self, ask: Ask) -> bool:
        affinity = ask.rules.affinity.node_affinity
        return bool(ask.rules.node_selector or affinity.required is not None or affinity.preferred)

    def untrack(self, ask: Ask) -> None:
        self._filters.forget(ask.rules_json)
        self._weights.forget(ask.rules_json)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for allowed, cause in self._filters.get(ask.rules_json, lambda: node_filters(ask.rules, self._labels)):
            candidates.keep(allowed, cause)

    def admits(self, ask: Ask, node: Node) -> bool:
        labels, required = node.facts.labels, ask.rules.affinity.node_affinity.required
        selected = ask.rules.node_selector.items() <= labels.items()
        return selected and (required is None or required.matches(node.name, labels))

    def score(self, ask: Ask, candidates: Candidates) -> None:
        if ask.rules.affinity.node_affinity.preferred:
            weights = self._weights.get(ask.rules_json, lambda: self._weigh(ask.rules))
            candidates.prefer_high(NODE_AFFINITY_WEIGHT, weights)

    def _weigh(self, rules: PodRules) -> Scores:
        weights = np.zeros(len(self.context.nodes.slots))
        for term in rules.affinity.node_affinity.preferred:
            weights += term.weight * self._labels.matching(term.preference)
        return weights
