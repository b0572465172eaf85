"""The search for the fewest moves that let a pod group fit. A move is an eviction whose replacement has a place."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from shim.core.gangs.fitting import by_level
from shim.core.partition import Partition
from shim.core.plugins.amounts import held
from shim.core.plugins.framework import Confinement, Placement
from shim.core.plugins.topology import Level
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.core.state.pod_groups import PodGroup, gang_of

# For each pod of the group: how many pods may leave its node, and how many nodes and sets of pods are weighed.
MAX_MOVES = 8
MAX_NODES = 64
MAX_SETS = 200
# Placements tried in one search.
MAX_COST = 2000

_BEING_FREED = Cause("other-node", "being freed")


class Move(NamedTuple):
    ask: Ask
    origin: Node
    destination: Placement


class Consolidation(NamedTuple):
    places: dict[Ask, Placement]  # of the group's pods
    moves: list[Move]


class MoveSearch:
    """The group's pods go one by one, each to the node that the fewest moves clear."""

    def __init__(self, partition: Partition, group: PodGroup, may_move: Callable[[Ask], bool]) -> None:
        self._partition, self._group, self._may_move = partition, group, may_move
        self._moves: list[Move] = []
        self._places: dict[Ask, Placement] = {}
        self._staying: Mask = partition.nodes.present.copy()  # the nodes that are not being freed
        self.cost = 1

    def run(self) -> Consolidation | None:
        """Changes nothing."""
        partition, asks = self._partition, self._group.unplaced()
        if not (asks and self._fits_in_sum(asks)):
            return None
        with partition.transaction.dry_run():
            partition.reservations.lift(partition.reservations.of(asks[0]))
            if not self._place_level(by_level(partition, asks), None):
                return None
        return Consolidation(self._places, self._moves)

    def _fits_in_sum(self, asks: list[Ask]) -> bool:
        amounts, total = self._partition.amounts, Counter[str]()
        for ask in asks:
            needs = amounts.needs(ask, devices=len(asks) == 1)
            total.update({name: amount for name, amount in needs.amounts if name not in needs.served})
        return all(amounts.total_idle(name) >= amount for name, amount in total.items())

    def _place_level(self, level: Level, within: Confinement | None) -> bool:
        for domain in self._partition.domains.choices(level, within, by_free_capacity=False):
            before = self._moves, dict(self._places), self._staying
            with self._partition.transaction.checkpoint() as checkpoint:
                inner = all(self._place_level(each, domain) for each in level.inner.values())
                if inner and all(self._place(ask, domain) for ask in level.own):
                    checkpoint.commit()
                    return True
            self._moves, self._places, self._staying = before
        return False

    def _place(self, ask: Ask, domain: Confinement | None) -> bool:
        partition = self._partition
        self.cost += 1
        if self.cost >= MAX_COST:
            return False
        found = partition.find(self._group.app, ask, domain)
        if not isinstance(found, Diagnosis):
            partition.transaction.allocate(ask, *found)
            self._places[ask] = found
            return True
        movable = {node: pods for node in self._nodes(ask, domain) if (pods := self._movable(node))}
        for count in range(1, MAX_MOVES + 1 if found.lacks_capacity else 0):
            for node, pods in movable.items():
                for leaving in self._sets(ask, node, pods, count):
                    if self.cost >= MAX_COST:
                        return False
                    if self._try(ask, node, leaving):
                        return True
        return False

    def _nodes(self, ask: Ask, domain: Confinement | None) -> list[Node]:
        """Those that suit it, and that lack the least."""
        partition = self._partition
        indexes = np.flatnonzero(partition.framework.could_ever(ask) & (domain[0] if domain else True))
        order = np.argsort(-partition.amounts.idle_parts(ask)[indexes], kind="stable")
        return [partition.nodes.at(index) for index in indexes[order[:MAX_NODES]].tolist()]

    def _movable(self, node: Node) -> list[Ask]:
        """Those that would lose the least work come first."""
        moved = [move.ask for move in self._moves]
        pods = (ask for ask in node.asks.values() if ask not in moved and ask not in self._places)
        return sorted(
            (ask for ask in pods if _can_move(self._partition, ask) and self._may_move(ask)),
            key=lambda ask: (ask.priority, -ask.placed_at, -ask.arrival),
        )

    def _sets(self, ask: Ask, node: Node, pods: list[Ask], count: int) -> Iterator[tuple[Ask, ...]]:
        """Of so many pods, those that free the amounts. Of sets that are alike, only the first."""
        amounts = self._partition.amounts
        lacking = {name: amount - amounts.free(node, name) for name, amount in amounts.needs(ask).on(node).items()}
        lacking = {name: amount for name, amount in lacking.items() if amount > 0}
        pods = [pod for pod in pods if not lacking or any(held(pod, name) for name in lacking)]
        if any(sum(sorted(held(pod, name) for pod in pods)[-count:]) < amount for name, amount in lacking.items()):
            return
        # The largest go first, so that a limit on the sets leaves out the unlikely ones.
        pods.sort(key=lambda pod: -sum(min(1, held(pod, name) / amount) for name, amount in lacking.items()))
        seen = set()
        for chosen in islice(combinations(pods, count), MAX_SETS):
            if all(sum(held(pod, name) for pod in chosen) >= amount for name, amount in lacking.items()):
                kind = tuple(
                    (pod.app, pod.rules_json, *pod.resources.items(), *pod.device_charge.items()) for pod in chosen
                )
                if kind not in seen:
                    seen.add(kind)
                    yield chosen

    def _try(self, ask: Ask, node: Node, leaving: tuple[Ask, ...]) -> bool:
        partition, transaction = self._partition, self._partition.transaction
        if not self._within_budgets([*(move.ask for move in self._moves), *leaving]):
            return False
        staying, moves = self._staying.copy(), []
        staying[node.index] = False
        self.cost += 1 + len(leaving)
        with transaction.checkpoint() as checkpoint:
            for pod in leaving:
                transaction.evict(pod)
            place = partition.find(self._group.app, ask, partition.framework.only(node))
            if isinstance(place, Diagnosis):
                return False
            transaction.allocate(ask, *place)
            for pod in leaving:
                found = partition.framework.find(pod, {}, (staying, _BEING_FREED), pack=True)
                if isinstance(found, Diagnosis):
                    return False
                transaction.allocate(pod, *found)
                moves.append(Move(pod, node, found))
            checkpoint.commit()
        self._moves, self._staying, self._places[ask] = [*self._moves, *moves], staying, place
        return True

    def _within_budgets(self, pods: list[Ask]) -> bool:
        budgets, earlier = self._partition.budgets, self._partition.terminating.victims()
        covering = {budget.metadata.key: budget for pod in pods for budget in budgets.covering(pod)}
        return all(budgets.allowance(budget, [*earlier, *pods]) >= 0 for budget in covering.values())


def _can_move(partition: Partition, ask: Ask) -> bool:
    """One of our pods that its controller would make again, and that nothing ties to others."""
    if not (ask.app and ask.controlled and ask.preemptible and ask.stays) or ask.reservation or ask.required_node:
        return False
    if ((gang := gang_of(ask)) and gang.admitted) or ask.app.client_gang or ask.key in partition.terminating.spared:
        return False
    return len(partition.budgets.covering(ask)) < 2 and partition.framework.devices.sharers(ask) == []
