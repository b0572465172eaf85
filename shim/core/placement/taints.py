"""Taints that keep a pod off a node, and those that only discourage it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from shim.core.asks import Ask
from shim.core.columns import Shared
from shim.core.nodes import Node, NodeTable
from shim.core.placement.funnel import Funnel, Scores
from shim.core.placement.node_index import NodeMemo, Partition
from shim.core.placement.rule import Context, Rule
from shim.core.placement.scores import TAINT_WEIGHT, prefer_high
from shim.core.verdicts import Cause
from shim.core.wakes import NODE_TAINTS
from shim.model.selectors import Taint, Toleration, tolerated

BARRING = ("NoSchedule", "NoExecute")
DISCOURAGING = ("PreferNoSchedule",)

Tolerations = tuple[Toleration, ...]


class TaintIndex:
    """The nodes' taints of some effects."""

    def __init__(self, nodes: NodeTable, effects: tuple[str, ...]) -> None:
        self._effects = effects
        self._partition = Partition(nodes, lambda node: self._taints(node) or None)
        self._counts: NodeMemo[Tolerations, Scores | None] = NodeMemo(nodes)

    def untolerated(self, tolerations: Tolerations) -> Scores | None:
        """How many such taints each node has, unless no node has any."""
        return self._counts.get(tolerations, lambda: self._count(tolerations))

    def first_untolerated(self, tolerations: Tolerations, node: Node) -> Taint:
        return next(_untolerated(self._taints(node), tolerations))

    def forget(self, tolerations: Tolerations) -> None:
        self._counts.forget(tolerations)

    def _taints(self, node: Node) -> tuple[Taint, ...]:
        return tuple(taint for taint in node.facts.taints if taint.effect in self._effects)

    def _count(self, tolerations: Tolerations) -> Scores | None:
        counts = self._partition.measure(lambda taints: len([*_untolerated(taints, tolerations)]))
        return counts.astype(np.float64) if counts.any() else None


def _untolerated(taints: tuple[Taint, ...], tolerations: Tolerations) -> Iterator[Taint]:
    return (taint for taint in taints if not tolerated(taint, tolerations))


class Taints(Rule):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._barring = TaintIndex(context.nodes, BARRING)
        self._discouraging = TaintIndex(context.nodes, DISCOURAGING)
        self._in_use: Shared[Tolerations, bool] = Shared()

    def track(self, ask: Ask) -> None:
        self._in_use.acquire(ask.rules.tolerations, lambda: True)

    def untrack(self, ask: Ask) -> None:
        if self._in_use.release(ask.rules.tolerations):
            self._barring.forget(ask.rules.tolerations)
            self._discouraging.forget(ask.rules.tolerations)

    def narrow(self, ask: Ask, funnel: Funnel) -> None:
        if (counts := self._barring.untolerated(ask.rules.tolerations)) is not None:
            funnel.keep(counts < 1, partial(self._cause, ask.rules.tolerations))

    def prefer(self, ask: Ask, funnel: Funnel) -> None:
        if (counts := self._discouraging.untolerated(ask.rules.tolerations)) is not None:
            prefer_high(funnel, -TAINT_WEIGHT, counts)

    def _cause(self, tolerations: Tolerations, node: Node) -> Cause:
        taint = self._barring.first_untolerated(tolerations, node)
        return Cause("taint", f"with the untolerated taint {taint}", (NODE_TAINTS,))
