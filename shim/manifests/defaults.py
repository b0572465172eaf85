"""What the API server's defaulting and admission add to pods and claims, as far as scheduling reads it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from shim.kube.objects import Pod, PriorityClass, Quantities
from shim.manifests.reading import Manifest
from shim.manifests.specs import (
    GivenContainer,
    GivenPod,
    GivenPodSpec,
    GivenRequirements,
    GivenVolumeClaim,
    LimitRange,
    RuntimeClass,
)
from shim.model.devices import ResourceClaimTemplate
from shim.model.selectors import READINESS_TAINTS, Toleration
from shim.model.volumes import StorageClass, VolumeClaim

T = TypeVar("T")

DEFAULT_SCHEDULER = "default-scheduler"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Inadmissible(Exception):
    """The API server would refuse the object."""


@dataclass
class Defaults:
    """The objects, by key, that shape a new pod. Fill it from a cluster, from manifests or from both."""

    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    storage_classes: dict[str, StorageClass] = field(default_factory=dict)
    claim_templates: dict[str, ResourceClaimTemplate] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    limit_ranges: dict[str, LimitRange] = field(default_factory=dict)

    def learn(self, manifests: Iterable[Manifest]) -> None:
        """What is known already stays. Raises UserError."""
        for manifest in manifests:
            match manifest.kind:
                case "PriorityClass":
                    self.priority_classes.setdefault(manifest.key, manifest.decode(PriorityClass))
                case "StorageClass":
                    self.storage_classes.setdefault(manifest.key, manifest.decode(StorageClass))
                case "ResourceClaimTemplate":
                    self.claim_templates.setdefault(manifest.key, manifest.decode(ResourceClaimTemplate))
                case "RuntimeClass":
                    self.runtime_classes.setdefault(manifest.key, manifest.decode(RuntimeClass))
                case "LimitRange":
                    self.limit_ranges.setdefault(manifest.key, manifest.decode(LimitRange))

    def admit_pod(self, pod: GivenPod) -> Pod:
        """Raises Inadmissible."""
        return _stored(self.with_defaults(pod), Pod)

    def with_defaults(self, pod: GivenPod) -> GivenPod:
        """Raises Inadmissible."""
        spec = pod.spec
        if spec.priority is None:
            spec = self._with_runtime(self._with_priority(spec))
        defaults = self._default_resources(pod.metadata.namespace)
        spec = replace(
            spec,
            scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER,
            containers=tuple(_container(each, spec, defaults) for each in spec.containers),
            init_containers=tuple(_container(each, spec, defaults) for each in spec.init_containers),
            tolerations=spec.tolerations + _default_tolerations(spec.tolerations),
        )
        return replace(pod, spec=_with_pod_requests(spec))

    def admit_volume_claim(self, claim: GivenVolumeClaim) -> VolumeClaim:
        if claim.spec.storage_class_name is None:
            marked = [each.metadata for each in self.storage_classes.values()]
            marked = [meta for meta in marked if meta.annotations.get(_DEFAULT_CLASS) == "true"]
            newest = max(marked, key=lambda meta: str(meta.creation_timestamp), default=None)
            claim = replace(claim, spec=replace(claim.spec, storage_class_name=newest.name if newest else ""))
        return _stored(claim, VolumeClaim)

    def _with_priority(self, spec: GivenPodSpec) -> GivenPodSpec:
        name = spec.priority_class_name
        if not name:
            defaults = (each for each in self.priority_classes.values() if each.global_default)
            chosen = min(defaults, key=lambda each: each.value, default=PriorityClass())
        elif name in self.priority_classes or name in _SYSTEM_PRIORITIES:
            chosen = self.priority_classes.get(name) or PriorityClass(value=_SYSTEM_PRIORITIES[name])
        else:
            raise Inadmissible(f"spec.priorityClassName: there is no PriorityClass {name}")
        return replace(
            spec,
            priority=chosen.value,
            priority_class_name=name or chosen.metadata.name,
            preemption_policy=chosen.preemption_policy or spec.preemption_policy,
        )

    def _with_runtime(self, spec: GivenPodSpec) -> GivenPodSpec:
        runtime = self.runtime_classes.get(spec.runtime_class_name)
        if runtime is None:
            return spec
        return replace(
            spec,
            overhead=runtime.overhead.pod_fixed,
            node_selector=spec.node_selector | runtime.scheduling.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )

    def _default_resources(self, namespace: str) -> GivenRequirements:
        requests: Quantities = {}
        limits: Quantities = {}
        for each in self.limit_ranges.values():
            for limit in each.spec.limits if each.metadata.namespace == namespace else ():
                if limit.type == "Container":
                    limits |= limit.max | limit.default
                    requests |= limit.min | limit.max | limit.default | limit.default_request
        return GivenRequirements(requests, limits=limits)


def _container(container: GivenContainer, pod: GivenPodSpec, defaults: GivenRequirements) -> GivenContainer:
    resources, ports = container.resources, container.ports
    if pod.host_network:
        ports = tuple(replace(port, port=port.port or port.container_port) for port in ports)
    requests, limits = defaults.requests | resources.limits | resources.requests, defaults.limits | resources.limits
    return replace(container, resources=GivenRequirements(requests, limits=limits), ports=ports)


def _with_pod_requests(spec: GivenPodSpec) -> GivenPodSpec:
    """A limit of the whole pod is its request, unless a container requests that resource."""
    requested = {name for each in spec.containers + spec.init_containers for name in each.resources.requests}
    limits = {name: amount for name, amount in spec.resources.limits.items() if name not in requested}
    return replace(spec, resources=GivenRequirements(limits | spec.resources.requests, limits=spec.resources.limits))


def _default_tolerations(given: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(key, "Exists", "", "NoExecute", 300)
        for key in READINESS_TAINTS
        if not any(each.key in ("", key) and each.effect in ("", "NoExecute") for each in given)
    )


def _stored(given: object, model: type[T]) -> T:
    return msgspec.json.decode(msgspec.json.encode(given), type=model)
