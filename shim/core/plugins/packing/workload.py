"""Learns the commonest shapes of pods that use devices from the most recent ones."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from heapq import nlargest
from typing import NamedTuple

import msgspec

from shim.core.plugins.packing.requests import Request
from shim.core.state.asks import Ask
from shim.model.resources import Resources, add_into
from shim.model.rules import PodRules

WINDOW = 4096  # pods
MAX_SHAPES = 64
# New weights void every cached score, so they are published after a quarter more pods, and then at this interval.
_MAX_INTERVAL = 512
_SIGNIFICANT_BITS = 3


class Shape(NamedTuple):
    weight: float  # its share of the pods
    requests: tuple[Request, ...]
    resources: dict[str, float]  # the mean of its pods, devices aside
    rules: PodRules
    node_rules: bytes  # equal for shapes that may use the same nodes


@dataclass(slots=True)
class _Group:
    key: Hashable
    requests: tuple[Request, ...]
    rules: PodRules
    node_rules: bytes
    pods: int = 0
    total: dict[str, int] = field(default_factory=dict)


class Workload:
    def __init__(self) -> None:
        self.shapes: tuple[Shape, ...] = ()
        self._recent: OrderedDict[str, tuple[_Group, Resources]] = OrderedDict()  # by the pod's UID
        self._groups: dict[Hashable, _Group] = {}
        self._until_published = 1

    def __contains__(self, ask: Ask) -> bool:
        return ask.key in self._recent

    def add(self, ask: Ask, requests: tuple[Request, ...]) -> None:
        rules, devices = ask.rules, [request.resource for request in requests]
        resources = {name: amount for name, amount in ask.resources.items() if name not in devices}
        required = rules.affinity.node_affinity.required
        node_rules = msgspec.json.encode((rules.node_selector, required, rules.tolerations), order="sorted")
        key = (requests, node_rules, *sorted((name, _rounded(amount)) for name, amount in resources.items()))
        group = self._groups.setdefault(key, _Group(key, requests, rules, node_rules))
        self._recent[ask.key] = group, resources
        self._count(group, resources, 1)
        if len(self._recent) > WINDOW:
            self._count(*self._recent.popitem(last=False)[1], -1)
        self._until_published -= 1
        if not self._until_published:
            self._until_published = min(_MAX_INTERVAL, 1 + len(self._recent) // 4)
            self._publish()

    def _count(self, group: _Group, resources: Resources, change: int) -> None:
        group.pods += change
        add_into(group.total, resources, change)
        if not group.pods:
            del self._groups[group.key]

    def _publish(self) -> None:
        commonest = nlargest(MAX_SHAPES, self._groups.values(), key=lambda group: group.pods)
        pods = sum(group.pods for group in commonest)
        self.shapes = tuple(
            Shape(
                group.pods / pods,
                group.requests,
                {name: total / group.pods for name, total in group.total.items()},
                group.rules,
                group.node_rules,
            )
            for group in commonest
        )


def _rounded(amount: int) -> int:
    """Sizes within about a sixth of each other count as one."""
    dropped = max(0, amount.bit_length() - _SIGNIFICANT_BITS)
    return amount >> dropped << dropped
