"""Nodes for gangs, and for pods that mind other nodes: add nodes until the scheduler's own attempt succeeds."""

from collections import Counter
from dataclasses import dataclass, field

from shim.core.attempts import Attempts, Refused
from shim.core.gangs.fitting import Misfit
from shim.core.simulation.scaling.shapes import Shape, Shapes
from shim.core.simulation.scaling.sketch import Berth, Sketch
from shim.core.simulation.scaling.supply import Supply, Usage, device_count
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.model.resources import add_into
from shim.model.scaling import Offer
from shim.model.selectors import HOSTNAME_LABEL

# The room that is left on planned nodes is looked for among this many of the latest.
OPEN_BERTHS = 16
# Each of these must be put back in every slice that plans another, so the rest wait for a later plan.
MAX_ENTANGLED = 250


@dataclass(slots=True)
class Seated:
    """Where the seats would go, by the nodes' names, and what their queues would be charged."""

    places: list[tuple[Ask, str, Grants]] = field(default_factory=list)
    added: dict[str, Offer] = field(default_factory=dict)
    charge: dict[str, int] = field(default_factory=dict)


class Wholes:
    def __init__(self, sketch: Sketch, supply: Supply, shapes: Shapes) -> None:
        self._sketch, self._supply, self._shapes = sketch, supply, shapes
        self._attempts = Attempts(sketch.partition)
        self.existing: dict[str, Berth] = {}
        self.planned: dict[str, Berth] = {}
        self._entangled: dict[Berth, None] = {}
        self._entangled_pods = 0

    def find(self, app: Application, seats: list[Ask]) -> Seated | str:
        """Or why no nodes would do. The plan stays as it is."""
        entangled = any(self._shapes.of[seat].entangled for seat in seats)
        if entangled and self._entangled_pods >= MAX_ENTANGLED:
            return "it depends on pods that are still without nodes, and will be planned once those have arrived"
        latest = [berth for berth, _ in zip(reversed(self.planned.values()), range(OPEN_BERTHS), strict=False)]
        samples = [shape.sample for shape in dict.fromkeys(self._shapes.of[seat] for seat in seats)]
        roomy = [berth for berth in latest if any(_has_room(berth, sample) for sample in samples)]
        for berth in (*self.existing.values(), *(self._entangled if entangled else ()), *roomy):
            self._sketch.restore(berth)
        with self._sketch.partition.transaction.checkpoint():
            return self._grow(app, seats)

    def adopt(self, seated: Seated) -> None:
        """Added nodes that got no seat are left out."""
        for ask, name, grants in seated.places:
            berth = self.planned.get(name) or self.existing.get(name)
            if berth is None:
                berth = Berth(name, seated.added.get(name))
                (self.planned if berth.offer else self.existing)[name] = berth
                if berth.offer:
                    self._supply.take(berth.offer)
            self._sketch.seat(berth, ask, grants)
            if self._shapes.of[ask].entangled:
                self._entangled[berth] = None
                self._entangled_pods += 1
        offers = [(ask, berth.offer) for ask, name, _ in seated.places if (berth := self.planned.get(name))]
        # A member whose own node exists still waits for those of the others.
        if awaited := next((offer for _, offer in offers if offer), None):
            own = dict(offers)
            for ask, _, _ in seated.places:
                self._sketch.serve(own.get(ask) or awaited, [ask])

    def _grow(self, app: Application, seats: list[Ask]) -> Seated | str:
        seated, supply = Seated(), self._supply.copy()
        in_vain: Counter[tuple[Shape, str]] = Counter()  # nodes added since a shape last got further, by group
        furthest = -1
        while isinstance(outcome := self._attempts.attempt(app, seats[0]), Refused):
            misfit = outcome.misfit
            self._sketch.steps += misfit.tries
            shape = self._shapes.of.get(misfit.seat)
            if outcome.diagnosis.quota or shape is None:
                return outcome.diagnosis.describe(misfit.seat)
            if misfit.placed > furthest:
                furthest = misfit.placed
                in_vain.clear()
            alike, unplaced = self._unplaced(seats, misfit)
            untried = [each for each in shape.offers if in_vain[shape, each.group] < _nodes_for(alike, shape, each)]
            if not (offers := supply.first_choice(untried)):
                return _dead_end(shape, supply, untried, misfit)
            offer = min(offers, key=lambda offer: _waste(unplaced, shape, offer, supply))
            for _ in range(min(_nodes_for(unplaced, shape, offer), supply.upcoming(offer) or supply.left(offer))):
                supply.take(offer)
                seated.added[self._sketch.add_node(offer).name] = offer
                in_vain[shape, offer.group] += 1
        self._sketch.steps += len(seats)
        for ask in outcome.asks:
            assert ask.node
            seated.places.append((ask, ask.node.name, ask.grants))
            add_into(seated.charge, ask.resources)
            add_into(seated.charge, ask.device_charge)
        return seated

    def _unplaced(self, seats: list[Ask], misfit: Misfit) -> tuple[int, int]:
        """How many seats the misfit's task group has, and how many of them found no node."""
        before = 0
        for name, alike in self._attempts.fitting.by_group(seats).items():
            if name == misfit.seat.task_group:
                break
            before += len(alike)
        return len(alike), max(1, min(len(alike), before + len(alike) - misfit.placed))


def _has_room(berth: Berth, ask: Ask) -> bool:
    allocatable = berth.offer.allocatable if berth.offer else {}
    return all(ask.resources.get(name, 0) <= total - berth.used.get(name, 0) for name, total in allocatable.items())


def _nodes_for(count: int, shape: Shape, offer: Offer) -> int:
    """An estimate, which errs on the low side."""
    ask = shape.sample
    repels = any(
        term.topology_key == HOSTNAME_LABEL and term.label_selector and term.label_selector.matches(ask.labels)
        for term in ask.rules.affinity.pod_anti_affinity.required
    )
    bounds = [offer.allocatable[name] // size for name, size in ask.resources.items() if name in offer.allocatable]
    if shape.devices and not shape.entangled:
        bounds.append(device_count(offer) // shape.devices)
    per_node = 1 if repels or ask.rules.host_ports else max(1, min(bounds, default=count))
    return -(-count // per_node)


def _waste(count: int, shape: Shape, offer: Offer, supply: Supply) -> tuple[bool, float]:
    """A group that can supply all the nodes goes before one that cannot."""
    usage, nodes = Usage(), _nodes_for(count, shape, offer)
    usage.add(shape.sample.resources, shape.devices, count)
    return supply.left(offer) < nodes, usage.waste(offer, nodes)


def _dead_end(shape: Shape, supply: Supply, untried: list[Offer], misfit: Misfit) -> str:
    spent = [offer for offer in shape.offers if not supply.left(offer)] or untried
    return shape.hopeless or supply.shortage(spent) or f"new nodes would not help: {_last_cause(misfit)}"


def _last_cause(misfit: Misfit) -> str:
    return ", ".join(cause.describe(misfit.seat) for cause in misfit.diagnosis.causes[-3:])
