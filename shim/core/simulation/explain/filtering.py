"""Which nodes each cause removed for one ask, and which of them came closest."""

import numpy as np
from numpy.typing import NDArray

from shim.core.partition import Partition
from shim.core.plugins.devices.index import DEVICES_CHANGED
from shim.core.plugins.framework import Confinement
from shim.core.simulation.query import Record
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Mask, Node

MAX_EXAMPLES = 3
MAX_ROWS = 20
# No search for devices has been made for a pod that a quota stops, and a first one costs time on every node.
MAX_NODES_BEHIND_QUOTA = 1000

_PASSED_OVER = Cause("passed-over", "not looked at, as the quota comes first")


class Filtering:
    """Quotas are left out, so that it also shows what lies behind one. Good only until the core goes on."""

    def __init__(self, partition: Partition, ask: Ask, *, behind_quota: bool = False) -> None:
        self._nodes = nodes = partition.nodes
        candidates = partition.framework.filter(ask, {}, _sample(partition, ask) if behind_quota else None)
        self.diagnosis, self.left = candidates.diagnosis(), candidates.mask
        self._removed: dict[tuple[int | None, str, str], Mask] = {}
        self._distance: NDArray[np.float64] = np.zeros(len(nodes.slots))
        self.before_devices = self.left.copy()  # the nodes that only their devices could rule out
        left = nodes.present
        for allowed, cause in candidates.steps:
            lost, left = left & ~allowed, left & allowed
            self._distance += ~allowed
            if isinstance(cause, Cause):
                self.removed(cause)[lost] = True
            else:
                for index in np.flatnonzero(lost).tolist():
                    self.removed(cause(nodes.at(index)))[index] = True
        for cause, _ in self.diagnosis.removed:
            if cause.claim is not None or DEVICES_CHANGED in cause.hints:
                self.before_devices |= self.removed(cause)
        for resource, amount in ask.resources.items():
            self._distance += np.maximum(0, 1 - nodes.free(resource) / amount) / len(ask.resources)
            # Emptying a node that is too small is no help.
            self._distance += (nodes.size(resource) < amount) * bool(nodes.offering(resource).any())

    def closest(self, among: Mask, count: int) -> list[Node]:
        """Those that the fewest plugins object to, and of these the ones that lack the least."""
        indexes = np.flatnonzero(among)
        order = np.argsort(self._distance[indexes], kind="stable")[:count]
        return [self._nodes.at(index) for index in indexes[order].tolist()]

    def examples(self, cause: Cause, count: int) -> list[Node]:
        return self.closest(self.removed(cause), count)

    def rows(self, ask: Ask, diagnosis: Diagnosis) -> list[Record]:
        """The candidates. Past the limit, the causes of the nodes that came closest are kept."""
        removed = (self.diagnosis if diagnosis.blocker else diagnosis).removed
        rows: list[Record] = [
            {
                "code": cause.code,
                "text": cause.describe(ask),
                "nodes": count,
                "examples": [node.name for node in self.examples(cause, min(count, MAX_EXAMPLES))],
            }
            for cause, count in removed[-MAX_ROWS:]
        ]
        others = sum(count for _, count in removed[:-MAX_ROWS])
        return (
            [{"code": "other", "text": "for other causes", "nodes": others, "examples": []}, *rows] if others else rows
        )

    def removed(self, cause: Cause) -> Mask:
        key = (cause.claim, cause.subject, cause.text)
        if key not in self._removed:
            self._removed[key] = np.zeros_like(self._nodes.present)
        return self._removed[key]


def _sample(partition: Partition, ask: Ask) -> Confinement | None:
    if not partition.framework.devices.applies_to(ask):
        return None
    suitable = partition.framework.could_ever(ask)
    return ~suitable | (np.cumsum(suitable) <= MAX_NODES_BEHIND_QUOTA), _PASSED_OVER
