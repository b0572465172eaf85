"""Chooses where a backfill reservation lies: on the nodes that will be free first. It moves when others free sooner."""

from collections.abc import Hashable, Iterator
from itertools import islice

import numpy as np

from shim.core.actions.backfill.timeline import NEVER, PER_POD, UNKNOWN, Opening, Timeline
from shim.core.gangs.fitting import by_subgroup
from shim.core.partition import Partition
from shim.core.plugins.candidates import Candidates
from shim.core.plugins.framework import Placement
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.core.state.pod_groups import topology_of
from shim.core.state.reservations import Reservation, original_key, shared_claims

# Nodes that are weighed besides one for each pod, as the plugins may refuse some that have the amounts.
SPARE_NODES = 32
# A move must gain at least this, as each one costs time and requeues the holder.
LEAST_GAIN = PER_POD / 2


class Reserving:
    """Amounts pick the nodes, and the plugins confirm each choice with the awaited pods taken away."""

    def __init__(self, partition: Partition, timeline: Timeline, reservation: Reservation, ask: Ask) -> None:
        """`ask` is a waiting pod of the holder."""
        self._partition, self._timeline, self._reservation, self._ask = partition, timeline, reservation, ask
        self._outranked = partition.reservations.outranked_by(ask, reservation)
        self.cost = 1

    def reserve(self, asks: list[Ask]) -> bool:
        """False if they would not fit even after all that will end has ended. Nothing is reserved then."""
        partition, reservation = self._partition, self._reservation
        shared, arrival = shared_claims(asks), partition.next_arrival()
        for alike in self._kinds(asks):
            openings = self._openings(alike)
            if len(openings) < len(alike):
                break
            placeholders = [partition.reservations.add_placeholder(reservation, ask, shared, arrival) for ask in alike]
            charge = partition.framework.devices.least_devices(alike[0])
            for placeholder in placeholders:
                placeholder.device_charge = charge
            if not self._place(placeholders, iter(openings)):
                break
        else:
            for node in reservation.nodes():
                self._update(node)
            return True
        partition.reservations.trim(reservation, 0)
        return False

    def improve(self, freed: Node) -> None:
        """Moves the placeholders that would wait longest to a node that has gained room, while that is sooner."""
        free_at = self._reservation.free_at
        if before := free_at.get(freed):
            self._update(freed)
            own = self._on(freed)
            # The devices that it holds may no longer be those that are free first.
            if free_at[freed] < before - LEAST_GAIN and any(ask.grants for ask in own):
                self._move(own, freed, NEVER)
        elif freed in free_at:
            self._update(freed)
        while nodes := [part for part in free_at if isinstance(part, Node) and part is not freed]:
            latest = max(nodes, key=free_at.__getitem__)
            if not (free_at[latest] and self._move(self._on(latest)[-1:], freed, free_at[latest] - LEAST_GAIN)):
                return

    def _kinds(self, asks: list[Ask]) -> Iterator[list[Ask]]:
        for members in by_subgroup(self._partition, asks).values():
            kinds: dict[Hashable, list[Ask]] = {}
            for ask in members:
                kinds.setdefault(self._partition.framework.signature(ask), []).append(ask)
            yield from kinds.values()

    def _openings(self, alike: list[Ask]) -> list[Opening]:
        """On the nodes that suit the asks, the earliest first. For a subgroup with a topology, in the best domain."""
        partition, sample = self._partition, alike[0]
        needs = partition.amounts.needs(sample)
        earliest = np.where(self._suitable(sample), self._timeline.earliest(needs), NEVER)
        best: list[Opening] = []
        for domain in self._domains(sample):
            times = earliest if domain is None else np.where(domain, earliest, NEVER)
            order = np.argsort(times, kind="stable")[: min(len(alike) + SPARE_NODES, int((times < NEVER).sum()))]
            if not order.size or (best and times[order[0]] >= best[len(alike) - 1].time):
                continue
            self.cost += order.size // 8
            nodes = map(partition.nodes.at, order.tolist())
            found = [
                each for node in nodes for each in self._timeline.openings(node, needs, self._outranked, len(alike))
            ]
            found.sort(key=lambda opening: opening[:3])
            if len(found) >= len(alike) and (not best or found[len(alike) - 1].time < best[len(alike) - 1].time):
                best = found
        return best

    def _suitable(self, ask: Ask) -> Mask:
        """A placeholder has no volumes, so those of its pod are checked here."""
        framework, candidates = self._partition.framework, Candidates(self._partition.nodes, {})
        if framework.volumes in ask.plugins:
            framework.volumes.filter(ask, candidates)
        return framework.could_ever(ask) & candidates.mask

    def _domains(self, ask: Ask) -> list[Mask | None]:
        subgroup = topology_of(ask)
        if not (subgroup and subgroup.spec.topology and subgroup.spec.topology.required):
            return [None]
        masks = [each[0] for each in self._partition.domains.choices([ask], by_free_room=False) if each]
        placed = [each.node for each in self._reservation.placeholders.values() if each.task_group == ask.task_group]
        return [mask for mask in masks if all(node and mask[node.index] for node in placed)]

    def _place(self, placeholders: list[Ask], openings: Iterator[Opening], before: float = NEVER) -> bool:
        """Allocates them all, each in the first opening that is left, or none."""
        transaction, places, culprits = self._partition.transaction, [], list[Ask]()
        with transaction.checkpoint():
            for placeholder in placeholders:
                cleared = (self._clear(placeholder, opening, before) for opening in islice(openings, SPARE_NODES))
                if (found := next(filter(None, cleared), None)) is None:
                    return False
                transaction.allocate(placeholder, *found[0])
                places.append((placeholder, *found[0]))
                culprits += found[1]
        for place in places:
            transaction.allocate(*place)
        self._partition.reservations.wait_for(self._reservation, culprits)
        return True

    def _clear(self, placeholder: Ask, opening: Opening, before: float) -> tuple[Placement, list[Ask]] | None:
        """Takes pods away until it fits. Also gives those that amounts did not foretell, such as a port's holder."""
        partition, transaction, framework = self._partition, self._partition.transaction, self._partition.framework
        node, culprits = partition.nodes.at(opening.number), list[Ask]()
        self.cost += 1
        with transaction.checkpoint() as checkpoint:
            for ask in [*(ask for ask in node.asks.values() if ask.reservation in self._outranked), *opening.awaited]:
                if ask.node:
                    transaction.evict(ask)
            others = (ask for end, ask in self._timeline.ending(node.asks.values()) if end < before)
            while isinstance(found := framework.find(placeholder, {}, framework.only(node)), Diagnosis):
                if found.blocker or (other := next(others, None)) is None:
                    return None
                transaction.evict(other)
                culprits.append(other)
            checkpoint.commit()
        return found, culprits

    def _move(self, placeholders: list[Ask], node: Node, before: float) -> bool:
        partition, sample = self._partition, placeholders[0]
        origin, transaction = sample.node, partition.transaction
        assert origin
        amounts = partition.amounts.needs(sample)
        if origin is not node:
            opening = next(self._timeline.openings(node, amounts, self._outranked, 1), None)
            if not (opening and opening.time < before and self._may_move(sample, origin, node)):
                return False
        with transaction.checkpoint() as checkpoint:
            for ask in placeholders:
                transaction.deallocate(ask)
            openings = self._timeline.openings(node, amounts, self._outranked, len(placeholders))
            if self._place(placeholders, openings, before):
                checkpoint.commit()
        for each in (origin, node) if checkpoint.committed else ():
            self._update(each)
        return checkpoint.committed

    def _may_move(self, placeholder: Ask, origin: Node, node: Node) -> bool:
        gang = self._reservation.holder
        subgroup = None if isinstance(gang, str) else gang.subgroups.get(placeholder.task_group)
        topology = subgroup.spec.topology if subgroup else None
        if (
            topology
            and topology.required
            and origin.facts.labels.get(topology.key) != node.facts.labels.get(topology.key)
        ):
            return False
        if placeholder.rules.volumes and (ask := self._partition.asks.get(original_key(placeholder))):
            return bool(self._suitable(ask)[node.index])
        return self._partition.framework.admits(placeholder, node)

    def _on(self, node: Node) -> list[Ask]:
        return [ask for ask in node.asks.values() if ask.reservation is self._reservation]

    def _update(self, node: Node) -> None:
        reservation, timeline = self._reservation, self._timeline
        if not (own := self._on(node)):
            del reservation.free_at[node]
        elif not all(self._partition.framework.admits(ask, node) for ask in own):
            reservation.free_at[node] = NEVER
        else:
            culprits = [timeline.end(ask) for key, ask in node.asks.items() if key in reservation.awaited]
            reservation.free_at[node] = max([timeline.free_at(node, own, self._outranked), *culprits])
        reservation.lent_until = max((time for time in reservation.free_at.values() if time < UNKNOWN), default=0.0)
