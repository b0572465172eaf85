"""Nodes for gangs, and for pods that mind other nodes: add nodes until the scheduler's own attempt succeeds."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from shim.core.actions.allocate import Refused, place
from shim.core.gangs.fitting import Misfit, by_subgroup
from shim.core.simulation.scaling.node_plan import LATER, MAX_ENTANGLED, NodePlan, PlannedNode
from shim.core.simulation.scaling.shapes import PodShape, Shapes
from shim.core.simulation.scaling.supply import NodeSupply, Usage, device_count
from shim.core.state.asks import Ask, Grants, footprint
from shim.core.state.pod_groups import pod_group_of
from shim.model.resources import add_into
from shim.model.scaling import Offer
from shim.model.selectors import HOSTNAME_LABEL

# The capacity that is left on planned nodes is looked for among this many of the latest.
OPEN_NODES = 16


@dataclass(slots=True)
class Assignment:
    """Where the members would go, by the nodes' names, and what their queues would be charged."""

    places: list[tuple[Ask, str, Grants]] = field(default_factory=list)
    added: dict[str, Offer] = field(default_factory=dict)
    charge: dict[str, int] = field(default_factory=dict)


class GroupPlanner:
    def __init__(self, plan: NodePlan, supply: NodeSupply, shapes: Shapes) -> None:
        self._plan, self._supply, self._shapes = plan, supply, shapes
        self.existing: dict[str, PlannedNode] = {}
        self.planned: dict[str, PlannedNode] = {}
        self._entangled: dict[PlannedNode, None] = {}
        self._entangled_pods = 0

    def find(self, members: list[Ask]) -> Assignment | str:
        """Or why no nodes would do. The plan stays as it is."""
        entangled = any(self._shapes.of[member].entangled for member in members)
        if entangled and self._entangled_pods >= MAX_ENTANGLED:
            return LATER
        latest = islice(reversed(self.planned.values()), OPEN_NODES)
        samples = [shape.sample for shape in dict.fromkeys(self._shapes.of[member] for member in members)]
        usable = [planned for planned in latest if any(_has_capacity(planned, sample) for sample in samples)]
        for planned in (*self.existing.values(), *(self._entangled if entangled else ()), *usable):
            self._plan.restore(planned)
        self._plan.restore_sharing()
        with self._plan.partition.transaction.checkpoint():
            found = self._grow(members)
        if isinstance(found, str) or self._plan.may_share_more:
            return found
        on_new_nodes = (each for each in found.places if each[1] in found.added or each[1] in self.planned)
        return LATER if any(self._plan.shares(name, grants) for _, name, grants in on_new_nodes) else found

    def adopt(self, assignment: Assignment) -> None:
        """Added nodes that got no member are left out."""
        for ask, name, grants in assignment.places:
            planned = self.planned.get(name) or self.existing.get(name)
            if planned is None:
                planned = PlannedNode(name, assignment.added.get(name))
                (self.planned if planned.offer else self.existing)[name] = planned
                if planned.offer:
                    self._supply.take(planned.offer)
            self._plan.assign(planned, ask, grants)
            if self._shapes.of[ask].entangled:
                self._entangled[planned] = None
                self._entangled_pods += 1
        offers = [(ask, planned.offer) for ask, name, _ in assignment.places if (planned := self.planned.get(name))]
        # A member whose own node exists still waits for those of the others.
        if awaited := next((offer for _, offer in offers if offer), None):
            own = dict(offers)
            for ask, _, _ in assignment.places:
                self._plan.serve(own.get(ask) or awaited, [ask])

    def _grow(self, members: list[Ask]) -> Assignment | str:
        assignment, supply = Assignment(), self._supply.copy()
        in_vain: Counter[tuple[PodShape, str]] = Counter()  # nodes added since a shape last got further, by group
        furthest = -1
        while isinstance(outcome := place(self._plan.partition, pod_group_of(members[0]), members[0]), Refused):
            misfit = outcome.misfit
            self._plan.steps += misfit.tries
            shape = self._shapes.of.get(misfit.member)
            if outcome.diagnosis.quota or shape is None:
                return outcome.diagnosis.describe(misfit.member)
            if misfit.placed > furthest:
                furthest = misfit.placed
                in_vain.clear()
            alike, unplaced = self._unplaced(members, misfit)
            untried = [each for each in shape.offers if in_vain[shape, each.group] < _nodes_for(alike, shape, each)]
            if not (offers := supply.first_choice(untried)):
                return _dead_end(shape, supply, untried, misfit)
            offer = min(offers, key=lambda offer: _waste(unplaced, shape, offer, supply))
            for _ in range(min(_nodes_for(unplaced, shape, offer), supply.upcoming(offer) or supply.left(offer))):
                supply.take(offer)
                assignment.added[self._plan.add_node(offer).name] = offer
                in_vain[shape, offer.group] += 1
        self._plan.steps += len(members)
        for ask in outcome.asks:
            assert ask.node
            assignment.places.append((ask, ask.node.name, ask.grants))
            add_into(assignment.charge, footprint(ask))
        return assignment

    def _unplaced(self, members: list[Ask], misfit: Misfit) -> tuple[int, int]:
        """How many members the misfit's task group has, and how many of them found no node."""
        before = 0
        for name, alike in by_subgroup(self._plan.partition, members).items():
            if name == misfit.member.task_group:
                break
            before += len(alike)
        return len(alike), max(1, min(len(alike), before + len(alike) - misfit.placed))


def _has_capacity(planned: PlannedNode, ask: Ask) -> bool:
    allocatable = planned.offer.allocatable if planned.offer else {}
    return all(ask.resources.get(name, 0) <= total - planned.used.get(name, 0) for name, total in allocatable.items())


def _nodes_for(count: int, shape: PodShape, offer: Offer) -> int:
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


def _waste(count: int, shape: PodShape, offer: Offer, supply: NodeSupply) -> tuple[bool, float]:
    """A group that can supply all the nodes goes before one that cannot."""
    usage, nodes = Usage(), _nodes_for(count, shape, offer)
    usage.add(shape.sample.resources, shape.devices, count)
    return supply.left(offer) < nodes, usage.waste(offer, nodes)


def _dead_end(shape: PodShape, supply: NodeSupply, untried: list[Offer], misfit: Misfit) -> str:
    spent = [offer for offer in shape.offers if not supply.left(offer)] or untried
    return shape.hopeless or supply.shortage(spent) or f"new nodes would not help: {_last_cause(misfit)}"


def _last_cause(misfit: Misfit) -> str:
    return ", ".join(cause.describe(misfit.member) for cause in misfit.diagnosis.causes[-3:])
