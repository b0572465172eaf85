"""The nodes that the groups can still supply, and how much of one would go to waste."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from shim.model.resources import MEMORY, VCORE, Resources, add_into
from shim.model.scaling import Offer, plugin_gpus

# Idle devices outweigh idle cores and memory together, so work that needs none keeps off their nodes.
DEVICE_WEIGHT = 3


@dataclass(slots=True)
class NodeSupply:
    allowance: dict[str, int]
    taken: Counter[str] = field(default_factory=Counter)  # by group; upcoming nodes go first

    def copy(self) -> "NodeSupply":
        return NodeSupply(dict(self.allowance), self.taken.copy())

    def upcoming(self, offer: Offer) -> int:
        return max(0, offer.upcoming - self.taken[offer.group])

    def new(self, offer: Offer) -> int:
        return max(0, self.taken[offer.group] - offer.upcoming)

    def left(self, offer: Offer) -> int:
        allowed = (left // offer.counts_as[name] for name, left in self.allowance.items() if offer.counts_as.get(name))
        return self.upcoming(offer) + min([offer.headroom - self.new(offer), *allowed])

    def take(self, offer: Offer) -> None:
        if not self.upcoming(offer):
            for name in self.allowance:
                self.allowance[name] -= offer.counts_as.get(name, 0)
        self.taken[offer.group] += 1

    def first_choice(self, offers: Iterable[Offer]) -> list[Offer]:
        """Those with upcoming nodes to spare, or else those that can grow."""
        offers = list(offers)
        return [offer for offer in offers if self.upcoming(offer)] or [offer for offer in offers if self.left(offer)]

    def shortage(self, offers: Iterable[Offer]) -> str:
        return "; ".join(f"node group {offer.group} cannot grow enough: {self._obstacle(offer)}" for offer in offers)

    def _obstacle(self, offer: Offer) -> str:
        spent = [name for name, left in self.allowance.items() if left < offer.counts_as.get(name, 0)]
        if spent and self.new(offer) < offer.headroom:
            return f"the cluster would exceed its limit on {spent[0]}"
        return offer.obstacle


def device_count(offer: Offer) -> int:
    return max(plugin_gpus(offer.allocatable), sum(len(spec.devices) for spec in offer.slices))


@dataclass(slots=True)
class Usage:
    resources: dict[str, int] = field(default_factory=dict)
    devices: int = 0

    def add(self, resources: Resources, devices: int, times: int) -> None:
        add_into(self.resources, resources, times)
        self.devices += devices * times

    def waste(self, offer: Offer, nodes: int = 1) -> float:
        """The idle fractions of so many nodes' cores, memory and devices, added up."""
        idle = sum(_idle(self.resources.get(name, 0), nodes * offer.allocatable.get(name, 0)) for name in _WEIGHED)
        return round(idle + DEVICE_WEIGHT * _idle(self.devices, nodes * device_count(offer)), 9)


_WEIGHED = (VCORE, MEMORY)


def _idle(used: int, capacity: int) -> float:
    return max(0, capacity - used) / capacity if capacity else 0.0
