"""Closed, cordoned and unready nodes. A pod may tolerate the last two, whether or not the node has the taint yet."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import msgspec
import numpy as np

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import NODE_SCHEDULABILITY, node_label
from shim.core.state.nodes import Node, Readiness
from shim.model.selectors import LabelSelector, Taint, Toleration, tolerated

CLOSED = Cause("node-closed", "not open for scheduling", local=True)
NOT_REQUIRED = Cause("required-node", "not the node that the pod is pinned to", local=True)

# For each condition: the taint that Kubernetes gives it, its cause, and a test for the nodes that do not have it.
_CONDITIONS: tuple[tuple[str, Cause, Callable[[Node], bool]], ...] = (
    (
        "unschedulable",
        Cause("node-cordoned", "cordoned", (NODE_SCHEDULABILITY,), local=True),
        lambda node: not node.facts.cordoned,
    ),
    (
        "not-ready",
        Cause("node-not-ready", "not ready", (NODE_SCHEDULABILITY,), local=True),
        lambda node: node.facts.readiness != Readiness.NOT_READY,
    ),
    (
        "unreachable",
        Cause("node-not-ready", "unreachable", (NODE_SCHEDULABILITY,), local=True),
        lambda node: node.facts.readiness != Readiness.UNREACHABLE,
    ),
)


@lru_cache(maxsize=1024)
def _untolerated(tolerations: tuple[Toleration, ...]) -> list[Cause]:
    return [
        cause
        for name, cause, _ in _CONDITIONS
        if not tolerated(Taint(f"node.kubernetes.io/{name}", "", "NoSchedule"), tolerations)
    ]


class NodeSchedulable(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._free_of = {cause.text: Column(context.nodes, np.bool_, test) for _, cause, test in _CONDITIONS}
        self._all_schedulable, self._version = True, 0
        self._ours: Column[np.bool_] | None = None
        if context.options.node_selector:
            selector = msgspec.json.decode(context.options.node_selector, type=LabelSelector)
            self._ours = Column(context.nodes, np.bool_, lambda node: selector.matches(node.facts.labels))
            hints = tuple(node_label(requirement.key) for requirement in selector.requirements())
            self._not_ours = Cause("node-not-ours", "outside the scheduler's node selector", hints, local=True)

    def signature(self, ask: Ask) -> Hashable:
        return ask.required_node

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        nodes = self.context.nodes
        if ask.required_node:
            required = np.zeros_like(nodes.open)
            if node := nodes.by_name.get(ask.required_node):
                required[node.index] = True
            candidates.keep(required, NOT_REQUIRED)
        if self._ours:
            candidates.keep(self._ours.values(), self._not_ours)
        candidates.keep(nodes.open, CLOSED)
        if not self._are_all_schedulable():
            for cause in _untolerated(ask.rules.tolerations):
                candidates.keep(self._free_of[cause.text].values(), cause)

    def admits(self, ask: Ask, node: Node) -> bool:
        columns = [self._free_of[cause.text] for cause in _untolerated(ask.rules.tolerations)]
        columns += [self._ours] if self._ours else []
        return node.open and ask.required_node in ("", node.name) and all(each.values()[node.index] for each in columns)

    def _are_all_schedulable(self) -> bool:
        nodes = self.context.nodes
        if self._version != nodes.described.version:
            self._version = nodes.described.version
            self._all_schedulable = all(
                np.count_nonzero(each.values()) == len(nodes.by_name) for each in self._free_of.values()
            )
        return self._all_schedulable
