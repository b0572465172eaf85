"""Pods, nodes and the other core objects, cut down to the fields that scheduling reads."""

from datetime import datetime

from shim.model.meta import Int32, Int64, KubeObject, Slim
from shim.model.rules import Affinity, HostPort, SpreadConstraint
from shim.model.selectors import Taint, Toleration
from shim.model.volumes import PodVolume

Quantities = dict[str, str]


class Named(Slim, frozen=True):
    name: str = ""


class Condition(Slim, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Requirements(Slim, frozen=True):
    requests: Quantities = {}
    claims: tuple[Named, ...] = ()


class PodRequirements(Requirements, frozen=True):
    limits: Quantities = {}


class SeccompProfile(Slim, frozen=True):
    type: str = ""


class CgroupOptions(Slim, frozen=True):
    mount_mode: str = ""


class SecurityContext(Slim, frozen=True):
    seccomp_profile: SeccompProfile | None = None
    cgroup_options: CgroupOptions | None = None


class PodSecurityContext(Slim, frozen=True):
    seccomp_profile: SeccompProfile | None = None


class RestartRule(Slim, frozen=True):
    action: str = ""


class VolumeMount(Slim, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(Slim, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""
    ports: tuple[HostPort, ...] = ()
    image: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    security_context: SecurityContext | None = None
    host_cgroup_namespace: bool | None = None


class Termination(Slim, frozen=True):
    finished_at: datetime | None = None


class ContainerState(Slim, frozen=True):
    terminated: Termination | None = None


class ContainerStatus(Slim, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities = {}
    state: ContainerState = ContainerState()


class ClaimReference(Slim, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Slim, frozen=True):
    pod_group_name: str = ""


class PodSpec(Slim, frozen=True):
    scheduler_name: str = ""
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: PodRequirements = PodRequirements()
    overhead: Quantities = {}
    priority: Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()
    image_pull_secrets: tuple[Named, ...] = ()
    active_deadline_seconds: Int64 = 0
    host_network: bool = False
    host_users: bool = True
    pod_network: str = ""
    security_context: PodSecurityContext | None = None
    scheduling_group: SchedulingGroup = SchedulingGroup()


class Footprint(Slim, frozen=True):
    """Of one resource: a mapping has a quantity, and an overhead the other two."""

    name: str = ""
    quantity: str = "0"
    per_pod: str = "0"
    per_container: str = "0"


class ClaimFootprint(Slim, frozen=True):
    """What a claim's devices take of the node's own resources, as Kubernetes 1.37 records it."""

    containers: tuple[str, ...] = ()
    mapping: tuple[Footprint, ...] = ()
    overhead: tuple[Footprint, ...] = ()


class ExtraResources(Slim, frozen=True):
    """The same in Kubernetes 1.38, for one container or, without a name, for the pod."""

    container_name: str = ""
    requests: Quantities = {}


class PodStatus(Slim, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimReference, ...] = ()
    extended_resource_claim_status: ClaimReference | None = None
    allocated_resources: Quantities = {}
    resources: Requirements | None = None
    node_allocatable_resource_claim_statuses: tuple[ClaimFootprint, ...] = ()
    extra_node_allocatable_resources: tuple[ExtraResources, ...] = ()


class Pod(KubeObject, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None


class NodePreemption(Slim, frozen=True):
    disable_resize_preemption: tuple[str, ...] = ()  # the controllers that have asked for that


class NodeSpec(Slim, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    pod_preemption_policy: NodePreemption = NodePreemption()


class NodeStatus(Slim, frozen=True):
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(KubeObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def readiness(self) -> str:
        """The status of its Ready condition, or empty if it has none."""
        return next((condition.status for condition in self.status.conditions if condition.type == "Ready"), "")

    @property
    def is_ready(self) -> bool:
        return self.readiness == "True"


class ConfigMap(KubeObject, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class PriorityClass(KubeObject, frozen=True):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""
