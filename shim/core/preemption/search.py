"""The search for room for a waiting pod or gang: seat by seat, each kept by a stand-in, and all or none."""

from collections.abc import Generator, Hashable, Iterator
from functools import cache, partial
from itertools import takewhile

import numpy as np

from shim.core.gangs.fitting import Fitting
from shim.core.partition import Partition
from shim.core.plugins.framework import Confinement
from shim.core.preemption.clearing import MAX_FRUITLESS_NODES, MAX_NODES_PER_ROUND, Clearance, Clearing
from shim.core.preemption.policies import Policy
from shim.core.preemption.victims import Bundle, pods_of
from shim.core.stand_ins import shared_claims, stand_in_for
from shim.core.state.asks import Ask, Grants
from shim.core.state.columns import Recent
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.core.state.reservations import Hold

Steps = Generator[None, None, bool]

MAX_REMEMBERED_SIGNATURES = 64
TRIALS_PER_STEP = 16
# Each check for a needless victim places all the seats again, so it is skipped for the largest gangs.
MAX_RECHECKED_PLACEMENTS = 16_384


class Memo:
    """What one search leaves for the next."""

    def __init__(self) -> None:
        self.cursor = 0  # the index of the node at which to begin
        self.victims: dict[Hashable, int] = {}  # how many the last clearance took, by the signature of its ask
        self._spent: Recent[Hashable, dict[Node, int]] = Recent(MAX_REMEMBERED_SIGNATURES)

    def spent(self, signature: Hashable, current: dict[Node, int]) -> dict[Node, int]:
        """The nodes whose departures, at these versions, were not enough for such an ask."""
        known = self._spent.get(signature, dict)
        if len(known) > len(current):
            for node in [node for node in known if node not in current]:
                del known[node]
        return known

    def forget(self, node: Node) -> None:
        for known in self._spent.kept.values():
            known.pop(node, None)


class Search:
    def __init__(
        self, partition: Partition, fitting: Fitting, memo: Memo, policy: Policy, hold: Hold, arrival: int
    ) -> None:
        """`arrival` is that of its stand-ins."""
        self._partition, self._fitting, self._memo, self._arrival = partition, fitting, memo, arrival
        self.policy, self.hold = policy, hold
        self._seated: list[tuple[Ask, Clearance]] = []  # in the order of the hold's stand-ins
        self._bundles: list[Bundle] = []
        self._shared = shared_claims(policy.seats) | {
            entry.claim for seat in policy.seats for entry in seat.claims if self._is_allocated(seat, entry.claim)
        }
        self._spent_by_us: set[tuple[Hashable, Node]] = set()

    @property
    def nodes(self) -> dict[Ask, Node]:
        return {seat: clearance.node for seat, clearance in self._seated}

    @property
    def victims(self) -> list[Ask]:
        return pods_of(self._current(self._bundles))

    @property
    def counted_on(self) -> list[Ask]:
        """The pods that must leave besides the victims, and are doing so."""
        return pods_of(self._current([clearance.going for _, clearance in self._seated], leaving=True))

    def run(self) -> Steps:
        """Yields whenever other work may go ahead. On success the hold is filled and the victims are marked."""
        if not (yield from self._seat_groups()):
            return False
        for_quota = self.policy.for_quota(self.hold.stand_ins)
        self._choose(for_quota)
        chosen = len(self._bundles)
        # A lone seat has just been proved to fit without exactly these victims.
        proved = len(self._seated) == 1 and not for_quota
        if self.policy.evicts and not proved:
            yield from self._drop_needless()
        self.policy.unmark_all()
        if not self.policy.allows(self.hold.stand_ins, self._current(self._bundles)):
            return False
        self.policy.mark(self.victims)
        if len(self._bundles) < chosen:
            self._grant_again()
        return self.policy.within_quota(self.hold.stand_ins) if proved else self._all_fit()

    def abandon(self) -> None:
        self._back_to(0, 0)

    def _seat_groups(self) -> Steps:
        for seats in self._fitting.by_group(self.policy.seats).values():
            mark = (len(self._bundles), len(self._seated))
            for domain in self._fitting.domains.choices(seats, by_free_room=False):
                if (yield from self._seat_all(seats, domain)):
                    break
                self._back_to(*mark)
            else:
                return False
        return True

    def _seat_all(self, seats: list[Ask], domain: Confinement | None) -> Steps:
        for seat in seats:
            if len(self.policy.seats) > 1 or domain:
                yield
            if not (yield from self._seat(seat, domain)):
                return False
        return True

    def _seat(self, seat: Ask, domain: Confinement | None) -> Steps:
        partition, policy = self._partition, self.policy
        stand_in = stand_in_for(seat, self._shared, policy.app if policy.evicts else None, self._arrival)
        partition.holds.add(self.hold, stand_in)
        # In a large cluster, a node that is as cheap to clear as the last one will do.
        signature, large = partition.framework.signature(seat), len(partition.nodes.by_name) > MAX_NODES_PER_ROUND
        good_enough = self._memo.victims.get(signature, 1) if large else 1
        clearing = Clearing(partition, seat, stand_in, policy.headroom(seat), policy.going, good_enough)
        clearance = self._as_it_is(clearing, domain) or (yield from self._once_vacated(clearing, domain))
        clearance = clearance or (yield from self._clear(clearing, domain))
        if clearance is None:
            self._memo.cursor += MAX_FRUITLESS_NODES
            return False
        if clearance.bundles:
            self._memo.cursor, self._memo.victims = clearance.node.index, {signature: len(pods_of(clearance.bundles))}
        self._choose(clearance.bundles)
        partition.transaction.allocate(stand_in, clearance.node, clearance.grants)
        self._seated.append((seat, clearance))
        return True

    def _as_it_is(self, clearing: Clearing, domain: Confinement | None) -> Clearance | None:
        within = (self._usable(clearing.ask, domain), domain[1]) if domain else None
        found = self._partition.framework.find(clearing.ask, clearing.headroom, within)
        return None if isinstance(found, Diagnosis) else clearing.without_victims(found.node)

    def _once_vacated(self, clearing: Clearing, domain: Confinement | None) -> Generator[None, None, Clearance | None]:
        """Room that is being freed anyway, or for the seats before this one."""
        versions, usable = self._partition.departures.versions, self._usable(clearing.ask, domain)
        signature = self._partition.framework.signature(clearing.ask)
        spent = self._memo.spent(signature, versions)
        ours = [node for node in self.policy.vacated() if (signature, node) not in self._spent_by_us]
        others = [node for node, version in versions.items() if spent.get(node) != version]
        for number, node in enumerate([node for node in dict.fromkeys(ours + others) if usable[node.index]], 1):
            if clearance := clearing.without_victims(node):
                return clearance
            self._spent_by_us.add((signature, node))
            if node in versions:
                spent[node] = versions[node]
            if number % TRIALS_PER_STEP == 0:
                yield
        return None

    def _clear(self, clearing: Clearing, domain: Confinement | None) -> Generator[None, None, Clearance | None]:
        """Pods that opted out are considered only once all nodes have failed without them."""
        seat, chooser = clearing.ask, self.policy.chooser
        clearance = yield from clearing.search(self._candidates(seat, domain), partial(chooser, opted_out=False))
        if clearance or not self.policy.evicts or not self._partition.has_opted_out.values().any():
            return clearance
        return (yield from clearing.search(self._candidates(seat, domain), partial(chooser, opted_out=True)))

    def _candidates(self, seat: Ask, domain: Confinement | None) -> Iterator[Node]:
        """Nodes with the lowest priorities first, going round from where the last search ended."""
        table, usable = self._partition.nodes, self._usable(seat, domain)
        for resource, amount in seat.resources.items():
            # A resource that the node does not list may be served by devices.
            usable = usable & ((table.size(resource) >= amount) | ~table.offering(resource))
        if not (indexes := np.flatnonzero(usable)).size:
            return iter(())
        lowest = self._partition.lowest_priority.values()[indexes]
        order = np.lexsort([(indexes - self._memo.cursor) % len(usable), lowest])
        reaches = cache(self.policy.reaches)
        within_reach = takewhile(lambda at: reaches(int(lowest[at])), order)
        return filter(None, (table.slots[indexes[at]] for at in within_reach))

    def _usable(self, seat: Ask, domain: Confinement | None) -> Mask:
        usable = self._partition.framework.could_ever(seat)
        # Nodes may have been added since the domain was chosen.
        return usable & np.pad(domain[0], (0, len(usable) - len(domain[0]))) if domain else usable

    def _choose(self, bundles: list[Bundle]) -> None:
        self._bundles += bundles
        self.policy.mark(pods_of(bundles))
        if freed := {ask.node for ask in pods_of(bundles)}:
            self._spent_by_us = {pair for pair in self._spent_by_us if pair[1] not in freed}

    def _choose_instead(self, bundles: list[Bundle]) -> None:
        self._bundles = bundles
        self.policy.unmark_all()
        self.policy.mark(self.victims)

    def _back_to(self, bundles: int, seats: int) -> None:
        for _, clearance in self._seated[seats:]:
            self._memo.forget(clearance.node)
        del self._seated[seats:]
        self._spent_by_us.clear()
        self._partition.holds.trim(self.hold, seats)
        self._choose_instead(self._bundles[:bundles])

    def _drop_needless(self) -> Iterator[None]:
        """A victim chosen for one seat may be needless after those chosen for later seats or for quota."""
        if len(self._bundles) < 2 or len(self._bundles) * len(self._seated) > MAX_RECHECKED_PLACEMENTS:
            return
        for index in reversed(range(len(self._bundles))):
            yield
            before = self._bundles
            self._choose_instead(before[:index] + before[index + 1 :])
            if not self._all_fit():
                self._choose_instead(before)

    def _grant_again(self) -> None:
        """A stand-in may have been given the device of a pod that now stays."""
        stand_ins = dict(zip(self.hold.stand_ins, self.nodes.values(), strict=True))
        for stand_in, grants in self._rehearse(stand_ins).items():
            self._partition.transaction.deallocate(stand_in)
            self._partition.transaction.allocate(stand_in, stand_ins[stand_in], grants)

    def _all_fit(self) -> bool:
        """The proof that is needed before anything is evicted: every seat on its node, under every rule and quota."""
        return self.policy.within_quota(self.hold.stand_ins) and bool(self._rehearse(self.nodes))

    def _rehearse(self, nodes: dict[Ask, Node]) -> dict[Ask, Grants]:
        """What each ask would get on its node once all who are to go have gone. Empty unless they all fit."""
        framework, transaction = self._partition.framework, self._partition.transaction
        going = map(self.policy.going, dict.fromkeys(nodes.values()))
        leaving = pods_of([self.hold.stand_ins, self.victims, self.counted_on, *going])
        with transaction.checkpoint():
            for ask in leaving:
                transaction.evict(ask)
            for ask, node in nodes.items():
                found = framework.find(ask, {}, framework.only(node))
                if isinstance(found, Diagnosis):
                    return {}
                transaction.allocate(ask, *found)
            return {ask: ask.grants for ask in nodes}

    def _current(self, bundles: list[Bundle], *, leaving: bool = False) -> list[Bundle]:
        """Between steps a pod may have changed, begun to leave or gone."""
        asks = self._partition.asks
        revised = ((ask if ask.node else asks.get(ask.key) for ask in bundle) for bundle in bundles)
        return [[ask for ask in bundle if ask and ask.node and ask.stays != leaving] for bundle in revised]

    def _is_allocated(self, seat: Ask, name: str) -> bool:
        claim = self._partition.framework.devices.claim(f"{seat.namespace}/{name}")
        return claim is not None and claim.status.allocation is not None
