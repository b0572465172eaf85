"""Nodes for pods that mind no node but their own. Each node is filled for good, largest pods first, before the next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from shim.core.plugins.candidates import Counts
from shim.core.simulation.query import Work
from shim.core.simulation.scaling.node_plan import LATER, NodePlan, PlannedNode
from shim.core.simulation.scaling.shapes import PodShape, no_template
from shim.core.simulation.scaling.supply import NodeSupply, Usage
from shim.core.state.asks import Ask, Grants
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.model.quantity import INT64_MAX
from shim.model.resources import MEMORY, VCORE, Resources
from shim.model.scaling import Offer

# With this few pods left, every group is tried for every node.
FEW_PODS = 32
# With more, a group is chosen if it wastes at most this much more than the others did when they were last tried.
TOLERANCE = 0.1
# A node counts as full once it has refused this many unrelated shapes for which it had the capacity.
MAX_REFUSALS = 16
# How many nodes one dry run may stand for.
MAX_REPEATS = 100

_DEFERRED = Diagnosis()


@dataclass(slots=True)
class _Fill:
    offer: Offer
    counts: dict[int, int] = field(default_factory=dict)  # by the number of the shape
    usage: Usage = field(default_factory=Usage)
    first_refusal: Diagnosis | None = None
    placements: list[tuple[Ask, Grants]] = field(default_factory=list)
    shares: bool = False  # it takes what other nodes reach too, so no second node can be filled alike


class BinPacking:
    def __init__(self, plan: NodePlan, supply: NodeSupply, shapes: Iterable[PodShape]) -> None:
        self._plan, self._supply = plan, supply
        self._shapes = sorted((shape for shape in shapes if shape.admitted), key=_order)
        self._left = np.array([len(shape.admitted) for shape in self._shapes], np.int64)
        self._sizes: dict[str, Counts] = {}
        self._suited: dict[str, Mask] = {}  # by group
        self._kin = np.zeros_like(self._left)
        self._last_waste: dict[str, float] = {}

    def pack(self, begun: list[PlannedNode]) -> Work[None]:
        """The capacity that is left on the `begun` nodes is used first."""
        yield from self._index()
        yield from self._plan.in_slices(begun, self._top_up)
        yield from self._plan.in_slices(self._first_shapes(), self._next_node)

    def _first_shapes(self) -> Iterator[int]:
        while self._left.any():
            yield int((self._left > 0).argmax())

    def _index(self) -> Work[None]:
        kins: dict[object, int] = {}
        for number, shape in enumerate(self._shapes):
            self._kin[number] = kins.setdefault(shape.kin, len(kins))
            for resource, amount in shape.sample.resources.items():
                if resource not in self._sizes:
                    self._sizes[resource] = np.zeros_like(self._left)
                self._sizes[resource][number] = min(amount, INT64_MAX)
            for offer in shape.offers:
                if offer.group not in self._suited:
                    self._suited[offer.group] = np.zeros(len(self._shapes), np.bool_)
                self._suited[offer.group][number] = True
            yield None

    def _top_up(self, planned: PlannedNode) -> None:
        offer = planned.offer
        if offer and self._fitting(offer, planned.used).any() and (node := self._plan.restore(planned)):
            self._plan.restore_sharing()
            self._settle(self._fill(node, offer), planned)

    def _settle(self, fill: _Fill, planned: PlannedNode) -> None:
        self._plan.serve(fill.offer, self._take(fill))
        for ask, grants in fill.placements if fill.shares else ():
            self._plan.assign(planned, ask, grants)

    def _next_node(self, first: int) -> None:
        """Find a node for a pod of the first shape, and as many more such nodes as can be filled alike."""
        shape, plan = self._shapes[first], self._plan
        plan.restore_sharing()
        while shape.admitted and not plan.waits(shape.admitted[0]):
            shape.admitted.popleft()
        self._left[first] = len(shape.admitted)
        offers = self._supply.first_choice(shape.offers)
        if not (offers and shape.admitted):
            plan.refuse(self._supply.shortage(shape.offers) or shape.hopeless, shape.admitted)
            self._left[first] = 0
        elif fill := self._least_wasteful(first, offers):
            if fill.shares:
                self._supply.take(fill.offer)
                self._settle(fill, plan.keep_blank(fill.offer))
            else:
                self._repeat(fill)

    def _repeat(self, fill: _Fill) -> None:
        supply, offer = self._supply, fill.offer
        times = min(int(self._left[number]) // count for number, count in fill.counts.items())
        for _ in range(min(times, MAX_REPEATS, supply.upcoming(offer) or supply.left(offer))):
            self._plan.steps += 1
            if asks := self._take(fill):
                supply.take(offer)
                self._plan.serve(offer, asks)

    def _least_wasteful(self, first: int, offers: list[Offer]) -> _Fill | None:
        """Waste seldom falls as the pods get fewer, so a group's last figure serves as a bound."""
        if self._left.sum() <= FEW_PODS:
            self._last_waste.clear()
        best, least = None, np.inf
        for offer in sorted(offers, key=lambda offer: self._last_waste.get(offer.group, -np.inf)):
            if least <= self._last_waste.get(offer.group, -np.inf) + TOLERANCE:
                break
            fill = self._fill(self._plan.blank(offer), offer)
            if first not in fill.counts:
                self._rule_out(first, offer, fill.first_refusal)
                continue
            waste = self._last_waste[offer.group] = fill.usage.waste(offer)
            if waste < least:
                best, least = fill, waste
        return best

    def _rule_out(self, number: int, offer: Offer, diagnosis: Diagnosis | None) -> None:
        shape = self._shapes[number]
        shape.offers = [other for other in shape.offers if other is not offer]
        causes = diagnosis.causes if diagnosis else ()
        shape.hopeless = LATER if diagnosis is _DEFERRED else no_template(causes, shape.sample)
        self._suited[offer.group][number] = False

    def _fill(self, node: Node, offer: Offer) -> _Fill:
        fill, refusals = _Fill(offer), 0
        with self._plan.partition.transaction.checkpoint():
            fitting = self._fitting(offer, node.used)
            while refusals < MAX_REFUSALS and fitting[number := int(fitting.argmax())]:
                if refusal := self._place_all(number, node, fill):
                    fill.first_refusal = fill.first_refusal or refusal
                    fitting &= self._kin != self._kin[number]
                    refusals += 1
                fitting[number] = False
                fitting &= self._with_capacity(offer, node.used)
        return fill

    def _place_all(self, number: int, node: Node, fill: _Fill) -> Diagnosis | None:
        """Gives the refusal, if it stopped for a cause other than capacity."""
        shape, plan = self._shapes[number], self._plan
        framework = plan.partition.framework
        for ask in filter(plan.waits, shape.admitted):
            if not framework.fit.has_capacity(ask, node):
                break
            plan.steps += 1
            found = framework.find(ask, {}, framework.only(node))
            if isinstance(found, Diagnosis):
                return found
            if plan.shares(node.name, found[1]):
                if not plan.may_share_more:
                    return _DEFERRED
                fill.shares = True
            plan.partition.transaction.allocate(ask, *found)
            fill.placements.append((ask, found[1]))
            fill.counts[number] = fill.counts.get(number, 0) + 1
            fill.usage.add(ask.resources, shape.devices, 1)
        return None

    def _fitting(self, offer: Offer, used: Resources) -> Mask:
        return (self._left > 0) & self._suited.get(offer.group, False) & self._with_capacity(offer, used)

    def _with_capacity(self, offer: Offer, used: Resources) -> Mask:
        """A resource that the node does not list is served by its devices, or the shape would not suit it."""
        fits = np.ones(len(self._shapes), np.bool_)
        for resource, sizes in self._sizes.items():
            if resource in offer.allocatable:
                fits &= sizes <= min(INT64_MAX, offer.allocatable[resource] - used.get(resource, 0))
        return fits

    def _take(self, fill: _Fill) -> list[Ask]:
        taken: list[Ask] = []
        for number, count in fill.counts.items():
            admitted = self._shapes[number].admitted
            first_to_last = (admitted.popleft() for _ in range(len(admitted)))
            taken += islice(filter(self._plan.waits, first_to_last), count)
            self._left[number] = len(admitted)
        return taken


def _order(shape: PodShape) -> tuple[int, ...]:
    """Choosy pods go before those that could fill up any node."""
    size = shape.sample.resources
    return -shape.priority, len(shape.offers), -shape.devices, -size.get(VCORE, 0), -size.get(MEMORY, 0)
