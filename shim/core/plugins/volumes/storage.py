"""The cluster's storage as it will be once our decisions are written."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from shim.core.plugins.volumes import hints
from shim.core.plugins.volumes.attachments import Attachments
from shim.core.plugins.volumes.supply import Capacities, ClaimKind, FreeVolumes
from shim.core.plugins.volumes.topology import Disk, VolumeTopology, disk_of, future_disk
from shim.core.state.asks import Ask
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node
from shim.model.meta import KubeObject
from shim.model.volumes import (
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
    VolumeChoice,
    VolumeClaim,
)
from shim.util.index import Index

T = TypeVar("T", bound=KubeObject)


class Assumption(NamedTuple):
    """A decision about a claim. It holds from the pod's placement until the claim is bound or the pod is removed."""

    choice: VolumeChoice
    node: str
    size: int


@dataclass(slots=True)
class _Use:
    """The placed pods of one claim, and what is counted on their behalf."""

    nodes: dict[Ask, str] = field(default_factory=dict)
    choices: dict[Ask, VolumeChoice] = field(default_factory=dict)
    assumption: Assumption | None = None
    volume: str = ""
    disk: Disk | None = None


class Storage:
    """Objects and pods may come in any order: whatever is derived from one is worked out again when it changes."""

    def __init__(self, topology: VolumeTopology, hints: RequeueHints) -> None:
        self._hints = hints
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, CsiDriver] = {}
        self.free = FreeVolumes(topology, hints)
        self.capacities = Capacities(topology, hints)
        self.attachments = Attachments(topology.nodes, hints)
        self._uses: dict[str, _Use] = {}
        self._volume_attachments: dict[str, VolumeAttachment] = {}
        self._volumes_naming: Index[str, str] = Index()  # a claim
        self._used_through: Index[str, str] = Index()  # claims, by volume
        self._attached_through: Index[str, str] = Index()  # VolumeAttachments, by volume

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        match kind:
            case "PersistentVolumeClaim":
                _store(self.claims, key, _as(VolumeClaim, current))
                self._recount(key)
            case "PersistentVolume":
                self._update_volume(key, _as(PersistentVolume, current))
            case "StorageClass":
                _store(self.classes, key, _as(StorageClass, current))
                for claim_key in self._uses:
                    self._recount(claim_key)
            case "CSIDriver":
                _store(self.drivers, key, _as(CsiDriver, current))
            case "CSINode":
                self.attachments.update_node(key, _as(CsiNode, current))
            case "CSIStorageCapacity":
                self.capacities.update(key, _as(StorageCapacity, current))
            case "VolumeAttachment":
                self._update_attachment(key, _as(VolumeAttachment, current))
        self._hints.announce(hints.changed(kind, key))

    def use(self, key: str, ask: Ask, node: Node, choice: VolumeChoice | None) -> None:
        use = self._uses.setdefault(key, _Use())
        use.nodes[ask] = node.name
        if choice:
            use.choices[ask] = choice
        if use.disk:
            self.attachments.use(node.name, use.disk)
        self._recount(key)

    def stop_using(self, key: str, ask: Ask) -> None:
        use = self._uses[key]
        node = use.nodes.pop(ask)
        use.choices.pop(ask, None)
        if use.disk:
            self.attachments.stop_using(node, use.disk)
        self._recount(key)
        if not use.nodes:
            del self._uses[key]
            self._hints.announce(hints.claim_unused(key))

    def is_used_by_another(self, key: str, ask: Ask) -> bool:
        return key in self._uses and any(user is not ask for user in self._uses[key].nodes)

    def assumption(self, key: str) -> Assumption | None:
        return self._uses[key].assumption if key in self._uses else None

    def pre_bound(self, claim: VolumeClaim) -> PersistentVolume | None:
        """An adequate volume that names the claim."""
        for name in sorted(self._volumes_naming[claim.metadata.key]):
            volume = self.volumes[name]
            usable = volume.is_for(claim) and not volume.metadata.deletion_timestamp
            if usable and volume.size >= claim.size and ClaimKind.of(claim).is_compatible(volume):
                return volume
        return None

    def disk(self, claim: VolumeClaim) -> Disk | None:
        if volume := self.volumes.get(self._volume_name(claim)):
            return disk_of(volume)
        storage_class = self.classes.get(claim.class_name)
        return future_disk(claim.metadata.key, storage_class) if storage_class else None

    def _volume_name(self, claim: VolumeClaim) -> str:
        assumption = self.assumption(claim.metadata.key)
        return claim.spec.volume_name or (assumption.choice.volume if assumption else "")

    def _recount(self, key: str) -> None:
        use = self._uses.get(key)
        if use is None:
            return
        claim = self.claims.get(key) if use.nodes else None
        self._assume(key, use, _assumption(use, claim) if claim and not claim.bound else None)
        self._link(key, use, self._volume_name(claim) if claim else "")
        self._count(use, self.disk(claim) if claim else None)

    def _assume(self, key: str, use: _Use, assumption: Assumption | None) -> None:
        if assumption == use.assumption:
            return
        for each, sign in ((use.assumption, -1), (assumption, 1)):
            if each and each.choice.capacity:
                self.capacities.assume(each.choice.capacity, sign * each.size)
        use.assumption = assumption
        self._hints.announce(hints.changed("PersistentVolumeClaim", key))

    def _link(self, key: str, use: _Use, volume: str) -> None:
        if volume == use.volume:
            return
        if use.volume:
            self._used_through.remove(use.volume, key)
            self._reindex(use.volume)
        use.volume = volume
        if volume:
            self._used_through.add(volume, key)
            self._reindex(volume)

    def _count(self, use: _Use, disk: Disk | None) -> None:
        if disk == use.disk:
            return
        for node in use.nodes.values():
            if use.disk:
                self.attachments.stop_using(node, use.disk)
            if disk:
                self.attachments.use(node, disk)
        use.disk = disk

    def _reindex(self, name: str) -> None:
        volume = self.volumes.get(name)
        self.free.update(name, volume if volume and volume.free and not self._used_through[name] else None)

    def _update_volume(self, name: str, volume: PersistentVolume | None) -> None:
        before = _store(self.volumes, name, volume)
        if before and before.spec.claim_ref:
            self._volumes_naming.remove(before.spec.claim_ref.key, name)
        if volume and volume.spec.claim_ref:
            self._volumes_naming.add(volume.spec.claim_ref.key, name)
        for each in (before, volume):
            if each and each.spec.claim_ref:
                self._hints.announce(hints.changed("PersistentVolumeClaim", each.spec.claim_ref.key))
        self._reindex(name)
        for key in list(self._used_through[name]):
            self._recount(key)
        for key in self._attached_through[name]:
            attachment = self._volume_attachments[key]
            self._reattach(_attached(attachment, before), _attached(attachment, volume))

    def _update_attachment(self, key: str, attachment: VolumeAttachment | None) -> None:
        before = _store(self._volume_attachments, key, attachment)
        was = now = None
        if before:
            name = before.spec.source.persistent_volume_name
            self._attached_through.remove(name, key)
            was = _attached(before, self.volumes.get(name))
        if attachment:
            name = attachment.spec.source.persistent_volume_name
            self._attached_through.add(name, key)
            now = _attached(attachment, self.volumes.get(name))
        self._reattach(was, now)

    def _reattach(self, was: tuple[str, Disk] | None, now: tuple[str, Disk] | None) -> None:
        if was and was != now:
            self.attachments.detach(*was)
        if now and was != now:
            self.attachments.attach(*now)


def _assumption(use: _Use, claim: VolumeClaim) -> Assumption | None:
    for ask, choice in use.choices.items():
        if choice.uid == claim.metadata.uid:
            return Assumption(choice, use.nodes[ask], claim.size)
    return None


def _attached(attachment: VolumeAttachment, volume: PersistentVolume | None) -> tuple[str, Disk] | None:
    if volume is None or volume.spec.csi is None:
        return None
    return attachment.spec.node_name, Disk(attachment.spec.attacher, volume.spec.csi.volume_handle)


def _store(objects: dict[str, T], key: str, current: T | None) -> T | None:
    """Returns what it replaced."""
    before = objects.pop(key, None)
    if current:
        objects[key] = current
    return before


def _as(of_type: type[T], current: KubeObject | None) -> T | None:
    return current if isinstance(current, of_type) else None
