"""A node must declare every kubelet feature that the pod needs. Otherwise the kubelet would reject the pod."""

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.node_index import Grouping
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import CAPACITY_FREED
from shim.core.state.nodes import Mask, Node


class NodeDeclaredFeatures(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._declared = Grouping(context.nodes, lambda node: node.facts.features)

    def applies_to(self, ask: Ask) -> bool:
        return bool(ask.rules.node_features)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for feature in ask.rules.node_features:
            cause = Cause("node-feature", f"not declaring the feature {feature}", (CAPACITY_FREED,), local=True)
            candidates.keep(self._declaring(feature), cause)

    def admits(self, ask: Ask, node: Node) -> bool:
        return node.facts.features.issuperset(ask.rules.node_features)

    def _declaring(self, feature: str) -> Mask:
        return self._declared.measure(lambda features: feature in features) > 0
