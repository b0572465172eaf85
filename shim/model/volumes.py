"""The storage objects, and the parts of a pod's volumes, that placement reads."""

from collections.abc import Iterable

from shim.model.meta import KubeObject, Slim
from shim.model.quantity import whole
from shim.model.selectors import Labels, LabelSelector, NodeSelector, Requirement

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_LEGACY_CLASS = "volume.beta.kubernetes.io/storage-class"
_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
ANNOTATIONS = (SELECTED_NODE, BOUND_BY_CONTROLLER, _BIND_COMPLETED, _LEGACY_CLASS, _MIGRATED_PLUGINS)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"

# The nodes from which some storage can be used: those whose labels meet every requirement of any one term.
Reach = tuple[tuple[Requirement, ...], ...]
EVERYWHERE: Reach = ((),)


def reaches(reach: Reach, labels: Labels) -> bool:
    return any(all(requirement.matches(labels) for requirement in term) for term in reach)


class CloudDisk(Slim, frozen=True, rename={"volume_id": "volumeID"}):
    volume_id: str = ""


class GceDisk(Slim, frozen=True):
    pd_name: str = ""
    read_only: bool = False


class AzureDisk(Slim, frozen=True, rename={"uri": "diskURI"}):
    uri: str = ""


class IscsiTarget(Slim, frozen=True):
    iqn: str = ""
    read_only: bool = False


class RbdImage(Slim, frozen=True):
    monitors: tuple[str, ...] = ()
    pool: str = ""
    image: str = ""
    read_only: bool = False


class InTreeSources(Slim, frozen=True):
    """The built-in kinds of disk that count against the attach limit of the CSI driver which replaced them."""

    aws_elastic_block_store: CloudDisk | None = None
    gce_persistent_disk: GceDisk | None = None
    azure_disk: AzureDisk | None = None
    cinder: CloudDisk | None = None
    portworx_volume: CloudDisk | None = None


class ClaimSource(Slim, frozen=True):
    claim_name: str = ""


class EphemeralSource(Slim, frozen=True):
    """Its template is left out: a controller makes the claim, and placement reads that."""


class LocalSource(Slim, frozen=True):
    medium: str = ""


class PodCertificate(Slim, frozen=True):
    key_type: str = ""


class Projection(Slim, frozen=True):
    pod_certificate: PodCertificate | None = None


class ProjectedSource(Slim, frozen=True):
    sources: tuple[Projection, ...] | None = None  # the API sends null for none


class PodVolume(InTreeSources, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    iscsi: IscsiTarget | None = None
    rbd: RbdImage | None = None
    host_path: LocalSource | None = None
    empty_dir: LocalSource | None = None
    projected: ProjectedSource | None = None


def scheduling_volumes(volumes: Iterable[PodVolume]) -> tuple[PodVolume, ...]:
    """Those that can keep a pod off a node."""
    return tuple(
        [it for it in volumes if not (it.projected or it.host_path or it.empty_dir or it == PodVolume(name=it.name))]
    )


class Size(Slim, frozen=True):
    storage: str = "0"

    def __post_init__(self) -> None:
        whole(self.storage)  # A malformed size fails the decoding, not a later decision.


class Phase(Slim, frozen=True):
    phase: str = ""


class ClaimResources(Slim, frozen=True):
    requests: Size = Size()


class VolumeClaimSpec(Slim, frozen=True):
    access_modes: tuple[str, ...] = ()
    selector: LabelSelector = LabelSelector()
    resources: ClaimResources = ClaimResources()
    volume_name: str = ""
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class VolumeClaim(KubeObject, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_LEGACY_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return whole(self.spec.resources.requests.storage)

    @property
    def bound(self) -> bool:
        """A user may name a volume too, so only the controller's mark says that the binding is made."""
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str | None:
        return self.metadata.annotations.get(SELECTED_NODE)


class ClaimRef(Slim, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class CsiSource(Slim, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Slim, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(InTreeSources, frozen=True):
    capacity: Size = Size()
    access_modes: tuple[str, ...] = ()
    claim_ref: ClaimRef | None = None
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None


class PersistentVolume(KubeObject, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_LEGACY_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return whole(self.spec.capacity.storage)

    @property
    def free(self) -> bool:
        return self.status.phase == "Available" and not self.spec.claim_ref and not self.metadata.deletion_timestamp

    @property
    def reach(self) -> Reach:
        """Kubernetes holds a volume's affinity against labels alone, so any node meets its `matchFields`."""
        required = self.spec.node_affinity.required
        if required is None:
            return EVERYWHERE
        terms = required.node_selector_terms
        return tuple([term.match_expressions for term in terms if term.match_expressions or term.match_fields])

    def is_for(self, claim: VolumeClaim) -> bool:
        ref = self.spec.claim_ref
        return ref is not None and ref.key == claim.metadata.key and ref.uid in ("", claim.metadata.uid)


class TopologyRequirement(Slim, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Slim, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(KubeObject, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", _NO_PROVISIONER)

    @property
    def reach(self) -> Reach:
        if not self.allowed_topologies:
            return EVERYWHERE
        terms = (term.match_label_expressions for term in self.allowed_topologies)
        return tuple(tuple(Requirement(each.key, "In", each.values) for each in term) for term in terms if term)


class AttachLimit(Slim, frozen=True):
    count: int | None = None


class NodeDriver(Slim, frozen=True):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Slim, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None  # the API sends null for none


class CsiNode(KubeObject, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that says."""
        return {
            each.name: each.allocatable.count for each in self.spec.drivers or () if each.allocatable.count is not None
        }

    @property
    def drivers(self) -> list[str]:
        return [each.name for each in self.spec.drivers or ()]

    @property
    def migrated_plugins(self) -> list[str]:
        return [name for name in self.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",") if name]


class CsiDriverSpec(Slim, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(KubeObject, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()


class StorageCapacity(KubeObject, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None

    def __post_init__(self) -> None:
        for size in filter(None, (self.capacity, self.maximum_volume_size)):
            whole(size)

    @property
    def reach(self) -> Reach:
        return () if self.node_topology is None else (self.node_topology.requirements(),)


class AttachmentSource(Slim, frozen=True):
    persistent_volume_name: str = ""


class VolumeAttachmentSpec(Slim, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(KubeObject, frozen=True):
    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()


KINDS: dict[str, type[KubeObject]] = {
    "PersistentVolume": PersistentVolume,
    "PersistentVolumeClaim": VolumeClaim,
    "StorageClass": StorageClass,
    "CSINode": CsiNode,
    "CSIDriver": CsiDriver,
    "CSIStorageCapacity": StorageCapacity,
    "VolumeAttachment": VolumeAttachment,
}


class VolumeChoice(Slim, frozen=True):
    """How one unbound claim is to get its volume."""

    claim: str  # its key
    uid: str
    volume: str = ""  # an existing one; if empty, one is provisioned for the pod's node
    capacity: str = ""  # the key of the CSIStorageCapacity that the new volume is deducted from


class VolumeGrant(Slim, frozen=True):
    choices: tuple[VolumeChoice, ...] = ()
