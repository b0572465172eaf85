"""Chooses victims by their charge to a queue, wherever they run."""

from collections import Counter

from shim.core.actions.reclaim.victims import Bundle, Selection, relief
from shim.core.state.asks import Ask, footprint
from shim.core.state.queues import Queue, leaves_in_use
from shim.core.state.terminating import TerminatingPods
from shim.model.resources import Resources


class _Excess:
    """What is left of it. A pod counts once, in however many bundles it is, and not at all if it is leaving anyway."""

    def __init__(self, amounts: Resources, terminating: TerminatingPods) -> None:
        self._left, self._terminating = dict(amounts), terminating
        self._bundles_with: Counter[Ask] = Counter()

    def __bool__(self) -> bool:
        return any(amount > 0 for amount in self._left.values())

    def is_eased_by(self, pods: list[Ask]) -> bool:
        return any(self._left.get(name, 0) > 0 for ask in pods for name in footprint(ask))

    def count(self, bundle: Bundle, times: int) -> None:
        for ask in bundle:
            before = bool(self._bundles_with[ask])
            self._bundles_with[ask] += times
            if before != bool(self._bundles_with[ask]) and ask not in self._terminating:
                frees = footprint(ask)
                for name in self._left:
                    self._left[name] -= times * frees.get(name, 0)


def victims_for_quota(
    queue: Queue, amounts: Resources, selection: Selection, terminating: TerminatingPods
) -> list[Bundle]:
    """The cheapest pods within the queue that use the amounts between them, or as much of them as may go."""
    asks = (ask for leaf in leaves_in_use(queue) for app in leaf.apps.values() for ask in app.asks.values())
    reliefs = {ask: relief(footprint(ask), amounts) for ask in asks if ask.node and not selection.refusal(ask)}
    excess = _Excess(amounts, terminating)
    bundles = []
    for ask in sorted(reliefs, key=lambda ask: selection.order(ask, reliefs[ask])):
        if not excess:
            break
        if excess.is_eased_by([ask]) and not isinstance(bundle := selection.take(ask), str):
            bundles.append(bundle)
            excess.count(bundle, 1)
    needed = []
    for bundle in reversed(bundles):
        excess.count(bundle, -1)
        if excess.is_eased_by(bundle):
            excess.count(bundle, 1)
            needed.append(bundle)
    return needed[::-1]
