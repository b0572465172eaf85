"""The kinds of object that ykshim reads or writes, and where the API serves them."""

from dataclasses import dataclass, replace
from urllib.parse import quote


@dataclass(frozen=True)
class Kind:
    name: str
    group_version: str
    plural: str
    namespaced: bool
    fallbacks: tuple[str, ...] = ()
    """Group versions under which older releases serve the same kind, newest first."""

    @property
    def group(self) -> str:
        return self.group_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """The name that kubectl and RBAC messages use, such as `resourceclaims.resource.k8s.io`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def root(self) -> str:
        """The path of the group version, which lists the resources that it serves."""
        return f"/apis/{self.group_version}" if "/" in self.group_version else f"/api/{self.group_version}"

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        path = self.root
        if namespace and self.namespaced:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path

    def path_of(self, key: str, subresource: str = "") -> str:
        namespace, _, name = key.rpartition("/")
        return self.path(namespace, name, subresource)

    def versions(self) -> tuple["Kind", ...]:
        """This kind at each of its group versions, in order of preference."""
        return (self, *(replace(self, group_version=version, fallbacks=()) for version in self.fallbacks))


POD = Kind("Pod", "v1", "pods", namespaced=True)
NODE = Kind("Node", "v1", "nodes", namespaced=False)
NAMESPACE = Kind("Namespace", "v1", "namespaces", namespaced=False)
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps", namespaced=True)
EVENT = Kind("Event", "v1", "events", namespaced=True)
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases", namespaced=True)
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", namespaced=False)
DISRUPTION_BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", namespaced=True)

PERSISTENT_VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes", namespaced=False)
VOLUME_CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", namespaced=True)
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io/v1", "storageclasses", namespaced=False)
CSI_NODE = Kind("CSINode", "storage.k8s.io/v1", "csinodes", namespaced=False)
CSI_DRIVER = Kind("CSIDriver", "storage.k8s.io/v1", "csidrivers", namespaced=False)
STORAGE_CAPACITY = Kind("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", namespaced=True)
VOLUME_ATTACHMENT = Kind("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", namespaced=False)

DEVICE_CLASS = Kind("DeviceClass", "resource.k8s.io/v1", "deviceclasses", namespaced=False)
RESOURCE_SLICE = Kind("ResourceSlice", "resource.k8s.io/v1", "resourceslices", namespaced=False)
RESOURCE_CLAIM = Kind("ResourceClaim", "resource.k8s.io/v1", "resourceclaims", namespaced=True)
CLAIM_TEMPLATE = Kind("ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates", namespaced=True)
DEVICE_TAINT_RULE = Kind(
    "DeviceTaintRule",
    "resource.k8s.io/v1",
    "devicetaintrules",
    namespaced=False,
    fallbacks=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
)

JOB = Kind("Job", "batch/v1", "jobs", namespaced=True)
JOB_SET = Kind("JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets", namespaced=True)
LEADER_WORKER_SET = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets", namespaced=True)
POD_GROUP = Kind(
    "PodGroup",
    "scheduling.k8s.io/v1beta1",
    "podgroups",
    namespaced=True,
    fallbacks=("scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"),
)
COMPOSITE_POD_GROUP = Kind(
    "CompositePodGroup",
    "scheduling.k8s.io/v1beta1",
    "compositepodgroups",
    namespaced=True,
    fallbacks=("scheduling.k8s.io/v1alpha3",),
)
# Their manifests say PodGroup too.
COSCHEDULING_POD_GROUP = Kind(
    "scheduler-plugins PodGroup", "scheduling.x-k8s.io/v1alpha1", "podgroups", namespaced=True
)
VOLCANO_POD_GROUP = Kind("Volcano PodGroup", "scheduling.volcano.sh/v1beta1", "podgroups", namespaced=True)

BY_NAME = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, Kind)}


def name_of(kind: str, api_version: str) -> str:
    """What a manifest's kind is called here. Another project's kind of the same name gets its group as a suffix."""
    group = api_version.rpartition("/")[0]
    if kind not in (JOB.name, POD_GROUP.name) or group in ("", BY_NAME[kind].group):
        return kind
    known = (each for each in (COSCHEDULING_POD_GROUP, VOLCANO_POD_GROUP) if each.group == group)
    return next((each.name for each in known if kind == POD_GROUP.name), f"{kind}.{group}")
