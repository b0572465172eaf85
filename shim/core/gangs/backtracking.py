"""Looks for an arrangement of a gang's seats that placing each on its best node has missed."""

from collections.abc import Hashable, Mapping

import numpy as np

from shim.core.gangs.domains import Domains
from shim.core.partition import Partition
from shim.core.plugins.framework import Placement
from shim.core.stand_ins import shared_claims
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Mask

MAX_SEATS = 64
MAX_TRIES = 256

_TRIED = Cause("other-node", "tried already")


class Backtracking:
    """One depth-first search. Seats of one kind are never permuted: a node that failed one is closed to the rest."""

    def __init__(self, partition: Partition, domains: Domains, app: Application, seats: list[Ask]) -> None:
        self._partition, self._domains, self._app, self._seats = partition, domains, app, seats
        self._kinds = [(seat.task_group, partition.framework.signature(seat)) for seat in seats]
        self._alike = len(set(self._kinds)) == 1
        self._visited: list[int] = []  # the index of each node that was given a seat, also for a while
        self.tries = 0

    def run(self) -> bool:
        """Places every seat in the ledger, or none."""
        return self._worthwhile() and self._place_from(0, dict.fromkeys(self._kinds, self._partition.nodes.present))

    def _worthwhile(self) -> bool:
        seats = self._seats
        if len(seats) > MAX_SEATS:
            return False
        if shared_claims(seats):
            return True
        if self._alike and not seats[0].rules.affinity.pod_affinity.required:
            return False
        kinds: dict[Hashable, list[Ask]] = {}
        for kind, seat in zip(self._kinds, seats, strict=True):
            kinds.setdefault(kind, []).append(seat)
        return all(map(self._domains.might_hold, kinds.values()))

    def _place_from(self, number: int, untried: Mapping[Hashable, Mask]) -> bool:
        if number == len(self._seats):
            return True
        transaction, seat, kind = self._partition.transaction, self._seats[number], self._kinds[number]
        left = untried[kind].copy()
        while found := self._find(seat, left):
            first_visit = len(self._visited)
            self._visited.append(found.node.index)
            with transaction.checkpoint() as checkpoint:
                transaction.allocate(seat, *found)
                if self._place_from(number + 1, {**untried, kind: left}):
                    checkpoint.keep()
                    return True
            # Alike seats follow the first, by a claim or by affinity, so all that they reached is a dead end.
            left[self._visited[first_visit:] if self._alike else found.node.index] = False
            if self._alike and number:
                break
        return False

    def _find(self, seat: Ask, left: Mask) -> Placement | None:
        for domain in self._domains.choices([seat]):
            allowed = np.logical_and(left, domain[0]) if domain else left
            if self.tries < MAX_TRIES and allowed.any():
                self.tries += 1
                found = self._partition.find(self._app, seat, (allowed, _TRIED), pack=True)
                if isinstance(found, Placement):
                    return found
        return None
