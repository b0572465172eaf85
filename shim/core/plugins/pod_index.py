"""Who is where: for each selector that a known pod states, how many of the pods it selects each node holds.

Pods are indexed by their features and selectors by one feature that they require, so that placing a pod visits only
the selectors that may select it, and a new selector visits only the pods that it may select.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, TypeVar

from shim.core.plugins.node_counts import KeyedCounts, NodeCounts
from shim.core.plugins.pod_queries import Feature, PodQuery, features
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.hints import Hint, RequeueHints
from shim.core.state.nodes import Node
from shim.model.selectors import Labels

T = TypeVar("T")

_NO_LABELS: Labels = {}


class Change(Enum):
    """With a group, the hint that its waiting pods name."""

    COUNT = auto()  # any member was placed or lifted
    NODE_ENTERED = auto()  # a node got its first member
    NODE_LEFT = auto()  # a node lost its last member
    BAN_LIFTED = auto()  # a node lost its last pod that bans the members


@dataclass(slots=True, eq=False)
class PodSet:
    """The pods that a query selects."""

    query: PodQuery
    members: NodeCounts | None = None  # counted only once somebody asks, as most selectors are those of bound pods
    # The placed pods whose own terms select the group: by topology key, and for preferences by weight as well.
    bans: KeyedCounts[str] = field(default_factory=KeyedCounts)
    pulls: KeyedCounts[tuple[str, int]] = field(default_factory=KeyedCounts)

    def hint(self, change: Change) -> Hint:
        return (self, change)


class _Postings(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[Feature, dict[T, None]] = {}

    def add(self, item: T, under: Iterable[Feature]) -> None:
        for feature in under:
            self._items.setdefault(feature, {})[item] = None

    def remove(self, item: T, under: Iterable[Feature]) -> None:
        for feature in under:
            items = self._items[feature]
            del items[item]
            if not items:
                del self._items[feature]

    def find(self, under: Iterable[Feature]) -> list[T]:
        found: list[T] = []
        for feature in under:
            if items := self._items.get(feature):
                found += items
        return found

    def count(self, under: Iterable[Feature]) -> int:
        return sum(len(self._items.get(feature, ())) for feature in under)


class _PodSetIndex:
    def __init__(self) -> None:
        self._postings: _Postings[PodSet] = _Postings()
        self._anchors: dict[PodSet, list[Feature]] = {}

    def add(self, group: PodSet) -> None:
        # The least used, so that a label which all jobs share does not gather all their selectors.
        self._anchors[group] = min(group.query.anchors(), key=self._postings.count)
        self._postings.add(group, self._anchors[group])

    def discard(self, group: PodSet) -> None:
        self._postings.remove(group, self._anchors.pop(group, ()))

    def selecting(self, ask: Ask, namespace_labels: Labels) -> list[PodSet]:
        if not self._anchors:
            return []
        return [group for group in self._postings.find(features(ask)) if group.query.selects(ask, namespace_labels)]


class PodIndex:
    def __init__(self, hints: RequeueHints, reclassify: Callable[[Ask], None]) -> None:
        self._hints, self._reclassify = hints, reclassify
        self._namespaces: dict[str, Labels] = {}
        self._pods: _Postings[Ask] = _Postings()
        self._groups: Shared[PodQuery, PodSet] = Shared()
        self._all = _PodSetIndex()
        self._counted = _PodSetIndex()
        self._reading_namespaces: dict[PodSet, None] = {}

    def acquire(self, query: PodQuery) -> PodSet:
        return self._groups.acquire(query, lambda: self._form(query))

    def release(self, group: PodSet) -> None:
        if self._groups.release(group.query):
            self._all.discard(group)
            self._counted.discard(group)
            self._reading_namespaces.pop(group, None)

    def members(self, group: PodSet) -> NodeCounts:
        if group.members is None:
            group.members = NodeCounts()
            for ask in self._candidates(group):
                if ask.node and self.includes(group, ask):
                    group.members.add(ask.node)
            self._counted.add(group)
        return group.members

    def includes(self, group: PodSet, ask: Ask) -> bool:
        return group.query.selects(ask, self._labels_of(ask.namespace))

    def groups_of(self, ask: Ask) -> list[PodSet]:
        return self._all.selecting(ask, self._labels_of(ask.namespace))

    def track(self, ask: Ask) -> None:
        self._pods.add(ask, features(ask))

    def untrack(self, ask: Ask) -> None:
        self._pods.remove(ask, features(ask))

    def reserve(self, ask: Ask, node: Node) -> None:
        for group in self._counted.selecting(ask, self._labels_of(ask.namespace)):
            self._hints.announce(group.hint(Change.COUNT))
            if self.members(group).add(node):
                self._hints.announce(group.hint(Change.NODE_ENTERED))

    def unreserve(self, ask: Ask, node: Node) -> None:
        for group in self._counted.selecting(ask, self._labels_of(ask.namespace)):
            self._hints.announce(group.hint(Change.COUNT))
            if self.members(group).remove(node):
                self._hints.announce(group.hint(Change.NODE_LEFT))

    def label_namespace(self, name: str, labels: Labels) -> None:
        before = self._namespaces.pop(name, _NO_LABELS)
        if labels:
            self._namespaces[name] = labels
        if labels == before:
            return
        for group in self._reading_namespaces:
            if group.query.covers(name, before) != group.query.covers(name, labels):
                self._counted.discard(group)
                group.members = None
                for change in Change:
                    self._hints.announce(group.hint(change))
                for ask in self._unplaced(group):
                    if ask.namespace == name:
                        self._reclassify(ask)

    def _form(self, query: PodQuery) -> PodSet:
        group = PodSet(query)
        self._all.add(group)
        if any(scope.selector for scope in query.scopes):
            self._reading_namespaces[group] = None
        for ask in self._unplaced(group):
            if self.includes(group, ask):
                self._reclassify(ask)
        return group

    def _candidates(self, group: PodSet) -> list[Ask]:
        return self._pods.find(min(group.query.anchors(), key=self._pods.count))

    def _unplaced(self, group: PodSet) -> Iterator[Ask]:
        return (ask for ask in self._candidates(group) if not ask.node)

    def _labels_of(self, namespace: str) -> Labels:
        return self._namespaces.get(namespace, _NO_LABELS)
