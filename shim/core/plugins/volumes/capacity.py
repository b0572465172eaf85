"""What drivers say they can still provision, less what our decisions have promised since."""

from shim.core.plugins.volumes import hints as hints
from shim.core.plugins.volumes.offers import Offers
from shim.core.plugins.volumes.reach import Topology
from shim.core.state.hints import RequeueHints
from shim.model.quantity import whole
from shim.model.resources import add_into
from shim.model.volumes import StorageCapacity


class Capacities:
    def __init__(self, topology: Topology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._reports: dict[str, StorageCapacity] = {}
        self._promised: dict[str, int] = {}
        self._offers: dict[str, Offers] = {}  # by class

    def offers(self, class_name: str) -> Offers:
        """The largest volume that each report allows, under the report's key."""
        return self._offers.get(class_name) or Offers(self._topology)

    def update(self, key: str, report: StorageCapacity | None) -> None:
        before = self._reports.pop(key, None)
        if before:
            self._withdraw(key, before)
        if report:
            self._reports[key] = report
            self._offer(key, report)
            if not before or not self._is_within(key, report, before):
                self._hints.announce(hints.capacity_grown(report.storage_class_name))

    def promise(self, key: str, size: int) -> None:
        """A negative size takes a promise back."""
        add_into(self._promised, {key: size})
        if report := self._reports.get(key):
            self._withdraw(key, report)
            self._offer(key, report)
            if size < 0:
                self._hints.announce(hints.capacity_grown(report.storage_class_name))

    def _offer(self, key: str, report: StorageCapacity) -> None:
        offers = self._offers[report.storage_class_name] = self.offers(report.storage_class_name)
        offers.add(key, self._largest(key, report), report.reach)

    def _withdraw(self, key: str, report: StorageCapacity) -> None:
        offers = self._offers[report.storage_class_name]
        offers.discard(key)
        if not offers:
            del self._offers[report.storage_class_name]

    def _is_within(self, key: str, report: StorageCapacity, other: StorageCapacity) -> bool:
        same_place = (report.storage_class_name, report.reach) == (other.storage_class_name, other.reach)
        return same_place and self._largest(key, report) <= self._largest(key, other)

    def _largest(self, key: str, report: StorageCapacity) -> int:
        largest = whole(report.maximum_volume_size or report.capacity or "-1")
        if report.capacity and key in self._promised:
            return max(-1, min(largest, whole(report.capacity) - self._promised[key]))
        return largest
