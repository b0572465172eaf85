"""Arranges members that must be spread over topology domains. It is exact, and can be paused after every step.

Domain by domain, it chooses how many members of each kind go there, and arranges those on the domain's nodes.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, product
from typing import NamedTuple

import numpy as np

from shim.core.gangs.arrangement import MAX_DEAD_ENDS, Layout, MemberKind, Steps, arrange, depth_first
from shim.core.plugins.candidates import Counts
from shim.core.plugins.node_index import Codes

Bounds = tuple[Counts, Counts]  # by domain: the fewest members that it must get, and the most that it may


class Spreading(NamedTuple):
    """A topology spread constraint, or anti-affinity among members. `MemberKind.spreadings` says whom it counts."""

    key: str
    domains: Codes  # of each node; 0 is none
    pods: Counts  # by domain: those that it counts and that are there already
    choices: list[Bounds]  # one of these must be met


def skew_bounds(pods: Counts, members: int, max_skew: int, min_domains: int) -> Iterator[Bounds]:
    """One for each number of pods that the emptiest domain could end with. `pods` is -1 where it takes no part."""
    counted = pods >= 0
    too_few = counted.sum() < max(min_domains, 1)
    for fewest in [0] if too_few else count(pods[counted].min()):
        least, most = (fewest - pods).clip(0) * counted, (fewest + max_skew - pods).clip(0, members) * counted
        if least.sum() > members:
            return
        if most.sum() >= members:
            yield least, most
        if (most[counted] == members).all():
            return


def nested(spreadings: Sequence[Spreading]) -> list[int]:
    """Their numbers, the widest domains first. One whose domains cut across wider ones is left out."""
    numbers: list[int] = []
    for number in sorted(range(len(spreadings)), key=lambda it: (len(set(spreadings[it].domains)), spreadings[it].key)):
        inner = spreadings[number].domains
        outer = spreadings[numbers[-1]].domains if numbers else inner
        if np.unique([inner[inner > 0], outer[inner > 0]], axis=1).shape[1] == len(set(inner[inner > 0])):
            numbers.append(number)
    return numbers


def spread(spreadings: Sequence[Spreading], kinds: list[MemberKind], free: Counts) -> Steps[Layout | None]:
    numbers = nested(spreadings)
    counted = [np.array([number in kind.spreadings for kind in kinds]) for number in numbers]
    for choice in product(*(spreadings[number].choices for number in numbers)):
        limits = [_Limit(spreadings[it], own, *each) for it, own, each in zip(numbers, counted, choice, strict=True)]
        if layout := (yield from _arrange_on(np.arange(len(free)), limits, kinds, free)):
            return layout
    return None


class _Limit(NamedTuple):
    spreading: Spreading
    counted: Counts  # of each kind, whether it is
    least: Counts
    most: Counts


def _arrange_on(nodes: Codes, limits: list[_Limit], kinds: list[MemberKind], free: Counts) -> Steps[Layout | None]:
    if limits:
        return (yield from _Split(nodes, limits, kinds, free).run())
    numbers = [number for number, kind in enumerate(kinds) if kind.members]
    own = [kinds[number]._replace(most=kinds[number].most[nodes]) for number in numbers]
    layout = (yield from arrange(own, (), free[nodes])) if own else []
    return layout and [(numbers[kind], int(nodes[node]), members) for kind, node, members in layout]


class _Partial(NamedTuple):
    domain: int  # how many have their members
    left: tuple[int, ...]  # members of each kind, for this domain and the later ones
    taken: tuple[int, ...] = ()  # for this domain, of the first kinds
    layout: Layout | None = None  # of the domain before
    before: "_Partial | None" = None


class _Split:
    """Splits the members among the domains of the first limit's key. The limits of other keys apply within each."""

    def __init__(self, nodes: Codes, limits: list[_Limit], kinds: list[MemberKind], free: Counts) -> None:
        self._kinds, self._free, first = kinds, free, limits[0].spreading
        own = [limit for limit in limits if limit.spreading.key == first.key]
        self._inner = [limit for limit in limits if limit.spreading.key != first.key]
        nodes = nodes[np.argsort(first.domains[nodes], kind="stable")]
        codes, starts = np.unique(first.domains[nodes], return_index=True)
        self._nodes = np.split(nodes, starts[1:])
        self._counted = np.array([limit.counted for limit in own], np.int64)
        self._demands = np.array([kind.demand for kind in kinds], float)
        # These have a row for each domain.
        self._places = np.add.reduceat(np.array([kind.most[nodes] for kind in kinds]).T, starts)
        self._least = np.array([limit.least[codes] for limit in own]).T
        self._most = np.minimum(np.array([limit.most[codes] for limit in own]).T, self._places @ self._counted.T)
        self._places_after, self._least_after, self._most_after, self._free_after = map(
            _after, (self._places, self._least, self._most, np.add.reduceat(free[nodes].astype(float), starts))
        )
        self._layouts: dict[tuple[int, tuple[int, ...]], Layout | None] = {}
        self._seen: set[tuple[int, tuple[int, ...]]] = set()

    def run(self) -> Steps[Layout | None]:
        yield 8 + len(self._nodes) // 4
        if (self._least > self._most).any():
            return None
        start = _Partial(0, tuple(kind.members for kind in self._kinds))
        state = yield from depth_first(start, self._expand, lambda state: state.domain == len(self._nodes))
        if state is None:
            return None
        layout: Layout = []
        while state.before:
            layout += state.layout or ()
            state = state.before
        return layout

    def _expand(self, state: _Partial) -> Iterator[_Partial | int]:
        yield 2 + len(state.left) // 16
        if len(state.taken) < len(state.left):
            yield from (state._replace(taken=(*state.taken, members)) for members in self._counts(state))
            return
        domain, left = state.domain, tuple(had - took for had, took in zip(state.left, state.taken, strict=True))
        if (domain, left) in self._seen or (left @ self._demands > self._free_after[domain] * (1 + 1e-9)).any():
            return
        if len(self._seen) + len(self._layouts) > MAX_DEAD_ENDS:
            self._seen, self._layouts = set(), {}
        if (key := (domain, state.taken)) not in self._layouts:
            kinds = [kind._replace(members=members) for kind, members in zip(self._kinds, state.taken, strict=True)]
            self._layouts[key] = yield from _arrange_on(self._nodes[domain], self._inner, kinds, self._free)
        if (layout := self._layouts[key]) is not None:
            self._seen.add((domain, left))
            yield _Partial(domain + 1, left, (), layout, state)

    def _counts(self, state: _Partial) -> list[int]:
        """How many of the next kind the domain could get. The nearest to its share of the places come first."""
        domain, kind, left = state.domain, len(state.taken), np.array(state.left)
        places, later = self._places[domain], self._places_after[domain]
        low, high = (left - later).clip(0), np.minimum(left, places)
        low[:kind] = high[:kind] = state.taken
        total = self._counted @ left
        least = np.maximum(self._least[domain], total - self._most_after[domain])
        most = np.minimum(self._most[domain], total - self._least_after[domain])
        counting = self._counted[:, kind] > 0
        lowest = (least - self._counted @ high + high[kind]).max(initial=low[kind], where=counting)
        highest = (most - self._counted @ low + low[kind]).min(initial=high[kind], where=counting)
        share = math.ceil(left[kind] * places[kind] / max(1, places[kind] + later[kind]))
        return sorted(range(lowest, highest + 1), key=lambda members: abs(members - share))


def _after(rows: Counts) -> Counts:
    """For each row, the sum of those that follow it."""
    return np.concatenate([np.cumsum(rows[:0:-1], axis=0)[::-1], np.zeros_like(rows[:1])])
