"""Chooses where a backfill reservation lies: on the nodes that will be free first. It moves when others free sooner."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from shim.core.actions.backfill.timeline import NEVER, PER_POD, UNKNOWN, Opening, Timeline
from shim.core.gangs.fitting import by_level
from shim.core.partition import Partition
from shim.core.plugins.amounts import Needs
from shim.core.plugins.candidates import Candidates
from shim.core.plugins.framework import Confinement, Placement
from shim.core.plugins.topology import Level, topologies_of
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.core.state.reservations import Reservation, original_key, shared_claims

# Nodes that are weighed besides one for each pod, as the plugins may refuse some that have the amounts.
SPARE_NODES = 32
# So many domains that could hold a gang with inner levels are compared.
DOMAINS_WEIGHED = 4
# A move must gain at least this, as each one costs time and requeues the holder.
LEAST_GAIN = PER_POD / 2


class Reserving:
    """Amounts pick the nodes, and the plugins confirm each choice with the awaited pods taken away."""

    def __init__(self, partition: Partition, timeline: Timeline, reservation: Reservation, ask: Ask) -> None:
        """`ask` is a waiting pod of the holder."""
        self._partition, self._timeline, self._reservation = partition, timeline, reservation
        self._outranked = partition.reservations.outranked_by(ask, reservation)
        self._shared: set[str] = set()
        self._arrival = 0
        self._earliest: dict[Ask, tuple[Needs, NDArray[np.float64]]] = {}
        self.cost = 1

    def reserve(self, asks: list[Ask]) -> bool:
        """False if they would not fit even after all that will end has ended. Nothing is reserved then."""
        partition = self._partition
        self._shared, self._arrival = shared_claims(asks), partition.next_arrival()
        if self._reserve_level(by_level(partition, asks), None) == NEVER:
            return False
        for node in self._reservation.nodes():
            self._update(node)
        return True

    def improve(self, freed: Node) -> None:
        """Moves the placeholders that would wait longest to a node that has been freed, while that is sooner."""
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

    def _reserve_level(self, level: Level, within: Confinement | None) -> float:
        """In the domain that will be free first. Gives when, and reserves nothing if that is never."""
        topology = level.group.spec.topology if level.group else None
        if not (topology and topology.required):
            return self._reserve_within(level, within)
        kinds, mark = self._kinds(level.members), len(self._reservation.placeholders)
        domains = list(self._partition.domains.choices(level, within, by_free_capacity=False))
        # Counting each kind alone gives the earliest time. Unlike members and inner levels may make it later.
        bounds = [max(self._last(alike, self._openings(alike, domain)) for alike in kinds) for domain in domains]
        best, best_time, weighed = None, NEVER, 0
        for bound, number in sorted(zip(bounds, range(len(domains)), strict=True)):
            if bound >= best_time or weighed >= DOMAINS_WEIGHED:
                break
            time = self._reserve_within(level, domains[number])
            if time <= bound:
                return time
            self._partition.reservations.trim(self._reservation, mark)
            weighed += time < NEVER
            if time < best_time:
                best, best_time = domains[number], time
        return self._reserve_within(level, best) if best else NEVER

    def _reserve_within(self, level: Level, domain: Confinement | None) -> float:
        mark, latest = len(self._reservation.placeholders), 0.0
        times = chain(
            (self._reserve_level(inner, domain) for inner in level.inner.values()),
            (self._reserve_alike(alike, domain) for alike in self._kinds(level.own)),
        )
        for time in times:
            if (latest := max(latest, time)) == NEVER:
                self._partition.reservations.trim(self._reservation, mark)
                break
        return latest

    def _reserve_alike(self, alike: list[Ask], domain: Confinement | None) -> float:
        partition, openings = self._partition, self._openings(alike, domain)
        if len(openings) < len(alike):
            return NEVER
        add, charge = partition.reservations.add_placeholder, partition.framework.devices.least_devices(alike[0])
        placeholders = [add(self._reservation, ask, self._shared, self._arrival) for ask in alike]
        for placeholder in placeholders:
            placeholder.device_charge = charge
        return self._last(alike, openings) if self._place(placeholders, iter(openings)) else NEVER

    def _kinds(self, asks: list[Ask]) -> list[list[Ask]]:
        kinds: dict[Hashable, list[Ask]] = {}
        for ask in asks:
            kinds.setdefault(self._partition.framework.signature(ask), []).append(ask)
        return list(kinds.values())

    def _openings(self, alike: list[Ask], domain: Confinement | None) -> list[Opening]:
        """On the nodes that suit the asks, the earliest first."""
        partition, sample = self._partition, alike[0]
        if sample not in self._earliest:
            needs = partition.amounts.needs(sample)
            self._earliest[sample] = needs, np.where(self._suitable(sample), self._timeline.earliest(needs), NEVER)
        needs, earliest = self._earliest[sample]
        times = np.where(domain[0], earliest, NEVER) if domain else earliest
        usable = np.flatnonzero(times < NEVER)
        most = len(alike) + len(self._reservation.placeholders) + SPARE_NODES
        order = usable[np.argsort(times[usable], kind="stable")[:most]]
        self.cost += order.size // 8
        nodes = map(partition.nodes.at, order.tolist())
        found = [each for node in nodes for each in self._timeline.openings(node, needs, self._outranked, len(alike))]
        return sorted(found, key=lambda opening: opening[:3])

    def _last(self, alike: list[Ask], openings: list[Opening]) -> float:
        return openings[len(alike) - 1].time if len(openings) >= len(alike) else NEVER

    def _suitable(self, ask: Ask) -> Mask:
        """A placeholder has no volumes, so those of its pod are checked here."""
        framework, candidates = self._partition.framework, Candidates(self._partition.nodes, {})
        if framework.volumes in ask.plugins:
            framework.volumes.filter(ask, candidates)
        return framework.could_ever(ask) & candidates.mask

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
                if framework.devices.store.assume_freed(framework.devices.reached_from(node)):
                    continue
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
            # An opening goes by amounts alone. A move that gained nothing could be taken back, again and again.
            if self._place(placeholders, openings, before) and self._free_at(node) < before:
                checkpoint.commit()
        for each in (origin, node) if checkpoint.committed else ():
            self._update(each)
        return checkpoint.committed

    def _may_move(self, placeholder: Ask, origin: Node, node: Node) -> bool:
        # The placeholder has no application, by which its gang would be found.
        groups = topologies_of(replace(placeholder, app=self._reservation.app))
        topologies = (group.spec.topology for group in groups)
        keys = [topology.key for topology in topologies if topology and topology.required]
        if any(origin.facts.labels.get(key) != node.facts.labels.get(key) for key in keys):
            return False
        if placeholder.rules.volumes and (ask := self._partition.asks.get(original_key(placeholder))):
            return bool(self._suitable(ask)[node.index])
        return self._partition.framework.admits(placeholder, node)

    def _on(self, node: Node) -> list[Ask]:
        return [ask for ask in node.asks.values() if ask.reservation is self._reservation]

    def _free_at(self, node: Node) -> float:
        timeline, own = self._timeline, self._on(node)
        if not all(self._partition.framework.admits(ask, node) for ask in own):
            return NEVER
        culprits = [timeline.end(ask) for key, ask in node.asks.items() if key in self._reservation.awaited]
        return max([timeline.free_at(node, own, self._outranked), *culprits])

    def _update(self, node: Node) -> None:
        reservation = self._reservation
        if self._on(node):
            reservation.free_at[node] = self._free_at(node)
        else:
            del reservation.free_at[node]
            self._partition.reservations.forget(reservation, node.asks)
        reservation.lent_until = max((time for time in reservation.free_at.values() if time < UNKNOWN), default=0.0)
