"""The search for room for a waiting pod or gang: seat by seat, each kept by a stand-in, and all or none."""

from collections.abc import Callable, Generator, Hashable

import numpy as np

from shim.core.asks import Ask
from shim.core.gangs.fitting import Fitting
from shim.core.holds import Hold
from shim.core.nodes import Mask, Node
from shim.core.partition import Partition
from shim.core.placement.placer import Confinement
from shim.core.preemption.clearing import Chooser, Clearance, Clearing
from shim.core.preemption.policies import Policy
from shim.core.preemption.victims import Bundle
from shim.core.stand_ins import shared_claims, stand_in_for
from shim.core.verdicts import Verdict

Steps = Generator[None, None, bool]

MAX_MEMO = 100_000
# Each check for a needless victim places all the seats again, so it is skipped for the largest gangs.
MAX_RECHECKED_PLACEMENTS = 2048


class Memo:
    """What one search leaves for the next."""

    def __init__(self) -> None:
        self.spent: dict[tuple[Hashable, Node], int] = {}  # what leaves that node is not enough for such an ask
        self.cursor = 0  # the index of the node that was cleared last


class Search:
    def __init__(
        self, partition: Partition, fitting: Fitting, memo: Memo, policy: Policy, hold: Hold, seats: list[Ask]
    ) -> None:
        self._partition, self._fitting, self._memo, self._policy = partition, fitting, memo, policy
        self.hold, self.seats = hold, seats
        self.bundles: list[Bundle] = []
        self.nodes: dict[Ask, Node] = {}
        self._shared = shared_claims(seats) | {
            entry.claim for seat in seats for entry in seat.claims if self._is_allocated(seat, entry.claim)
        }

    def run(self) -> Steps:
        """Yields whenever other work may go ahead. On success the hold is filled and the victims are marked."""
        app = self.hold.app
        gang = app.gang if app.gang and not app.gang.dissolved else None
        for name, seats in self._fitting.by_group(self.seats).items():
            group = gang.groups.get(name) if gang else None
            for domain in self._fitting.domains.choices(group, seats, by_free_room=False):
                mark = (len(self.bundles), len(self.hold.stand_ins))
                if (yield from self._seat_all(seats, domain)):
                    break
                self._back_to(*mark)
            else:
                return False
        self._drop_needless()
        return self._all_fit(self.victims)

    @property
    def victims(self) -> list[Ask]:
        """As they are now: between steps, one may have changed or gone."""
        current = (self._partition.asks.get(ask.key) for bundle in self.bundles for ask in bundle)
        return [ask for ask in current if ask and ask.node]

    def abandon(self) -> None:
        self._back_to(0, 0)

    def _seat_all(self, seats: list[Ask], domain: Confinement | None) -> Steps:
        for number, seat in enumerate(seats):
            if number:
                yield
            if not (yield from self._seat(seat, domain)):
                return False
        return True

    def _seat(self, seat: Ask, domain: Confinement | None) -> Steps:
        partition, policy = self._partition, self._policy
        demand = {**seat.resources, **partition.placer.devices.least_charge(seat)}
        for_quota = policy.begin(seat, demand)
        if for_quota is None:
            return False
        self._choose(for_quota)
        stand_in = stand_in_for(seat, self._shared, policy.payer, partition.next_arrival())
        partition.holds.add(self.hold, stand_in)
        clearing = Clearing(partition, seat, stand_in, demand, policy.headroom(), policy.going)
        clearance = self._as_it_is(clearing, domain) or self._once_vacated(clearing, self._usable(seat, domain))
        for chooser in () if clearance else policy.choosers():
            if clearance := (yield from self._clear(clearing, self._usable(seat, domain), chooser)):
                break
        if clearance is None:
            return False
        self._choose(clearance.bundles)
        partition.ledger.place(stand_in, clearance.node, clearance.grants)
        self.nodes[seat] = clearance.node
        return True

    def _usable(self, seat: Ask, domain: Confinement | None) -> Mask:
        usable = self._partition.placer.could_ever(seat)
        return usable & _padded(domain[0], len(usable)) if domain else usable

    def _as_it_is(self, clearing: Clearing, domain: Confinement | None) -> Clearance | None:
        within = (_padded(domain[0], len(self._partition.nodes.slots)), domain[1]) if domain else None
        found = self._partition.placer.find(clearing.ask, clearing.headroom, within)
        return None if isinstance(found, Verdict) else clearing.without_victims(found.node)

    def _once_vacated(self, clearing: Clearing, usable: Mask) -> Clearance | None:
        spent = self._memo.spent
        signature = self._partition.placer.signature(clearing.ask)
        if len(spent) > MAX_MEMO:
            spent.clear()
        for node, version in self._policy.vacating():
            if usable[node.index] and (version is None or spent.get((signature, node)) != version):
                if clearance := clearing.without_victims(node):
                    return clearance
                if version is not None:
                    spent[signature, node] = version
        return None

    def _clear(
        self, clearing: Clearing, usable: Mask, chooser: Callable[[], Chooser]
    ) -> Generator[None, None, Clearance | None]:
        """Nodes with the lowest priorities first, going round from where the last search ended."""
        table = self._partition.nodes
        indexes = np.flatnonzero(usable)
        lowest = self._partition.lowest_priority.values()[indexes]
        order = indexes[np.lexsort([(indexes - self._memo.cursor) % len(usable), lowest])]
        nodes = filter(None, map(table.slots.__getitem__, order.tolist()))
        clearance = yield from clearing.search(nodes, chooser)
        if clearance:
            self._memo.cursor = clearance.node.index
        return clearance

    def _choose(self, bundles: list[Bundle]) -> None:
        self.bundles += bundles
        for bundle in bundles:
            self._policy.mark(bundle)

    def _back_to(self, bundles: int, stand_ins: int) -> None:
        while len(self.bundles) > bundles:
            self._policy.unmark(self.bundles.pop())
        self._partition.holds.trim(self.hold, stand_ins)

    def _drop_needless(self) -> None:
        """A victim chosen for quota or for one seat may be needless after those chosen later."""
        if len(self.bundles) < 2 or len(self.bundles) * len(self.seats) > MAX_RECHECKED_PLACEMENTS:
            return
        for bundle in list(self.bundles):
            self._policy.unmark(bundle)
            spared = {ask.key for ask in bundle}
            if self._all_fit([ask for ask in self.victims if ask.key not in spared]):
                self.bundles.remove(bundle)
            else:
                self._policy.mark(bundle)

    def _all_fit(self, victims: list[Ask]) -> bool:
        """The proof that is needed before anything is evicted: every seat on its node, under every rule and quota."""
        partition = self._partition
        placer, ledger = partition.placer, partition.ledger
        if not self._policy.within_quota(self.hold.stand_ins):
            return False
        going = [other for node in dict.fromkeys(self.nodes.values()) for other in self._policy.going(node)]
        with ledger.trial():
            for ask in (*self.hold.stand_ins, *victims, *going):
                if ask.node:
                    ledger.suppose_evicted(ask)
            for seat, node in self.nodes.items():
                found = placer.find(seat, {}, placer.only(node))
                if isinstance(found, Verdict):
                    return False
                ledger.place(seat, *found)
        return True

    def _is_allocated(self, seat: Ask, name: str) -> bool:
        claim = self._partition.placer.devices.claim(f"{seat.namespace}/{name}")
        return claim is not None and claim.status.allocation is not None


def _padded(mask: Mask, length: int) -> Mask:
    """Nodes may have been added since the search began."""
    return mask if len(mask) == length else np.pad(mask, (0, length - len(mask)))
