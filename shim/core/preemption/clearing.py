"""Finds the node that is cheapest to clear for one ask, and the fewest pods that must leave it."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shim.core.asks import Ask, Grants
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.preemption.departures import footprint
from shim.core.preemption.victims import Bundle, cost, is_surplus
from shim.core.verdicts import Verdict
from shim.model.resources import DEVICES_SUFFIX, Resources, add_into
from shim.ranking import Rank

# A round looks at this many nodes at most, and ends early once it has seen a few and one needs a single victim.
NODES_PER_ROUND = 64
FEW_NODES = 4
TRIALS_PER_ROUND = 4
# Where this many nodes were no good even without their pods, the cause lies elsewhere.
MAX_FRUITLESS_TRIALS = 200


class Chooser(Protocol):
    def may_take(self, ask: Ask) -> bool: ...

    def take(self, ask: Ask) -> Bundle | None: ...


class Clearance(NamedTuple):
    node: Node
    bundles: list[Bundle]
    grants: Grants  # for the stand-in

    @property
    def victims(self) -> list[Ask]:
        return [ask for bundle in self.bundles for ask in bundle]


class _Estimate(NamedTuple):
    cost: Rank
    node: Node
    likely: list[Bundle]  # enough, going by amounts alone
    further: list[Bundle]


@dataclass
class Clearing:
    partition: Partition
    ask: Ask
    stand_in: Ask
    demand: Resources  # its size, and the least that it is charged for devices
    headroom: Resources
    going: Callable[[Node], list[Ask]]  # those that need no eviction to make way

    def search(self, nodes: Iterable[Node], chooser: Callable[[], Chooser]) -> Generator[None, None, Clearance | None]:
        """Yields between rounds, when the state may change. The result holds for the state at the return."""
        fruitless = 0
        todo = iter(nodes)
        while fruitless < MAX_FRUITLESS_TRIALS:
            estimates, looked = [], 0
            for node in todo:
                looked += 1
                if self.partition.nodes.slots[node.index] is node and (estimate := self._estimate(node, chooser())):
                    estimates.append(estimate)
                enough = len(estimates) >= FEW_NODES and any(len(each.likely) <= 1 for each in estimates)
                if enough or looked == NODES_PER_ROUND:
                    break
            if not looked:
                break
            best, failures = self._best_of(sorted(estimates, key=lambda each: each.cost))
            if best:
                return best
            fruitless += failures
            yield
        return None

    def without_victims(self, node: Node) -> Clearance | None:
        return None if self._shortfall(node) else self._try(_Estimate((), node, [], []))

    def _best_of(self, estimates: list[_Estimate]) -> tuple[Clearance | None, int]:
        found: list[tuple[Rank, Clearance]] = []
        failures = 0
        for estimate in estimates:
            if found and (len(found) == TRIALS_PER_ROUND or found[0][0] <= estimate.cost):
                break
            if clearance := self._try(estimate):
                found.append((cost(clearance.victims), clearance))
                found.sort(key=lambda pair: pair[0])
            else:
                failures += 1
        return found[0][1] if found else None, failures

    def _shortfall(self, node: Node) -> dict[str, int]:
        """Of the resources that the node lists. Whether devices are short only a trial can tell."""
        free = {name: node.free(name) for name in self.ask.resources if name in node.capacity or "/" not in name}
        for other in self.going(node):
            for name in free:
                free[name] += other.resources.get(name, 0)
        return {name: self.ask.resources[name] - left for name, left in free.items() if self.ask.resources[name] > left}

    def _estimate(self, node: Node, chooser: Chooser) -> _Estimate | None:
        going = self.going(node)
        candidates = [other for other in node.asks.values() if chooser.may_take(other) and other not in going]
        if not candidates:
            return None
        short = self._shortfall(node)
        holders = self.partition.placer.devices.holders(self.ask, node)
        devices = {name: amount for name, amount in self.demand.items() if holders and name.endswith(DEVICES_SUFFIX)}

        def relief(other: Ask) -> float:
            frees = footprint(other) if other in holders else other.resources
            shares = sum(min(1, frees.get(name, 0) / amount) for name, amount in (short | devices).items())
            return shares + (other in holders)

        def order(other: Ask) -> Rank:
            opted_out, priority, _, *rest = cost([other])
            return (not relief(other), opted_out, not is_surplus(other), priority, -relief(other), *rest)

        likely: list[Bundle] = []
        further: list[Bundle] = []
        missing = short | devices
        for other in sorted(candidates, key=order):
            if bundle := chooser.take(other):
                (likely if not likely or any(amount > 0 for amount in missing.values()) else further).append(bundle)
                for ask in bundle:
                    if ask.node is node:
                        add_into(missing, footprint(ask), -1)
        if not likely or any(missing.get(name, 0) > 0 for name in short):
            return None
        return _Estimate(cost(ask for bundle in likely for ask in bundle), node, likely, further)

    def _try(self, estimate: _Estimate) -> Clearance | None:
        ledger, node = self.partition.ledger, estimate.node
        with ledger.trial():
            for other in self.going(node):
                ledger.suppose_evicted(other)
            evicted = {index: self._evict(bundle) for index, bundle in enumerate(estimate.likely)}
            if not self._fits(node):
                evicted |= {index: self._evict(bundle) for index, bundle in enumerate(estimate.further, len(evicted))}
                if not estimate.further or not self._fits(node):
                    return None
            bundles = [*estimate.likely, *estimate.further]
            for index in reversed(list(evicted)):
                with ledger.trial() as reprieve:
                    for place in evicted[index]:
                        ledger.suppose_back(*place)
                    if self._fits(node):
                        reprieve.keep()
                        del evicted[index]
            placer = self.partition.placer
            kept = placer.find(self.stand_in, self.headroom, placer.only(node))
            return Clearance(node, [bundles[i] for i in evicted], {} if isinstance(kept, Verdict) else kept.grants)

    def _evict(self, bundle: Bundle) -> list[tuple[Ask, Node, Grants]]:
        places = [(ask, ask.node, ask.grants) for ask in bundle if ask.node]
        for ask, _, _ in places:
            self.partition.ledger.suppose_evicted(ask)
        return places

    def _fits(self, node: Node) -> bool:
        placer = self.partition.placer
        return not isinstance(placer.find(self.ask, self.headroom, placer.only(node)), Verdict)
