"""For each label selector that a known pod states, how many matching pods each node holds.

Pods are indexed by their labels, and selectors by one label that they require. So placing a pod visits only the
selectors that may match it, and a new selector visits only the pods that it may match.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from shim.core.plugins.node_index import KeyedCounts, NodeCounts
from shim.core.state.asks import Ask
from shim.core.state.columns import Shared
from shim.core.state.hints import Hint, RequeueHints
from shim.core.state.nodes import Node
from shim.model.rules import PodTerm, SpreadConstraint
from shim.model.selectors import Labels, LabelSelector, Requirement

Requirements = tuple[Requirement, ...]

# A pod is indexed under each of its labels, and under the two below, whose names no label can have.
Key = tuple[str, str]
_NAMESPACE = " namespace"
_ANY_POD: Key = (" any", "")

_NO_POD: Requirements = (Requirement("", "In", ()),)


def index_keys(ask: Ask) -> tuple[Key, ...]:
    return (*ask.labels.items(), (_NAMESPACE, ask.namespace), _ANY_POD)


class Scope(NamedTuple):
    """The namespaces that are listed, and those that are selected by their labels."""

    names: tuple[str, ...]
    selector: Requirements | None = None

    def covers(self, namespace: str, labels: Labels) -> bool:
        return namespace in self.names or (self.selector is not None and _meets(labels, self.selector))


class PodQuery(NamedTuple):
    """The pods that a term or constraint selects. Selectors that mean the same give equal queries."""

    requirements: Requirements
    scopes: tuple[Scope, ...]  # a pod must be in all of them
    skips_terminating: bool = False

    def selects(self, ask: Ask, namespace_labels: Labels) -> bool:
        return (
            _meets(ask.labels, self.requirements)
            and self.covers(ask.namespace, namespace_labels)
            and not (self.skips_terminating and ask.terminating)
        )

    def covers(self, namespace: str, labels: Labels) -> bool:
        return all(scope.covers(namespace, labels) for scope in self.scopes)

    def lookup_keys(self) -> list[list[Key]]:
        """Ways to look the query up. Every pod that it selects has exactly one key of each list."""
        choices = [(each.key, each.values) for each in self.requirements if each.operator == "In"]
        choices += [(_NAMESPACE, scope.names) for scope in self.scopes if scope.selector is None]
        return [[(key, value) for value in dict.fromkeys(values)] for key, values in choices] or [[_ANY_POD]]

    def __str__(self) -> str:
        if _NO_POD[0] in self.requirements:
            return "an absent selector"
        return ",".join(map(_spell, self.requirements)) or "any labels"


def term_query(terms: Iterable[PodTerm], owner: Ask) -> PodQuery:
    """The pods that match all of the terms."""
    requirements: dict[Requirement, None] = {}
    scopes: dict[Scope, None] = {}
    for term in terms:
        requirements.update(dict.fromkeys(_term_requirements(term, owner.labels)))
        if term.namespace_selector is None:
            scopes[Scope(term.namespaces or (owner.namespace,))] = None
        else:
            scopes[Scope(term.namespaces, term.namespace_selector.requirements())] = None
    return PodQuery(tuple(requirements), tuple(scopes))


def spread_query(constraint: SpreadConstraint, owner: Ask) -> PodQuery:
    own = _own_values(constraint.match_label_keys, "In", owner.labels)
    requirements = tuple(dict.fromkeys([*_requirements(constraint.label_selector), *own]))
    # Unlike an affinity term, a constraint with an empty selector counts no pod.
    return PodQuery(requirements or _NO_POD, (Scope((owner.namespace,)),), skips_terminating=True)


def _term_requirements(term: PodTerm, labels: Labels) -> Requirements:
    stated = _requirements(term.label_selector)
    own = _own_values(term.match_label_keys, "In", labels) + _own_values(term.mismatch_label_keys, "NotIn", labels)
    # The API server adds these when it creates the pod, and they keep those values if the pod is relabelled.
    added = {(each.key, each.operator) for each in stated}
    return (*stated, *(each for each in own if (each.key, each.operator) not in added))


def _requirements(selector: LabelSelector | None) -> Requirements:
    return _NO_POD if selector is None else selector.requirements()


def _own_values(keys: tuple[str, ...], operator: str, labels: Labels) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _meets(labels: Labels, requirements: Requirements) -> bool:
    return all(requirement.matches(labels) for requirement in requirements)


def _spell(requirement: Requirement) -> str:
    """As kubectl takes it."""
    match requirement.operator, requirement.values:
        case "In", (value,):
            return f"{requirement.key}={value}"
        case "Exists", _:
            return requirement.key
        case "DoesNotExist", _:
            return f"!{requirement.key}"
    return f"{requirement.key} {requirement.operator.lower()} ({','.join(requirement.values)})"


T = TypeVar("T")

_NO_LABELS: Labels = {}


class SetChange(Enum):
    """Paired with a pod set, each is a requeue hint."""

    COUNT = auto()  # any member was placed or removed
    NODE_ENTERED = auto()  # a node got its first member
    NODE_LEFT = auto()  # a node lost its last member
    ANTI_AFFINITY_LEFT = auto()  # a node lost its last pod with anti-affinity to the members


@dataclass(slots=True, eq=False)
class PodSet:
    """The pods that a query selects."""

    query: PodQuery
    members: NodeCounts | None = None  # counted on first use, as most selectors are those of bound pods
    # The placed pods whose own terms select the pod set: by topology key, and for preferences by weight as well.
    anti_affinity: KeyedCounts[str] = field(default_factory=KeyedCounts)
    preferences: KeyedCounts[tuple[str, int]] = field(default_factory=KeyedCounts)

    def hint(self, change: SetChange) -> Hint:
        return (self, change)


class _Postings(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[Key, dict[T, None]] = {}

    def add(self, item: T, under: Iterable[Key]) -> None:
        for key in under:
            self._items.setdefault(key, {})[item] = None

    def remove(self, item: T, under: Iterable[Key]) -> None:
        for key in under:
            items = self._items[key]
            del items[item]
            if not items:
                del self._items[key]

    def find(self, under: Iterable[Key]) -> list[T]:
        found: list[T] = []
        for key in under:
            if items := self._items.get(key):
                found += items
        return found

    def count(self, under: Iterable[Key]) -> int:
        return sum(len(self._items.get(key, ())) for key in under)


class _PodSetIndex:
    def __init__(self) -> None:
        self._postings: _Postings[PodSet] = _Postings()
        self._keys: dict[PodSet, list[Key]] = {}

    def add(self, pod_set: PodSet) -> None:
        # The least used, so that a label which all jobs share does not gather all their selectors.
        self._keys[pod_set] = min(pod_set.query.lookup_keys(), key=self._postings.count)
        self._postings.add(pod_set, self._keys[pod_set])

    def discard(self, pod_set: PodSet) -> None:
        self._postings.remove(pod_set, self._keys.pop(pod_set, ()))

    def selecting(self, ask: Ask, namespace_labels: Labels) -> list[PodSet]:
        if not self._keys:
            return []
        return [
            pod_set for pod_set in self._postings.find(index_keys(ask)) if pod_set.query.selects(ask, namespace_labels)
        ]


class PodIndex:
    def __init__(self, hints: RequeueHints, reclassify: Callable[[Ask], None]) -> None:
        self._hints, self._reclassify = hints, reclassify
        self._namespaces: dict[str, Labels] = {}
        self._pods: _Postings[Ask] = _Postings()
        self._sets: Shared[PodQuery, PodSet] = Shared()
        self._all = _PodSetIndex()
        self._counted = _PodSetIndex()
        self._reading_namespaces: dict[PodSet, None] = {}

    def acquire(self, query: PodQuery) -> PodSet:
        return self._sets.acquire(query, lambda: self._create(query))

    def release(self, pod_set: PodSet) -> None:
        if self._sets.release(pod_set.query):
            self._all.discard(pod_set)
            self._counted.discard(pod_set)
            self._reading_namespaces.pop(pod_set, None)

    def members(self, pod_set: PodSet) -> NodeCounts:
        if pod_set.members is None:
            pod_set.members = NodeCounts()
            for ask in self._candidates(pod_set):
                if ask.node and self.includes(pod_set, ask):
                    pod_set.members.add(ask.node)
            self._counted.add(pod_set)
        return pod_set.members

    def includes(self, pod_set: PodSet, ask: Ask) -> bool:
        return pod_set.query.selects(ask, self._labels_of(ask.namespace))

    def sets_of(self, ask: Ask) -> list[PodSet]:
        return self._all.selecting(ask, self._labels_of(ask.namespace))

    def track(self, ask: Ask) -> None:
        self._pods.add(ask, index_keys(ask))

    def untrack(self, ask: Ask) -> None:
        self._pods.remove(ask, index_keys(ask))

    def reserve(self, ask: Ask, node: Node) -> None:
        for pod_set in self._counted.selecting(ask, self._labels_of(ask.namespace)):
            self._hints.announce(pod_set.hint(SetChange.COUNT))
            if self.members(pod_set).add(node):
                self._hints.announce(pod_set.hint(SetChange.NODE_ENTERED))

    def unreserve(self, ask: Ask, node: Node) -> None:
        for pod_set in self._counted.selecting(ask, self._labels_of(ask.namespace)):
            self._hints.announce(pod_set.hint(SetChange.COUNT))
            if self.members(pod_set).remove(node):
                self._hints.announce(pod_set.hint(SetChange.NODE_LEFT))

    def label_namespace(self, name: str, labels: Labels) -> None:
        before = self._namespaces.pop(name, _NO_LABELS)
        if labels:
            self._namespaces[name] = labels
        if labels == before:
            return
        for pod_set in self._reading_namespaces:
            if pod_set.query.covers(name, before) != pod_set.query.covers(name, labels):
                self._counted.discard(pod_set)
                pod_set.members = None
                for change in SetChange:
                    self._hints.announce(pod_set.hint(change))
                for ask in self._unplaced(pod_set):
                    if ask.namespace == name:
                        self._reclassify(ask)

    def _create(self, query: PodQuery) -> PodSet:
        pod_set = PodSet(query)
        self._all.add(pod_set)
        if any(scope.selector for scope in query.scopes):
            self._reading_namespaces[pod_set] = None
        for ask in self._unplaced(pod_set):
            if self.includes(pod_set, ask):
                self._reclassify(ask)
        return pod_set

    def _candidates(self, pod_set: PodSet) -> list[Ask]:
        return self._pods.find(min(pod_set.query.lookup_keys(), key=self._pods.count))

    def _unplaced(self, pod_set: PodSet) -> Iterator[Ask]:
        return (ask for ask in self._candidates(pod_set) if not ask.node)

    def _labels_of(self, namespace: str) -> Labels:
        return self._namespaces.get(namespace, _NO_LABELS)
