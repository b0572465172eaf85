"""Filters nodes by a pod's volumes, and chooses volumes for its unbound claims."""

from collections.abc import Hashable, Iterable

import numpy as np

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.plugin import Context, Plugin
from shim.core.plugins.volumes import hints
from shim.core.plugins.volumes.attachments import DiskConflicts
from shim.core.plugins.volumes.hints import claim_cause
from shim.core.plugins.volumes.storage import Storage
from shim.core.plugins.volumes.topology import (
    Disk,
    VolumeTopology,
    in_tree_disk,
    label_hints,
    migrated_reach,
    zone_reach,
)
from shim.core.plugins.volumes.unbound import UnboundClaims
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import Hint
from shim.core.state.nodes import Node
from shim.model.meta import KubeObject
from shim.model.volumes import EVERYWHERE, KINDS, PersistentVolume, VolumeClaim, VolumeGrant


class Volumes(Plugin):
    name = "volumes"
    grant_type = VolumeGrant
    kinds = KINDS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._topology = VolumeTopology(context.nodes)
        self._storage = Storage(self._topology, context.hints)
        self._unbound = UnboundClaims(self._storage, self._topology)
        self._conflicts = DiskConflicts(self._topology, context.hints)

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        self._storage.apply(key, kind, current)

    def applies_to(self, ask: Ask) -> bool:
        """Of placeholders, only that of a gang's missing member has volumes: those that the members share."""
        missing = ask.reservation is not None and not ask.reservation.overcommits
        return bool(ask.rules.volumes) and (missing or not ask.placeholder)

    def signature(self, ask: Ask) -> Hashable:
        """Pods with equal volumes use the same claims, except for ephemeral ones, which are named after the pod."""
        return ask.key if any(volume.ephemeral for volume in ask.rules.volumes) else None

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for key, ephemeral in _claim_keys(ask).items():
            if blocker := self._claim_blocker(ask, key, ephemeral) or self._binding_blocker(self._storage.claims[key]):
                candidates.block(blocker)
                return
        claims = self._claims(ask)
        for claim in claims:
            if claim.bound:
                self._filter_by_volume(claim.metadata.key, self._storage.volumes[claim.spec.volume_name], candidates)
        self._unbound.filter([claim for claim in claims if not claim.bound], candidates)
        self._conflicts.filter(ask, candidates)
        self._filter_attachable(ask, candidates)

    def score(self, ask: Ask, candidates: Candidates) -> None:
        self._unbound.score([claim for claim in self._claims(ask) if not claim.bound], candidates)

    def choose(self, ask: Ask, node: Node, candidates: Candidates) -> Cause | VolumeGrant | None:
        choices = self._unbound.choose([claim for claim in self._claims(ask) if not claim.bound], node)
        if isinstance(choices, Cause):
            return choices
        return VolumeGrant(choices) if choices else None

    def reserve(self, ask: Ask, node: Node) -> None:
        grant = ask.grants.get(self.name)
        choices = {choice.claim: choice for choice in grant.choices} if isinstance(grant, VolumeGrant) else {}
        for key in _claim_keys(ask):
            self._storage.use(key, ask, node, choices.get(key))
        for disk in _inline_disks(ask):
            self._storage.attachments.use(node.name, disk)
        self._conflicts.reserve(ask, node)

    def unreserve(self, ask: Ask, node: Node) -> None:
        for key in _claim_keys(ask):
            self._storage.stop_using(key, ask)
        for disk in _inline_disks(ask):
            self._storage.attachments.stop_using(node.name, disk)
        self._conflicts.unreserve(ask, node)

    def set_cleaned_up(self, ask: Ask, gone: bool) -> None:
        for claim in self._claims(ask):
            if claim.bound and (disk := self._storage.disk(claim)):
                self._storage.attachments.assume_detached(disk, gone)

    def claim(self, key: str) -> VolumeClaim | None:
        return self._storage.claims.get(key)

    def _claims(self, ask: Ask) -> list[VolumeClaim]:
        return [claim for key in _claim_keys(ask) if (claim := self._storage.claims.get(key))]

    def _claim_blocker(self, ask: Ask, key: str, ephemeral: bool) -> Cause | None:
        claim = self._storage.claims.get(key)
        if claim is None:
            return claim_cause("volume-claim-missing", key, "not created yet" if ephemeral else "does not exist")
        if claim.metadata.deletion_timestamp:
            return claim_cause("volume-claim-deleted", key, "being deleted")
        if ephemeral and ((owner := claim.metadata.controller) is None or owner.uid != ask.key):
            return claim_cause("volume-claim-not-owned", key, "was not created for this pod")
        if "ReadWriteOncePod" in claim.spec.access_modes and self._storage.is_used_by_another(key, ask):
            text = "ReadWriteOncePod, and in use by another pod"
            return claim_cause("volume-claim-in-use", key, text, hints.claim_unused(key))
        return None

    def _binding_blocker(self, claim: VolumeClaim) -> Cause | None:
        key, volume = claim.metadata.key, claim.spec.volume_name
        if claim.status.phase == "Lost":
            return claim_cause("volume-claim-lost", key, f"has lost its volume {volume}")
        if claim.bound:
            if volume in self._storage.volumes:
                return None
            arrival = hints.changed("PersistentVolume", volume)
            return claim_cause("volume-missing", key, f"its volume {volume} does not exist", arrival)
        if volume or not claim.class_name:
            return claim_cause("volume-claim-unbound", key, "not bound yet")
        storage_class = self._storage.classes.get(claim.class_name)
        if storage_class and storage_class.waits_for_consumer:
            return None
        text = "not bound yet" if storage_class else f"not bound, and storage class {claim.class_name} does not exist"
        return claim_cause("volume-claim-unbound", key, text, hints.changed("StorageClass", claim.class_name))

    def _filter_by_volume(self, key: str, volume: PersistentVolume, candidates: Candidates) -> None:
        name = volume.metadata.name
        changed = hints.changed("PersistentVolume", name)
        near, awaited = self._topology.mask(volume.reach), label_hints(volume.reach)
        if migration := migrated_reach(volume):
            plugin, reach = migration
            near = np.where(self._storage.attachments.having(plugin), self._topology.mask(reach), near)
            awaited += (hints.NODE_DRIVERS, *label_hints(reach))
        candidates.keep(
            near, claim_cause("volume-node-affinity", key, f"volume {name} cannot be reached", changed, *awaited)
        )
        if (zones := zone_reach(volume.metadata.labels)) != EVERYWHERE:
            cause = claim_cause("volume-zone", key, f"volume {name} is in another zone", changed, *label_hints(zones))
            candidates.keep(self._topology.mask(zones), cause)

    def _filter_attachable(self, ask: Ask, candidates: Candidates) -> None:
        by_driver: dict[str, dict[Disk, VolumeClaim | None]] = {}
        for disk in _inline_disks(ask):
            by_driver.setdefault(disk.driver, {})[disk] = None
        for claim in self._claims(ask):
            if claimed := self._storage.disk(claim):
                by_driver.setdefault(claimed.driver, {})[claimed] = claim
        for driver, disks in by_driver.items():
            claims = list(filter(None, disks.values()))
            if (known := self._storage.drivers.get(driver)) and known.spec.prevent_pod_scheduling_if_missing:
                awaited = (hints.NODE_DRIVERS, hints.changed("CSIDriver", driver))
                cause = _driver_cause("volume-driver-missing", f"driver {driver} is not installed", claims, *awaited)
                candidates.keep(self._storage.attachments.having(driver), cause)
            if (fits := self._storage.attachments.can_attach(driver, disks)) is not None:
                text, attached = f"at the attach limit of driver {driver}", [hints.disk_attached(*it) for it in disks]
                cause = _driver_cause("volume-attach-limit", text, claims, hints.slot_freed(driver), *attached)
                candidates.keep(fits, cause)


def _claim_keys(ask: Ask) -> dict[str, bool]:
    """The pod's claims, and whether each is made for it alone."""
    keys: dict[str, bool] = {}
    for volume in ask.rules.volumes:
        if volume.ephemeral:
            keys[f"{ask.namespace}/{ask.name}-{volume.name}"] = True
        elif volume.persistent_volume_claim:
            keys.setdefault(f"{ask.namespace}/{volume.persistent_volume_claim.claim_name}", False)
    return keys


def _inline_disks(ask: Ask) -> list[Disk]:
    return [disk for volume in ask.rules.volumes if (disk := in_tree_disk(volume))]


def _driver_cause(code: str, text: str, claims: Iterable[VolumeClaim], *waits: Hint) -> Cause:
    names, awaited = [], list(waits)
    for claim in claims:
        names.append(claim.metadata.name)
        awaited.append(hints.changed("PersistentVolumeClaim", claim.metadata.key))
        if not claim.bound:
            awaited.append(hints.changed("StorageClass", claim.class_name))
    subject = f"volume claim {', '.join(names)}" if names else ""
    return Cause(code, text, tuple(awaited), subject=subject)
