"""The objects that group pods, cut down to the fields that scheduling reads."""

from datetime import datetime

from msgspec.structs import asdict, replace

from shim.kube import kinds
from shim.kube.objects import (
    ClaimReference,
    Condition,
    Container,
    Pod,
    PodSecurityContext,
    PodSpec,
    Requirements,
    RestartRule,
    SecurityContext,
    VolumeMount,
)
from shim.model.meta import KubeObject, Slim
from shim.model.rules import Affinity, SpreadConstraint
from shim.model.selectors import LabelSelector, Toleration


class Empty(Slim, frozen=True):
    pass


class GangPolicy(Slim, frozen=True):
    min_count: int = 0  # of a PodGroup
    min_group_count: int = 0  # of a CompositePodGroup


class SchedulingPolicy(Slim, frozen=True):
    gang: GangPolicy | None = None


class TopologyKey(Slim, frozen=True):
    key: str = ""


class SchedulingConstraints(Slim, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class DisruptionMode(Slim, frozen=True):
    all: Empty | None = None


class PodGroupSpec(Slim, frozen=True):
    parent_composite_pod_group_name: str = ""
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    resource_claims: tuple[ClaimReference, ...] = ()
    disruption_mode: DisruptionMode | str = ""  # a string in Kubernetes 1.36
    priority_class_name: str = ""
    priority: int = 0
    preemption_policy: str = ""

    @property
    def disrupted_together(self) -> bool:
        mode = self.disruption_mode
        return mode == "PodGroup" if isinstance(mode, str) else mode.all is not None


class PodGroupStatus(Slim, frozen=True):
    conditions: tuple[Condition, ...] = ()


class PodGroup(KubeObject, frozen=True):
    """Kubernetes' own, or a CompositePodGroup."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class PhaseStatus(Slim, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()  # only Volcano has them


class CoschedulingSpec(Slim, frozen=True):
    min_member: int = 0


class CoschedulingPodGroup(KubeObject, frozen=True):
    spec: CoschedulingSpec = CoschedulingSpec()
    status: PhaseStatus = PhaseStatus()


class NetworkTopology(Slim, frozen=True):
    mode: str = "hard"


class SubGroupPolicy(Slim, frozen=True):
    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class VolcanoSpec(Slim, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class VolcanoPodGroup(KubeObject, frozen=True):
    spec: VolcanoSpec = VolcanoSpec()
    status: PhaseStatus = PhaseStatus()


class JobSpec(Slim, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int = 0


class JobStatus(Slim, frozen=True):
    start_time: datetime | None = None
    succeeded: int = 0
    failed_indexes: str = ""


class Job(KubeObject, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class TemplateResources(Slim, frozen=True):
    """A custom resource keeps a number as it was written, and gets no default requests."""

    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}


class TemplateContainer(Slim, frozen=True):
    resources: TemplateResources = TemplateResources()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    security_context: SecurityContext | None = None
    host_cgroup_namespace: bool | None = None

    def container(self) -> Container:
        requests = {name: str(amount) for name, amount in (self.resources.limits | self.resources.requests).items()}
        return replace(Container(**asdict(self)), resources=Requirements(requests))


class TemplateSpec(Slim, frozen=True):
    containers: tuple[TemplateContainer, ...] = ()
    init_containers: tuple[TemplateContainer, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()
    host_network: bool = False
    host_users: bool = True
    pod_network: str = ""
    security_context: PodSecurityContext | None = None


class PodTemplate(KubeObject, frozen=True):
    spec: TemplateSpec = TemplateSpec()

    def pod(self) -> Pod:
        spec = replace(
            PodSpec(**asdict(self.spec)),
            containers=tuple(each.container() for each in self.spec.containers),
            init_containers=tuple(each.container() for each in self.spec.init_containers),
        )
        return Pod(self.metadata, spec)


class JobTemplateSpec(JobSpec, frozen=True):
    template: PodTemplate = PodTemplate()


class JobTemplate(KubeObject, frozen=True):
    spec: JobTemplateSpec = JobTemplateSpec()


class Dependency(Slim, frozen=True):
    name: str = ""
    status: str = ""


class ReplicatedJob(Slim, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Dependency, ...] = ()


class StartupPolicy(Slim, frozen=True):
    startup_policy_order: str = ""


class JobSetSpec(Slim, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()


class JobSet(KubeObject, frozen=True):
    spec: JobSetSpec = JobSetSpec()


class LeaderWorkerTemplate(Slim, frozen=True):
    worker_template: PodTemplate = PodTemplate()


class LeaderWorkerSetSpec(Slim, frozen=True):
    leader_worker_template: LeaderWorkerTemplate = LeaderWorkerTemplate()
    startup_policy: str = ""


class LeaderWorkerSet(KubeObject, frozen=True):
    spec: LeaderWorkerSetSpec = LeaderWorkerSetSpec()


KINDS: dict[str, type[KubeObject]] = {
    kinds.JOB.name: Job,
    kinds.JOB_SET.name: JobSet,
    kinds.LEADER_WORKER_SET.name: LeaderWorkerSet,
    kinds.POD_GROUP.name: PodGroup,
    kinds.COMPOSITE_POD_GROUP.name: PodGroup,
    kinds.COSCHEDULING_POD_GROUP.name: CoschedulingPodGroup,
    kinds.VOLCANO_POD_GROUP.name: VolcanoPodGroup,
}
