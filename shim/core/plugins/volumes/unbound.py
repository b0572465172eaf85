"""Claims that wait for their first pod: each takes a free volume on the pod's node, or has one provisioned there."""

from collections import Counter

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.volumes import hints
from shim.core.plugins.volumes.hints import claim_cause
from shim.core.plugins.volumes.storage import Storage
from shim.core.plugins.volumes.supply import ClaimKind, SizeIndex
from shim.core.plugins.volumes.topology import VolumeTopology, label_hints
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import Hint
from shim.core.state.nodes import Mask, Node
from shim.model.volumes import StorageClass, VolumeChoice, VolumeClaim, reaches

# Capacity for a new volume to grow is preferred up to this point, and beyond it the node sort policy decides.
GROWTH_FACTORS = (2, 4, 8)


class UnboundClaims:
    def __init__(self, storage: Storage, topology: VolumeTopology) -> None:
        self._storage, self._topology = storage, topology

    def filter(self, claims: list[VolumeClaim], candidates: Candidates) -> None:
        # Of claims that compete for the same volumes, the second largest needs two that fit it, and so on.
        ranks: Counter[ClaimKind] = Counter()
        for claim in sorted(claims, key=lambda claim: -claim.size):
            if (node := self._chosen_node(claim)) is not None:
                self._filter_by_selected_node(claim, node, candidates)
            elif volume := self._chosen_volume(claim):
                self._filter_by_volume(claim, volume, candidates)
            else:
                kind = ClaimKind.of(claim)
                has_volume = self._storage.free.index(kind).mask(claim.size, ranks[kind])
                self._filter_bindable(claim, has_volume, candidates)
                ranks[kind] += 1

    def score(self, claims: list[VolumeClaim], candidates: Candidates) -> None:
        for claim in claims:
            if (capacities := self._capacities(self._storage.classes[claim.class_name])) is not None:
                has_volume = self._storage.free.index(ClaimKind.of(claim)).mask(claim.size)
                ample = [has_volume | capacities.mask(factor * claim.size) for factor in GROWTH_FACTORS]
                candidates.score(Tier.STORAGE_CAPACITY, np.sum(ample, axis=0, dtype=np.float64))

    def choose(self, claims: list[VolumeClaim], node: Node) -> tuple[VolumeChoice, ...] | Cause:
        """The smallest claim picks first, so that large volumes are left for large claims."""
        choices: list[VolumeChoice] = []
        for claim in sorted(claims, key=lambda claim: claim.size):
            choice = self._choose(claim, node, taken=[choice.volume for choice in choices])
            if choice is None:
                return self._cause(claim, "volume-unavailable", "no volume is left after the pod's other claims")
            choices.append(choice)
        return tuple(choices)

    def _chosen_node(self, claim: VolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned."""
        assumption = self._storage.assumption(claim.metadata.key)
        if claim.selected_node is None and assumption and not assumption.choice.volume:
            return assumption.node
        return claim.selected_node

    def _chosen_volume(self, claim: VolumeClaim) -> str:
        if assumption := self._storage.assumption(claim.metadata.key):
            return assumption.choice.volume
        volume = self._storage.pre_bound(claim)
        return volume.metadata.name if volume else ""

    def _filter_by_selected_node(self, claim: VolumeClaim, node: str, candidates: Candidates) -> None:
        key = claim.metadata.key
        cause = claim_cause("volume-selected-node", key, f"being provisioned for node {node}")
        candidates.keep(self._topology.named([node]), cause)
        if not self._storage.assumption(key):
            self._filter_bindable(claim, self._topology.named([]), candidates)

    def _filter_by_volume(self, claim: VolumeClaim, name: str, candidates: Candidates) -> None:
        key, volume = claim.metadata.key, self._storage.volumes.get(name)
        changed = hints.changed("PersistentVolume", name)
        if volume and (volume.free or volume.is_for(claim)):
            text = f"volume {name} cannot be reached"
            cause = claim_cause("volume-node-affinity", key, text, changed, *label_hints(volume.reach))
            candidates.keep(self._topology.mask(volume.reach), cause)
        else:
            candidates.block(claim_cause("volume-unavailable", key, f"volume {name} is no longer free", changed))

    def _filter_bindable(self, claim: VolumeClaim, has_volume: Mask, candidates: Candidates) -> None:
        """Keep the nodes that offer a free volume, and those for which one can be provisioned."""
        storage_class = self._storage.classes[claim.class_name]
        if not storage_class.provisions:
            candidates.keep(has_volume, self._cause(claim, "volume-unavailable", "no free volume fits"))
            return
        if storage_class.allowed_topologies:
            text = f"outside the allowed topologies of storage class {claim.class_name}"
            candidates.keep(
                has_volume | self._topology.mask(storage_class.reach), self._cause(claim, "volume-topology", text)
            )
        if (capacities := self._capacities(storage_class)) is not None:
            cause = self._cause(claim, "volume-capacity", "not enough storage capacity")
            candidates.keep(has_volume | capacities.mask(claim.size), cause)

    def _choose(self, claim: VolumeClaim, node: Node, taken: list[str]) -> VolumeChoice | None:
        key, uid = claim.metadata.key, claim.metadata.uid
        assumption = self._storage.assumption(key)
        if self._chosen_node(claim) is not None:
            return (
                VolumeChoice(key, uid, "", assumption.choice.capacity) if assumption else self._provision(claim, node)
            )
        free = self._storage.free.index(ClaimKind.of(claim))
        if volume := self._chosen_volume(claim) or free.smallest(node, claim.size, taken):
            return VolumeChoice(key, uid, volume)
        return self._provision(claim, node)

    def _provision(self, claim: VolumeClaim, node: Node) -> VolumeChoice | None:
        storage_class = self._storage.classes[claim.class_name]
        if not storage_class.provisions or not reaches(storage_class.reach, node.facts.labels):
            return None
        capacities = self._capacities(storage_class)
        capacity = "" if capacities is None else capacities.smallest(node, claim.size)
        return None if capacity is None else VolumeChoice(claim.metadata.key, claim.metadata.uid, "", capacity)

    def _capacities(self, storage_class: StorageClass) -> SizeIndex | None:
        """`None` unless the class's driver reports its capacity."""
        driver = self._storage.drivers.get(storage_class.provisioner)
        if driver and driver.spec.storage_capacity:
            return self._storage.capacities.index(storage_class.metadata.name)
        return None

    def _cause(self, claim: VolumeClaim, code: str, text: str) -> Cause:
        storage_class = self._storage.classes[claim.class_name]
        waits: list[Hint] = [
            hints.changed("StorageClass", claim.class_name),
            hints.volume_freed(claim.class_name),
            *self._storage.free.index(ClaimKind.of(claim)).label_hints(),
            *label_hints(storage_class.reach),
        ]
        if (capacities := self._capacities(storage_class)) is not None:
            driver = hints.changed("CSIDriver", storage_class.provisioner)
            waits += [driver, hints.capacity_grown(claim.class_name), *capacities.label_hints()]
        return claim_cause(code, claim.metadata.key, text, *waits)
