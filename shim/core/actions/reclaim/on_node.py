"""Finds the node that is cheapest to clear for one ask, and the fewest pods that must leave it."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shim.core.actions.reclaim.victims import Bundle, Selection, pods_of, relief
from shim.core.partition import Partition
from shim.core.plugins.candidates import Candidates
from shim.core.state.asks import Ask, Grants
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.nodes import Node
from shim.model.resources import Resources, add_into
from shim.util.ranking import Rank

# A round weighs about this many pods, and ends early once it has a few nodes and one of them is good enough.
PODS_PER_ROUND = 256
FEW_NODES = 3
MAX_NODES_PER_ROUND = 32
SUCCESSES_PER_ROUND = 4
# Where this many nodes were no good even without their pods, the cause probably lies elsewhere.
MAX_FRUITLESS_NODES = 128


class NodeVictims(NamedTuple):
    node: Node
    bundles: list[Bundle]
    going: list[Ask]  # it also counts on these, which need no eviction
    grants: Grants  # for the placeholder


class _Estimate(NamedTuple):
    cost: Rank
    node: Node
    going: list[Ask]
    candidates: list[Ask]  # the cheapest first
    likely: list[Bundle]  # enough, going by amounts alone


@dataclass
class NodeSearch:
    partition: Partition
    ask: Ask
    placeholder: Ask
    headroom: Resources
    going: Callable[[Node], list[Ask]]  # those that need no eviction to make way
    good_enough: int  # a number of victims

    def search(
        self, nodes: Iterable[Node], selection: Callable[[], Selection]
    ) -> Generator[None, None, NodeVictims | None]:
        """Yields between rounds, when the state may change. The result holds for the state at the return."""
        todo, fruitless = iter(nodes), 0
        while fruitless < MAX_FRUITLESS_NODES:
            estimates, more = self._round(todo, selection)
            if (best := self._best_of(estimates, selection)) or not more:
                return best
            fruitless += len(estimates)
            yield
        return None

    def without_victims(self, node: Node) -> NodeVictims | None:
        going = self.going(node)
        return None if self._shortfall(node, going) else self._try(node, going, [])

    def _round(self, todo: Iterator[Node], selection: Callable[[], Selection]) -> tuple[list[_Estimate], bool]:
        """Estimates for the next nodes, and whether there may be more."""
        devices = self.partition.framework.devices.least_devices(self.ask)
        estimates: list[_Estimate] = []
        weighed, good = 0, False
        for node in todo:
            weighed += 1 + len(node.asks)
            if estimate := self._estimate(node, devices, selection()):
                estimates.append(estimate)
                good = good or len(pods_of(estimate.likely)) <= self.good_enough
            if (
                (good and len(estimates) >= FEW_NODES)
                or weighed >= PODS_PER_ROUND
                or len(estimates) == MAX_NODES_PER_ROUND
            ):
                return estimates, True
        return estimates, False

    def _best_of(self, estimates: list[_Estimate], selection: Callable[[], Selection]) -> NodeVictims | None:
        found: list[tuple[Rank, NodeVictims]] = []
        for estimate in sorted(estimates, key=lambda each: each.cost):
            if found and (len(found) == SUCCESSES_PER_ROUND or found[0][0] <= estimate.cost):
                break
            node, going = estimate.node, estimate.going
            if choice := self._try(node, going, estimate.likely) or self._try_culprits(estimate, selection):
                found.append((selection().cost(pods_of(choice.bundles)), choice))
                found.sort(key=lambda pair: pair[0])
        return found[0][1] if found else None

    def _shortfall(self, node: Node, going: list[Ask]) -> dict[str, int]:
        """Of the resources that the node lists. Whether devices are short only a dry run can tell."""
        wanted = self.ask.resources
        short = {name: wanted[name] - node.free(name) for name in wanted if name in node.capacity or "/" not in name}
        for other in going:
            for name in short if other.node is node else ():
                short[name] -= other.resources.get(name, 0)
        return {name: amount for name, amount in short.items() if amount > 0}

    def _estimate(self, node: Node, devices: Resources, selection: Selection) -> _Estimate | None:
        holders = dict.fromkeys(self.partition.framework.devices.holders(self.ask, node))
        # A device that several nodes reach may be held from another.
        elsewhere = [other for other in holders if other.node is not node and other in self.partition.terminating]
        going = dict.fromkeys([*self.going(node), *elsewhere])
        others = dict.fromkeys([*node.asks.values(), *holders])
        candidates = [other for other in others if other not in going and not selection.refusal(other)]
        if not candidates or not (any(other in holders for other in (*candidates, *going)) or self._has_devices(node)):
            return None
        if self._shortfall(node, [*going, *candidates]):
            return None
        lacking = self._shortfall(node, list(going)) | (dict(devices) if holders else {})
        frees = {other: _freed_by(other, node, other in holders) for other in candidates}
        candidates.sort(key=lambda other: selection.order(other, relief(frees[other], lacking) + (other in holders)))
        likely = _enough_of(candidates, frees, lacking, selection)
        return _Estimate(selection.cost(pods_of(likely)), node, list(going), candidates, likely) if likely else None

    def _has_devices(self, node: Node) -> bool:
        devices, candidates = self.partition.framework.devices, Candidates(self.partition.nodes, self.headroom)
        return not (devices.applies_to(self.ask) and isinstance(devices.choose(self.ask, node, candidates), Cause))

    def _try_culprits(self, estimate: _Estimate, selection: Callable[[], Selection]) -> NodeVictims | None:
        """Amounts were no guide, as with a port. Those really in the way go first, before any allowance is spent."""
        node, going = estimate.node, estimate.going
        if set(pods_of(estimate.likely)).issuperset(estimate.candidates):
            return None
        singles = [[ask] for ask in estimate.candidates if not isinstance(selection().take(ask), str)]
        culprits = self._try(node, going, singles)
        if culprits is None:
            return None
        taken = map(selection().take, dict.fromkeys([*pods_of(culprits.bundles), *estimate.candidates]))
        return self._try(node, going, [bundle for bundle in taken if not isinstance(bundle, str)])

    def _try(self, node: Node, going: list[Ask], bundles: list[Bundle]) -> NodeVictims | None:
        """If the ask fits without the bundles, puts back all that it can spare, the last first."""
        transaction, framework = self.partition.transaction, self.partition.framework
        places = {ask: (ask.node, ask.grants) for ask in pods_of([going, *bundles]) if ask.node}
        needed = list(bundles)
        with transaction.checkpoint():
            for ask in places:
                transaction.evict(ask)
            framework.devices.store.assume_freed(framework.devices.reached_from(node))
            if not self._fits(node):
                return None
            for index in reversed(range(len(bundles))):
                others = set(pods_of([going, *needed[:index], *needed[index + 1 :]]))
                if self._reprieve(node, {ask: places[ask] for ask in bundles[index] if ask not in others}):
                    del needed[index]
            kept = framework.find(self.placeholder, self.headroom, framework.only(node))
        return NodeVictims(node, needed, going, {} if isinstance(kept, Diagnosis) else kept.grants)

    def _reprieve(self, node: Node, places: dict[Ask, tuple[Node, Grants]]) -> bool:
        """Puts the pods back if the ask still fits."""
        transaction, fit = self.partition.transaction, self.partition.framework.fit
        with transaction.checkpoint() as checkpoint:
            for ask, place in places.items():
                transaction.restore(ask, *place)
            if fit.has_capacity(self.ask, node) and self._has_devices(node) and self._fits(node):
                checkpoint.commit()
        return checkpoint.committed

    def _fits(self, node: Node) -> bool:
        framework = self.partition.framework
        return not isinstance(framework.find(self.ask, self.headroom, framework.only(node)), Diagnosis)


def _freed_by(ask: Ask, node: Node, holds_wanted_device: bool) -> Resources:
    return {**(ask.resources if ask.node is node else {}), **(ask.device_charge if holds_wanted_device else {})}


def _enough_of(
    candidates: list[Ask], frees: dict[Ask, Resources], lacking: Resources, selection: Selection
) -> list[Bundle]:
    """The first bundles that cover what is lacking, and at least one."""
    bundles: list[Bundle] = []
    left, uncounted = dict(lacking), dict(frees)
    for candidate in candidates:
        if bundles and all(amount <= 0 for amount in left.values()):
            break
        if not isinstance(bundle := selection.take(candidate), str):
            bundles.append(bundle)
            for ask in bundle:
                add_into(left, uncounted.pop(ask, {}), -1)
    return bundles
