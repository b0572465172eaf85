"""Looks for an arrangement of a gang that placing each member on its best node has missed.

It counts on a copy of the nodes' amounts, so it can stop when its budget is spent and go on in a later attempt. The
plugins then confirm each arrangement that it finds, and what they refuse is ruled out of the next.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from shim.core.gangs.arrangement import Layout, Steps, arrange
from shim.core.gangs.problem import FitProblem
from shim.core.gangs.spreading import Spreading, nested, spread
from shim.core.partition import Partition
from shim.core.plugins.framework import ELSEWHERE
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis

# What one attempt may spend: about 50 ms.
STEPS = 4000
STEPS_PER_TRY = 10
# Rules that amounts do not show, such as constraints among devices, may refuse every arrangement.
MAX_REFUSED = 64


def could_ever_fit(partition: Partition, members: Sequence[Ask]) -> bool:
    """False if amounts show that the nodes would not hold the members even without any pod."""
    problem = FitProblem(partition, members, empty=True)
    return _run(arrange(problem.kinds, problem.ties, problem.free), STEPS)[0] is not None


def _run(steps: Steps[object], budget: int) -> tuple[object, int]:
    """What it returns, or `...` if the budget ran out first, and what was spent."""
    spent = 0
    try:
        while spent < budget:
            spent += next(steps)
    except StopIteration as end:
        return end.value, spent
    return ..., spent


class GangSearch:
    def __init__(self, partition: Partition, members: list[Ask], earlier: "GangSearch | None") -> None:
        self._partition, self._members, self._problem = partition, members, FitProblem(partition, members)
        self._steps = self._search()
        self._turns = 0
        # While the nodes keep changing, each search gets twice the turns of the last, so a long one ends too.
        self._promised: int = 2 * earlier._promised if earlier else 1
        self.finished = False
        self.tries = 0

    @property
    def pause(self) -> float:
        """A search that may never end takes less and less of the time."""
        return min(0.05 * self._turns, 10.0)

    def is_as_good_as(self, fresh: "GangSearch") -> bool:
        return self._members == fresh._members and (self._turns < self._promised or self.is_current(fresh))

    def is_current(self, fresh: "GangSearch") -> bool:
        return self._problem.fingerprint == fresh._problem.fingerprint

    def go_on(self, budget: int) -> bool:
        """True if it has placed every member in the transaction."""
        outcome, spent = _run(self._steps, budget)
        self._turns, self.finished, self.tries = self._turns + 1, outcome is not ..., spent // STEPS_PER_TRY
        return outcome is True

    def _search(self) -> Steps[bool]:
        placed = yield from self._arrangements(self._problem.spreadings)
        return placed or (self._problem.too_strict and (yield from self._arrangements([])))

    def _arrangements(self, spreadings: list[Spreading]) -> Steps[bool]:
        """Where the plugins refuse what a node was given, any arrangement has less of one of those kinds there."""
        problem, pack = self._problem, partial(spread, spreadings) if spreadings else None
        untried = [problem.kinds]
        for _ in range(MAX_REFUSED):
            kinds = untried.pop()
            if layout := (yield from arrange(kinds, problem.ties, problem.free, pack)):
                if (refused := self._place(layout, spreadings)) is None:
                    return True
                yield STEPS_PER_TRY * len(self._members)
                for kind, node, count in refused:
                    most = kinds[kind].most.copy()
                    most[node] = count - 1
                    untried.append([*kinds[:kind], kinds[kind]._replace(most=most), *kinds[kind + 1 :]])
            if not untried:
                break
        return False

    def _place(self, layout: Layout, spreadings: list[Spreading]) -> Layout | None:
        """Places all members, or gives what one node had when it refused the next. That is empty if none could do."""
        partition, problem = self._partition, self._problem
        app, transaction = self._members[0].app, partition.transaction
        assert app
        if problem.version != partition.nodes.described.version:
            return []
        members = list(map(iter, problem.members))
        places = [(next(members[kind]), kind, node) for kind, node, count in layout for _ in range(count)]
        for number in reversed(nested(spreadings)):
            counted = [place for place in places if number in problem.kinds[place[1]].spreadings]
            others = [place for place in places if number not in problem.kinds[place[1]].spreadings]
            places = _emptiest_first(spreadings[number], counted) + others
        places.sort(key=lambda place: bool(place[0].rules.affinity.pod_affinity.required))
        given: Counter[tuple[int, int]] = Counter()
        refused: Layout = []
        with transaction.checkpoint() as checkpoint:
            astray = []
            for ask, kind, node in places:
                found = partition.find(app, ask, partition.framework.only(partition.nodes.at(node)))
                given[kind, node] += 1
                if isinstance(found, Diagnosis):
                    refused = refused or [(each, at, count) for (each, at), count in given.items() if at == node]
                    astray.append((ask, kind, node))
                else:
                    transaction.allocate(ask, *found)
            for ask, kind, node in astray:
                codes = [problem.ties[tie].domains for tie in problem.kinds[kind].ties]
                within = np.all([partition.nodes.present, *(each == each[node] for each in codes)], axis=0)
                found = partition.find(app, ask, (within, ELSEWHERE), pack=True)
                if isinstance(found, Diagnosis):
                    return [] if found.blocker else refused
                transaction.allocate(ask, *found)
            checkpoint.commit()
        return None


def _emptiest_first(spreading: Spreading, places: list[tuple[Ask, int, int]]) -> list[tuple[Ask, int, int]]:
    """The plugin checks the skew after every pod, so each member must go to a domain that has the fewest by then."""
    pods, turns = spreading.pods.copy(), {}
    for ask, _, node in places:
        turns[ask] = pods[spreading.domains[node]]
        pods[spreading.domains[node]] += 1
    return sorted(places, key=lambda place: turns[place[0]])
