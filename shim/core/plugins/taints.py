"""Filters nodes by their `NoSchedule` and `NoExecute` taints, and scores them by their `PreferNoSchedule` taints."""

from collections.abc import Callable, Iterator

import numpy as np

from shim.core.plugins.candidates import TAINT_WEIGHT, Candidates, Scores
from shim.core.plugins.node_index import Grouping, NodeMemo
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import NODE_TAINTS
from shim.core.state.nodes import Mask, Node
from shim.model.selectors import BARRING_EFFECTS, Taint, Toleration, tolerated

SOFT_EFFECTS = ("PreferNoSchedule",)

# The commonest taints each get a mask, which counts their nodes at once. The rest are counted node by node.
MAX_TAINT_MASKS = 4

Tolerations = tuple[Toleration, ...]
TaintSets = Grouping[tuple[Taint, ...]]
_Filter = tuple[Mask, Cause | Callable[[Node], Cause]]


def taints_of(node: Node) -> tuple[Taint, ...]:
    return node.facts.taints


def count_untolerated(taint_sets: TaintSets, effects: tuple[str, ...], tolerations: Tolerations) -> Scores:
    return taint_sets.measure(lambda taints: len([*_untolerated(taints, effects, tolerations)])).astype(np.float64)


def _untolerated(taints: tuple[Taint, ...], effects: tuple[str, ...], tolerations: Tolerations) -> Iterator[Taint]:
    return (taint for taint in taints if taint.effect in effects and not tolerated(taint, tolerations))


def _cause(taint: Taint) -> Cause:
    return Cause("taint", f"with the untolerated taint {taint}", (NODE_TAINTS,), local=True)


class Taints(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._taint_sets = Grouping(context.nodes, taints_of)
        self._filters: NodeMemo[Tolerations, list[_Filter]] = NodeMemo(context.nodes)
        self._soft_counts: NodeMemo[Tolerations, Scores | None] = NodeMemo(context.nodes)
        self._in_use: Shared[Tolerations, bool] = Shared()

    def track(self, ask: Ask) -> None:
        self._in_use.acquire(ask.rules.tolerations, lambda: True)

    def untrack(self, ask: Ask) -> None:
        if self._in_use.release(ask.rules.tolerations):
            self._filters.forget(ask.rules.tolerations)
            self._soft_counts.forget(ask.rules.tolerations)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        tolerations = ask.rules.tolerations
        for allowed, cause in self._filters.get(tolerations, lambda: self._make_filters(tolerations)):
            candidates.keep(allowed, cause)

    def admits(self, ask: Ask, node: Node) -> bool:
        return next(_untolerated(node.facts.taints, BARRING_EFFECTS, ask.rules.tolerations), None) is None

    def score(self, ask: Ask, candidates: Candidates) -> None:
        tolerations = ask.rules.tolerations
        counts = self._soft_counts.get(tolerations, lambda: self._count_soft(tolerations))
        if counts is not None:
            candidates.prefer_high(-TAINT_WEIGHT, counts)

    def _make_filters(self, tolerations: Tolerations) -> list[_Filter]:
        """Each node counts under the first of its taints that the pod does not tolerate."""
        numbers: dict[Taint, int] = {}

        def number(taints: tuple[Taint, ...]) -> int:
            taint = next(_untolerated(taints, BARRING_EFFECTS, tolerations), None)
            return 0 if taint is None else numbers.setdefault(taint, len(numbers) + 1)

        def cause_at(node: Node) -> Cause:
            return _cause(next(_untolerated(node.facts.taints, BARRING_EFFECTS, tolerations)))

        first = self._taint_sets.measure(number)
        sizes = np.bincount(first, minlength=len(numbers) + 1).tolist()
        ranked = sorted((taint for taint in numbers if sizes[numbers[taint]]), key=lambda taint: -sizes[numbers[taint]])
        filters: list[_Filter] = [(first != numbers[taint], _cause(taint)) for taint in ranked[:MAX_TAINT_MASKS]]
        if len(ranked) > MAX_TAINT_MASKS:
            filters.append((first < 1, cause_at))
        return filters

    def _count_soft(self, tolerations: Tolerations) -> Scores | None:
        counts = count_untolerated(self._taint_sets, SOFT_EFFECTS, tolerations)
        return counts if counts.any() else None
