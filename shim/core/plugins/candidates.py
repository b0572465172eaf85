"""The nodes left for one pod as each plugin has its say, and the order in which to try them."""

from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum, unique

import numpy as np
from numpy.typing import NDArray

from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.hints import NODE_OPENED
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.resources import Resources

Scores = NDArray[np.float64]
Counts = NDArray[np.int64]

# Each preference is scaled to 0-100 over the nodes left, and then weighed as in kube-scheduler.
BEST = 100

NODE_AFFINITY_WEIGHT = 2
POD_AFFINITY_WEIGHT = 2
SPREAD_WEIGHT = 2
TAINT_WEIGHT = 3


@unique
class Tier(IntEnum):
    """A later tier only breaks the ties of those before it. The node sort policy breaks what is left."""

    DEVICE_ALTERNATIVE = 0
    PREFERENCE = 1
    DEVICE_SIZE = 2
    PACKING = 3
    DEVICE_FIT = 4
    DEVICES_LEFT = 5
    STORAGE_CAPACITY = 6


class Candidates:
    def __init__(self, nodes: NodeTable, headroom: Resources) -> None:
        self.nodes = nodes
        self.headroom = headroom  # what the pod's quotas still allow of each resource that they cap
        self.mask: Mask = nodes.present.copy()
        self.blocker: Cause | None = None
        self.steps: list[tuple[Mask, Cause | Callable[[Node], Cause]]] = []  # what `keep` was given, in order
        self._dropped: list[Cause] = []
        self._scores: dict[Tier, Scores] = {}

    def keep(self, allowed: Mask, cause: Cause | Callable[[Node], Cause]) -> None:
        """Remove the other nodes. A function is asked for a node's cause only if no node is left in the end."""
        self.mask &= allowed
        self.steps.append((allowed, cause))

    def block(self, cause: Cause) -> None:
        """No node can do, for a cause that has nothing to do with nodes."""
        self.blocker = cause

    def drop(self, cause: Cause) -> None:
        """A candidate failed on closer inspection."""
        self._dropped.append(cause)

    def score(self, tier: Tier, scores: Scores) -> None:
        """Higher is better. Scores of one tier add up."""
        self._scores[tier] = self._scores[tier] + scores if tier in self._scores else scores

    def prefer_high(self, weight: int, amounts: Scores) -> None:
        """Score each node by its share of the highest amount. A negative weight avoids high amounts instead."""
        if highest := amounts.max(initial=0, where=self.mask):
            self.score(Tier.PREFERENCE, weight * np.floor(BEST * amounts / highest))

    def best_first(self, fullest_first: bool) -> Iterator[Node]:
        """The nodes left, best first. The first usually serves, so the rest are sorted only on demand."""
        last_resort = -self.nodes.fullness if fullest_first else self.nodes.fullness
        tiers = [self._scores[tier] for tier in sorted(self._scores)]
        first = int(last_resort.argmin())  # the best of all nodes is often among those left, and much quicker to find
        if tiers or not self.mask[first]:
            best = self.mask.nonzero()[0]
            if not best.size:
                return
            for scores in tiers:
                own = scores.take(best)
                best = best[own == own.max()]
            first = int(best[last_resort.take(best).argmin()])
        yield self.nodes.at(first)
        left = np.flatnonzero(self.mask)
        order = np.lexsort([last_resort[left], *(-scores[left] for scores in reversed(tiers))])
        yield from (self.nodes.at(index) for index in left[order].tolist() if index != first)

    def diagnosis(self) -> Diagnosis:
        """Each node counts under the first cause that removed it."""
        if self.blocker:
            return Diagnosis(self.blocker)
        removed: Counter[Cause] = Counter()
        left = self.nodes.present
        for allowed, cause in self.steps:
            lost, left = left & ~allowed, left & allowed
            if not isinstance(cause, Cause):
                removed.update(cause(self.nodes.at(index)) for index in np.flatnonzero(lost).tolist())
            elif count := int(np.count_nonzero(lost)):
                removed[cause] += count
        removed.update(self._dropped)
        return Diagnosis(None, len(self.nodes.by_name), tuple(removed.items()), (NODE_OPENED,))
