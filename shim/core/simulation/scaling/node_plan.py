"""A plan in the making. No dry run outlasts a pause, so each slice of work puts back only the parts that it needs."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from shim.core.partition import Partition
from shim.core.simulation.query import Work
from shim.core.state.asks import Ask, Grants
from shim.core.state.nodes import Node, NodeFacts
from shim.model.devices import DeviceGrant, ResourceSlice
from shim.model.meta import Metadata
from shim.model.resources import add_into
from shim.model.scaling import Offer
from shim.model.selectors import HOSTNAME_LABEL
from shim.model.volumes import VolumeGrant

T = TypeVar("T")

STEPS_PER_SLICE = 100
# Each pod that bears on other nodes must be put back in every slice, so the rest wait for a later plan.
MAX_ENTANGLED = 250
LATER = "it depends on pods that are still without nodes, and will be planned once those have arrived"


@dataclass(slots=True, eq=False)
class PlannedNode:
    """A node with the pods that the plan puts on it."""

    name: str
    offer: Offer | None  # none for a node that exists
    placements: list[tuple[Ask, Grants]] = field(default_factory=list)
    used: dict[str, int] = field(default_factory=dict)


class NodePlan:
    def __init__(self, partition: Partition, waiting: Iterable[Ask]) -> None:
        self.partition = partition
        self.steps = 0  # of this slice, less those that went into putting things back
        self.served: dict[str, list[str]] = {}
        self.unserved: dict[str, list[str]] = {}
        self._nodes_made = 0
        self._restored: dict[PlannedNode, Node | None] = {}
        self._blanks: dict[str, Node] = {}
        self._sharing: dict[PlannedNode, None] = {}  # those with a pod that `shares`
        self._sharing_pods = 0
        self._volume_users = Counter(
            f"{ask.namespace}/{source.claim_name}"
            for ask in waiting
            for volume in ask.rules.volumes
            if (source := volume.persistent_volume_claim)
        )
        self._known_features = frozenset[str]().union(
            *{node.facts.features for node in partition.nodes.by_name.values()}
        )

    def serve(self, offer: Offer, asks: Iterable[Ask]) -> None:
        self.served.setdefault(offer.group, []).extend(ask.key for ask in asks if not ask.reservation)

    def refuse(self, reason: str, asks: Iterable[Ask]) -> None:
        self.unserved.setdefault(reason, []).extend(ask.key for ask in asks if not ask.reservation)

    def waits(self, ask: Ask) -> bool:
        """The core goes on between slices, so a pod may since have left, changed or found a node."""
        return ask.node is None and self.partition.asks.get(ask.key) is ask

    def in_slices(self, items: Iterable[T], handle: Callable[[T], object]) -> Work[None]:
        """Each slice is a dry run. It fills the fullest nodes first, so that nodes which are not needed stay empty."""
        left, transaction = iter(items), self.partition.transaction
        for first in left:
            self.steps, self._restored, self._blanks = 0, {}, {}
            with transaction.dry_run():
                transaction.assign(self.partition.framework, fullest_first=True)
                for item in chain([first], left):
                    self.steps += 1
                    handle(item)
                    if self.steps >= STEPS_PER_SLICE:
                        break
            yield None

    def blank(self, offer: Offer) -> Node:
        """The slice's empty node of the group. Whoever fills it does so in a dry run of their own."""
        if offer.group not in self._blanks:
            self._blanks[offer.group] = self.add_node(offer)
        return self._blanks[offer.group]

    def keep_blank(self, offer: Offer) -> PlannedNode:
        """The group's empty node becomes part of the plan."""
        node = self._blanks.pop(offer.group)
        planned = PlannedNode(node.name, offer)
        self._restored[planned] = node
        return planned

    def add_node(self, offer: Offer, name: str = "") -> Node:
        partition = self.partition
        self._nodes_made += 1
        name = name or f"{offer.group}#{self._nodes_made}"  # no real node can have it
        features = self._known_features if offer.features is None else offer.features
        facts = NodeFacts(name, offer.labels | {HOSTNAME_LABEL: name}, offer.taints, features=features)
        node = partition.transaction.add_node(name, offer.allocatable, facts)
        for number, spec in enumerate(offer.slices):
            key, pool = f"{name}/{number}", replace(spec.pool, name=f"{name}/{spec.pool.name}")
            created = ResourceSlice(Metadata(key, uid=key), replace(spec, node_name=name, pool=pool))
            partition.transaction.create(partition.framework.devices, created, ResourceSlice.__name__)
        return node

    def restore(self, planned: PlannedNode) -> Node | None:
        """None if it was a real node, and has gone."""
        if planned not in self._restored:
            offer, existing = planned.offer, self.partition.nodes.by_name
            node = self._restored[planned] = self.add_node(offer, planned.name) if offer else existing.get(planned.name)
            for ask, grants in planned.placements:
                if node and self.waits(ask):
                    self.partition.transaction.allocate(ask, node, grants)
            # A slice does new work in proportion to what it put back, or else replays would take all the time.
            self.steps -= len(planned.placements) // 2
        return self._restored[planned]

    def assign(self, planned: PlannedNode, ask: Ask, grants: Grants) -> None:
        if node := self.restore(planned):
            self.partition.transaction.allocate(ask, node, grants)
        planned.placements.append((ask, grants))
        add_into(planned.used, ask.resources)
        if self.shares(planned.name, grants):
            self._sharing[planned] = None
            self._sharing_pods += planned.offer is not None

    def shares(self, node: str, grants: Grants) -> bool:
        """Whether they take a device or a volume that a pod on another new node could otherwise count on."""
        for grant in grants.values():
            if isinstance(grant, DeviceGrant):
                allocations = [each.allocation for each in (*grant.claims, grant.extended) if each]
                if any(not it.pool.startswith(f"{node}/") for each in allocations for it in each.devices.results):
                    return True
            for choice in grant.choices if isinstance(grant, VolumeGrant) else ():
                if choice.volume or choice.capacity or self._volume_users[choice.claim] > 1:
                    return True
        return False

    @property
    def may_share_more(self) -> bool:
        return self._sharing_pods < MAX_ENTANGLED

    def restore_sharing(self) -> None:
        for planned in self._sharing:
            self.restore(planned)
