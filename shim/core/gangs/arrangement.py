"""Arranges kinds of members on kinds of nodes by amounts alone. It is exact, and can be paused after every step.

First each tie, such as a topology, gets a domain. Then the nodes are filled one by one, each with one of the fullest
combinations of members that it can take.
"""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.candidates import Counts
from shim.core.plugins.node_index import Codes
from shim.model.gangs import MAX_GANG_SIZE
from shim.model.quantity import INT64_MAX
from shim.util.caches import LRU

T = TypeVar("T")
Steps = Generator[int, None, T]  # it yields the cost of what it has just done
Layout = list[tuple[int, int, int]]  # a kind, the index of a node, and how many of its members go there

# Combinations for one node are made, and put in order, so many at a time.
BATCH = 64
MAX_REMEMBERED = 4096
MAX_DEAD_ENDS = 200_000
TILT, MAX_TILTED = 0.1, 8
_TOLERANCE = 1 + 1e-9


class MemberKind(NamedTuple):
    members: int
    demand: tuple[int, ...]  # of each resource
    most: Counts  # on each node
    ties: tuple[int, ...] = ()  # in rising order
    spreadings: tuple[int, ...] = ()  # those that count it


class Tie(NamedTuple):
    """Its members must be in one domain."""

    key: str
    domains: Codes  # of each node; 0 is none


Pack = Callable[[list[MemberKind], Counts], Steps[Layout | None]]


def arrange(
    kinds: Sequence[MemberKind], ties: Sequence[Tie], free: Counts, pack: Pack | None = None
) -> Steps[Layout | None]:
    """`free` has a row for each node. A tie comes before those that lie within it.

    `pack` fills the nodes once the ties have their domains, if more than amounts must be heeded.
    """
    kinds = [kind._replace(most=_fitting(kind, free)) for kind in kinds]
    if (layout := (yield from _pack(kinds, free))) is None or not (ties or pack):
        return layout
    return (yield from _Tying(kinds, ties, free, pack or _pack).run())


def _pack(kinds: list[MemberKind], free: Counts) -> Steps[Layout | None]:
    return _Packing(kinds, free).run()


def _fitting(kind: MemberKind, free: Counts) -> Counts:
    bounds = (free[:, number] // amount for number, amount in enumerate(kind.demand) if amount)
    return np.asarray(np.min([kind.most, *bounds], axis=0).clip(0))


def depth_first(start: T, expand: Callable[[T], Iterator[T | int]], done: Callable[[T], bool]) -> Steps[T | None]:
    """`expand` gives the states that follow, and costs in between. It needs no recursion, as it may go deep."""
    stack: list[Iterator[T | int]] = [iter([start])]
    while stack:
        if (state := next(stack[-1], None)) is None:
            stack.pop()
        elif isinstance(state, int):
            yield state
        elif done(state):
            return state
        else:
            stack.append(expand(state))
    return None


class _Tying:
    """A state is the domains of the first ties. Alike ties are never permuted: each takes the last one's or a later."""

    def __init__(self, kinds: list[MemberKind], ties: Sequence[Tie], free: Counts, pack: Pack) -> None:
        self._kinds, self._ties, self._free, self._pack = kinds, ties, free, pack
        self._tied: list[list[int]] = [[] for _ in ties]
        for number, kind in enumerate(kinds):
            for tie in kind.ties:
                self._tied[tie].append(number)
        self._likes = self._alike_ties()
        self._layout: Layout | None = None

    def run(self) -> Steps[Layout | None]:
        start: tuple[int, ...] = ()
        yield from depth_first(start, self._expand, lambda _: self._layout is not None)
        return self._layout

    def _alike_ties(self) -> list[list[int]]:
        numbers: dict[Hashable, int] = {}
        base = [
            numbers.setdefault((it.members, it.demand, it.most.tobytes(), it.spreadings), len(numbers))
            for it in self._kinds
        ]
        contents = [(tie.key, *sorted(base[it] for it in own)) for tie, own in zip(self._ties, self._tied, strict=True)]
        by_shape: dict[Hashable, list[int]] = {}
        likes = []
        for tie, own in enumerate(self._tied):
            later = Counter(other for kind in own for other in self._kinds[kind].ties if other >= tie)
            inner = {other: contents[other] for other, count in later.items() if count == len(self._tied[other])}
            shape = Counter(
                (base[kind], *(inner.get(it, (it, it < tie)) for it in self._kinds[kind].ties)) for kind in own
            )
            likes.append(by_shape.setdefault(frozenset(shape.items()), []))
            likes[-1].append(tie)
        return likes

    def _expand(self, chosen: tuple[int, ...]) -> Iterator[tuple[int, ...] | int]:
        tie = len(chosen)
        if tie == len(self._ties):
            self._layout = yield from self._pack(self._confined(range(len(self._kinds)), chosen), self._free)
            yield from [chosen] if self._layout else []
            return
        holds = self._holds(tie, chosen)
        order = [domain for domain in np.argsort(holds, kind="stable").tolist() if holds[domain]]
        taken = [chosen[other] for other in self._likes[tie] if other < tie]
        if taken:
            order = order[order.index(taken[-1]) :]
            holds[taken[-1]] -= taken.count(taken[-1])
        yield 2 + len(self._tied[tie])
        left, key = int(holds[order].sum()), self._ties[tie].key
        for domain in order:
            if left < len(self._likes[tie]) - len(taken):
                return
            left, further = left - holds[domain], (*chosen, domain)
            beside = (other for other, at in enumerate(further) if at == domain and self._ties[other].key == key)
            kinds = self._confined(dict.fromkeys(kind for other in beside for kind in self._tied[other]), further)
            if holds[domain] and (yield from _pack(kinds, self._free)):
                yield further

    def _holds(self, tie: int, chosen: tuple[int, ...]) -> Counts:
        """At most how many such ties each domain has capacity for."""
        codes, alike = self._ties[tie].domains, _merged(self._confined(self._tied[tie], chosen))[0]
        most = np.array(
            [_fitting(kind._replace(most=kind.most.clip(0, 1) * MAX_GANG_SIZE), self._free) for kind in alike]
        )
        bounds = [np.bincount(codes, own) // kind.members for kind, own in zip(alike, most, strict=True)]
        bounds += [(np.bincount(codes, kind.most) >= kind.members) * MAX_GANG_SIZE for kind in alike]
        totals = np.array([kind.members for kind in alike]) @ np.array([kind.demand for kind in alike], float)
        usable = self._free * np.reshape(most.any(axis=0), (-1, 1))
        bounds += [np.bincount(codes, usable[:, it]) * _TOLERANCE // total for it, total in enumerate(totals) if total]
        holds = np.min(bounds, axis=0)
        holds[0] = 0
        return np.asarray(holds, np.int64)

    def _confined(self, numbers: Iterable[int], chosen: tuple[int, ...]) -> list[MemberKind]:
        kinds = []
        for kind in map(self._kinds.__getitem__, numbers):
            inside = [self._ties[tie].domains == chosen[tie] for tie in kind.ties if tie < len(chosen)]
            kinds.append(kind._replace(most=kind.most * np.all(inside, axis=0)))
        return kinds


def _merged(kinds: Sequence[MemberKind]) -> tuple[list[MemberKind], list[list[int]]]:
    """Kinds that need the same and may use the same nodes as one, and the numbers of those that each stands for."""
    alike: dict[Hashable, list[int]] = {}
    for number, kind in enumerate(kinds):
        alike.setdefault((kind.demand, kind.members, kind.most.tobytes()), []).append(number)
    parts = list(alike.values())
    return [
        MemberKind(kinds[it[0]].members * len(it), kinds[it[0]].demand, kinds[it[0]].most * len(it)) for it in parts
    ], parts


class _Filled(NamedTuple):
    nodes: int  # how many have been filled
    left: tuple[int, ...]  # members of each kind
    before: "_Filled | None" = None


class _Packing:
    """Bounds prune it: the members that are left may weigh no more than the nodes that are left can carry."""

    def __init__(self, kinds: Sequence[MemberKind], free: Counts) -> None:
        self._given, self._free = kinds, free
        self._kinds, self._parts = _merged(kinds)
        self._dead_ends: dict[tuple[int, ...], int] = {}  # by all of a state but its last kind: the fewest that failed
        self._batches: LRU[Hashable, Counts] = LRU(MAX_REMEMBERED)

    def run(self) -> Steps[Layout | None]:
        counts, demands = [kind.members for kind in self._kinds], np.array([it.demand for it in self._kinds], float)
        most = np.array([kind.most for kind in self._kinds]).T
        nodes = np.flatnonzero(most.any(axis=1))
        most = np.minimum(most[nodes], counts)
        free = np.minimum(self._free[nodes], np.ceil(most @ demands * _TOLERANCE).clip(0, INT64_MAX // 2).astype(int))
        yield 4 + len(self._given) + len(nodes) // 64
        if (most.sum(axis=0) < counts).any() or (free.sum(axis=0, dtype=float) * _TOLERANCE < counts @ demands).any():
            return None
        rows, kind_of = np.unique(np.hstack([most, free]), axis=0, return_inverse=True)
        self._rows: list[list[int]] = rows.tolist()
        self._weights = _weights(demands)
        carried = np.zeros((len(rows), self._weights.shape[1]))
        for number, row in enumerate(rows):
            first, *more = islice(self._combinations(number, counts), 2)
            carried[number] = (row[None, : len(counts)] @ self._weights if more else first @ self._weights).max(axis=0)
            yield 1 + len(first) * len(counts) // 4
        carried[:, : free.shape[1]] = np.minimum(carried[:, : free.shape[1]], rows[:, len(counts) :])
        # The smallest nodes go first, so the largest stay whole if they can.
        order = np.argsort((carried / carried.sum(axis=0).clip(1)).sum(axis=1)[kind_of], kind="stable")
        self._node_kinds: list[int] = kind_of[order].tolist()
        tails = np.cumsum(carried[kind_of[order]][::-1], axis=0)[::-1]
        self._tails: NDArray[np.float64] = np.vstack([tails, np.zeros_like(tails[0])]) * _TOLERANCE
        end = yield from depth_first(_Filled(0, tuple(counts)), self._expand, lambda state: not any(state.left))
        return end and self._layout(end, nodes[order].tolist())

    def _expand(self, state: _Filled) -> Iterator[_Filled | int]:
        key, last, tail = (state.nodes, *state.left[:-1]), state.left[-1], self._tails[state.nodes + 1]
        if self._dead_ends.get(key, last + 1) <= last:
            return
        for batch in self._combinations(self._node_kinds[state.nodes], state.left):
            left = state.left - batch
            loads = left @ self._weights / np.maximum(tail, 1e-9)
            tightest = loads.max(axis=1)
            yield 1 + len(batch) * len(state.left) // 8
            for number in np.lexsort([loads.sum(axis=1), tightest])[: np.count_nonzero(tightest <= 1)].tolist():
                yield _Filled(state.nodes + 1, tuple(left[number].tolist()), state)
        if len(self._dead_ends) > MAX_DEAD_ENDS:
            self._dead_ends.clear()
        self._dead_ends[key] = last

    def _combinations(self, node_kind: int, left: Sequence[int]) -> Iterator[Counts]:
        """In batches. If there is only one, it is kept for the next node of the kind."""
        row = self._rows[node_kind]
        most = tuple(map(min, row, left))
        if (node_kind, most) in self._batches:
            return iter([self._batches[node_kind, most]])
        batches = _fullest(most, [kind.demand for kind in self._kinds], row[len(left) :])
        if len(first := list(islice(batches, 2))) == 1:
            self._batches[node_kind, most] = first[0]
        return chain(first, batches)

    def _layout(self, state: _Filled, nodes: list[int]) -> Layout:
        places: list[list[int]] = [[] for _ in self._kinds]
        while before := state.before:
            for own, had, has in zip(places, before.left, state.left, strict=True):
                own += [nodes[before.nodes]] * (had - has)
            state = before
        # Dealt in turn, so that no kind gets more than its share of a node.
        return [
            (number, node, count)
            for own, parts in zip(places, self._parts, strict=True)
            for turn, number in enumerate(parts)
            for node, count in Counter(own[turn :: len(parts)]).items()
        ]


def _weights(demands: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ways to weigh members: by each resource, by their number, and each kind alone.

    With one kind a little lighter or heavier, a resource also shows how many of it a tight fit needs or allows.
    """
    alone = np.eye(len(demands))
    tilts = [*(1 - TILT * alone), *(1 + TILT * alone)] if len(demands) <= MAX_TILTED else []
    return np.hstack([demands, np.ones((len(demands), 1)), alone, *(demands * tilt[:, None] for tilt in tilts)])


def _fullest(most: Sequence[int], demands: list[tuple[int, ...]], free: list[int]) -> Iterator[Counts]:
    """Batches of the combinations to which the last kind can add no member. They count down like an odometer."""
    kinds = [kind for kind, count in enumerate(most) if count]
    counts, start, batch = [0] * len(most), 0, []

    def add(kind: int, count: int) -> None:
        counts[kind] += count
        free[:] = [left - count * amount for left, amount in zip(free, demands[kind], strict=True)]

    while start >= 0:
        for kind in kinds[start:]:
            add(
                kind, min([most[kind], *(left // need for left, need in zip(free, demands[kind], strict=True) if need)])
            )
        batch.append(counts.copy())
        if kinds:
            add(kinds[-1], -counts[kinds[-1]])
        start = next((place + 1 for place in reversed(range(len(kinds))) if counts[kinds[place]]), -1)
        if start > 0:
            add(kinds[start - 1], -1)
        if start < 0 or len(batch) == BATCH:
            yield _without_lesser(np.array(batch))
            batch = []


def _without_lesser(batch: Counts) -> Counts:
    return np.asarray(batch[(batch[:, None] <= batch[None]).all(axis=2).sum(axis=1) == 1])
