"""The fields of users' manifests that matter before the API server and the controllers have done their work."""

from typing import Annotated

import msgspec

from shim.kube.objects import Container, PodRequirements, PodSpec, PodStatus, Quantities
from shim.model.meta import Int32, Int64, KubeObject, Slim
from shim.model.rules import HostPort
from shim.model.selectors import Toleration
from shim.model.volumes import EphemeralSource, PodVolume, VolumeClaim, VolumeClaimSpec


class GivenRequirements(PodRequirements, frozen=True):
    """In a manifest a container's limits matter too, because they are its default requests."""


class GivenPort(HostPort, frozen=True, rename={"container_port": "containerPort"}):
    container_port: Int32 = 0


class GivenContainer(Container, frozen=True):
    resources: GivenRequirements = GivenRequirements()
    ports: tuple[GivenPort, ...] = ()


class GivenClaimSpec(VolumeClaimSpec, frozen=True):
    storage_class_name: str | None = None  # type: ignore[assignment]  # only a missing name means the default class


class GivenVolumeClaim(VolumeClaim, frozen=True):
    spec: GivenClaimSpec = GivenClaimSpec()


class GivenEphemeral(EphemeralSource, frozen=True):
    volume_claim_template: GivenVolumeClaim = GivenVolumeClaim()


class GivenVolume(PodVolume, frozen=True):
    ephemeral: GivenEphemeral | None = None


class GivenPodSpec(PodSpec, frozen=True):
    containers: tuple[GivenContainer, ...] = ()
    init_containers: tuple[GivenContainer, ...] = ()
    resources: GivenRequirements = GivenRequirements()
    priority: Int32 | None = None  # type: ignore[assignment]  # only a stored pod has one
    volumes: tuple[GivenVolume, ...] = ()
    runtime_class_name: str = ""


class GivenPod(KubeObject, frozen=True):
    spec: GivenPodSpec = GivenPodSpec()
    status: PodStatus = PodStatus()


class Ordinals(Slim, frozen=True):
    start: Int32 = 0


class ControllerSpec(Slim, frozen=True):
    """Of a Job, a Deployment, a ReplicaSet or a StatefulSet."""

    template: GivenPod
    replicas: Int32 = 1
    parallelism: Int32 = 1
    completions: Int32 | None = None
    completion_mode: str = ""
    suspend: bool = False
    active_deadline_seconds: Int64 = 0
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[GivenVolumeClaim, ...] = ()


class Controller(KubeObject, frozen=True, kw_only=True):
    spec: ControllerSpec


class Overhead(Slim, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeScheduling(Slim, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(KubeObject, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class LimitRangeItem(Slim, frozen=True):
    type: str = ""
    max: Quantities = {}
    min: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}


class LimitRangeSpec(Slim, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(KubeObject, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Scope(Slim, frozen=True):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class ScopeSelector(Slim, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Slim, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Slim, frozen=True):
    used: Quantities = {}


class ResourceQuota(KubeObject, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


_Percentage = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,3}%\Z")]


class BudgetLimits(Slim, frozen=True):
    min_available: Int32 | _Percentage | None = None
    max_unavailable: Int32 | _Percentage | None = None


class GivenBudget(KubeObject, frozen=True):
    spec: BudgetLimits = BudgetLimits()
