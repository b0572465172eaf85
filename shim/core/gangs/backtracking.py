"""Looks for an arrangement of a gang's members that placing each on its best node has missed."""

from collections.abc import Hashable, Mapping

import numpy as np

from shim.core.partition import Partition
from shim.core.plugins.framework import Placement
from shim.core.plugins.topology import Domains
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Mask
from shim.core.state.reservations import shared_claims

MAX_MEMBERS = 64
MAX_TRIES = 256

_TRIED = Cause("other-node", "tried already")


class Backtracking:
    """One depth-first search. Members of one kind are never permuted: a node that failed one is closed to the rest."""

    def __init__(self, partition: Partition, domains: Domains, app: Application, members: list[Ask]) -> None:
        self._partition, self._domains, self._app, self._members = partition, domains, app, members
        self._kinds = [(member.task_group, partition.framework.signature(member)) for member in members]
        self._alike = len(set(self._kinds)) == 1
        self._visited: list[int] = []  # the index of each node that was given a member, also for a while
        self.tries = 0

    def run(self) -> bool:
        """Places every member in the transaction, or none."""
        return self._worthwhile() and self._place_from(0, dict.fromkeys(self._kinds, self._partition.nodes.present))

    def _worthwhile(self) -> bool:
        members = self._members
        if len(members) > MAX_MEMBERS:
            return False
        if shared_claims(members):
            return True
        if self._alike and not members[0].rules.affinity.pod_affinity.required:
            return False
        kinds: dict[Hashable, list[Ask]] = {}
        for kind, member in zip(self._kinds, members, strict=True):
            kinds.setdefault(kind, []).append(member)
        return all(map(self._domains.might_hold, kinds.values()))

    def _place_from(self, number: int, untried: Mapping[Hashable, Mask]) -> bool:
        if number == len(self._members):
            return True
        transaction, member, kind = self._partition.transaction, self._members[number], self._kinds[number]
        left = untried[kind].copy()
        while found := self._find(member, left):
            first_visit = len(self._visited)
            self._visited.append(found.node.index)
            with transaction.checkpoint() as checkpoint:
                transaction.allocate(member, *found)
                if self._place_from(number + 1, {**untried, kind: left}):
                    checkpoint.commit()
                    return True
            # Alike members follow the first, by a claim or by affinity, so all that they reached is a dead end.
            left[self._visited[first_visit:] if self._alike else found.node.index] = False
            if self._alike and number:
                break
        return False

    def _find(self, member: Ask, left: Mask) -> Placement | None:
        for domain in self._domains.choices([member]):
            allowed = np.logical_and(left, domain[0]) if domain else left
            if self.tries < MAX_TRIES and allowed.any():
                self.tries += 1
                found = self._partition.find(self._app, member, (allowed, _TRIED), pack=True)
                if isinstance(found, Placement):
                    return found
        return None
