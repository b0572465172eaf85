"""The pods that the API server would refuse to create, for a LimitRange or a ResourceQuota."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from msgspec.structs import replace

from shim.admin.plan.unknowns import Unknowns
from shim.cache.pod_size import pod_size
from shim.kube.kinds import RESOURCE_CLAIM
from shim.kube.objects import Container, Pod, PodSpec, Quantities, Requirements
from shim.manifests import operators
from shim.manifests.kinds import API_KINDS
from shim.manifests.reading import Manifest
from shim.manifests.specs import (
    GivenContainer,
    GivenPod,
    GivenPodSpec,
    GivenRequirements,
    LimitRange,
    LimitRangeItem,
    ResourceQuota,
)
from shim.model.devices import IMPLICIT_RESOURCE_PREFIX, MAX_DEVICES_PER_CLAIM, DeviceClass, ResourceClaim
from shim.model.quantity import NANO, nanos, spell
from shim.model.resources import DEVICES_SUFFIX, PODS, VCORE, kubernetes_name
from shim.model.selectors import Requirement
from shim.model.volumes import VolumeClaim

Usage = Counter[str]  # in billionths, under the names that a ResourceQuota uses

_MUST_BE_STATED = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
# What the controller of each kind creates ahead of the pods.
_ALSO_CREATED = {
    "Deployment": ("count/replicasets.apps",),
    "StatefulSet": ("count/controllerrevisions.apps",),
    **dict.fromkeys(operators.KINDS, ("services", "count/services")),
}
_CLAIM_COUNT = f"count/{RESOURCE_CLAIM.resource}"


class Admission:
    """What it admits counts against what comes later. Its methods give why not, or else an empty text."""

    def __init__(
        self,
        ranges: Iterable[LimitRange],
        quotas: Iterable[ResourceQuota],
        classes: Iterable[DeviceClass],
        unknowns: Unknowns,
    ) -> None:
        self._ranges, self._unknowns = list(ranges), unknowns
        self._quotas = [(quota, Usage(_exact(quota.status.used))) for quota in quotas]
        self._extended_names = {each.metadata.name: each.spec.extended_resource_name for each in classes}
        self._charged: set[tuple[type, str]] = set()

    def admit_object(self, manifest: Manifest) -> str:
        names = (f"count/{API_KINDS[manifest.kind].resource}", *_ALSO_CREATED.get(manifest.kind, ()))
        return self._charge(manifest.namespace, Usage(dict.fromkeys(names, NANO)))

    def admit_workload(self, manifest: Manifest, pod: GivenPod) -> str:
        """`pod` is its template with the defaults filled in."""
        # A RayCluster makes its pods itself, and its ReplicaSets only stand for that here.
        is_controller = manifest.kind != "Pod" and not (manifest.whole and manifest.kind == "ReplicaSet")
        refusal = self.admit_object(manifest) if is_controller else ""
        return refusal or next(self._faults(manifest.namespace, pod.spec), "")

    def admit_claim(self, claim: ResourceClaim | VolumeClaim) -> str:
        """It counts once, however many pods use it."""
        if (key := (type(claim), claim.metadata.key)) not in self._charged:
            usage = self._claim_usage(claim) if isinstance(claim, ResourceClaim) else _volume_usage(claim)
            if refusal := self._charge(claim.metadata.namespace, usage):
                return refusal
            self._charged.add(key)
        return ""

    def admit_pod(self, pod: GivenPod, claims: Sequence[ResourceClaim | VolumeClaim]) -> str:
        """`claims` are those of its claims that the cluster does not have yet."""
        if not self._quotas:
            return ""
        refusal = next(filter(None, map(self.admit_claim, claims)), "")
        return refusal or self._charge(pod.metadata.namespace, _pod_usage(pod.spec), pod.spec)

    def admit_extended_claim(self, pod: GivenPod) -> str:
        """The claim that the scheduler makes for the pod. What the pod itself was charged does not count again."""
        usage, charged = Usage({_CLAIM_COUNT: NANO}), _pod_usage(pod.spec)
        for name, extended in self._extended_names.items():
            for resource in filter(None, (IMPLICIT_RESOURCE_PREFIX + name, extended)):
                usage += self._device_usage(name, charged[f"requests.{resource}"])
        return self._charge(pod.metadata.namespace, usage - charged)

    def _applying(self, namespace: str, pod: GivenPodSpec | None) -> list[tuple[ResourceQuota, Usage]]:
        return [each for each in self._quotas if each[0].metadata.namespace == namespace and _in_scope(each[0], pod)]

    def _charge(self, namespace: str, usage: Usage, pod: GivenPodSpec | None = None) -> str:
        quotas = self._applying(namespace, pod)
        for quota, used in quotas:
            for name, hard in quota.spec.hard.items():
                if not usage[name]:
                    continue
                self._unknowns.check_quota(quota, name)
                if used[name] + usage[name] > nanos(hard):
                    amounts = f"{spell(usage[name])} more is needed, and {spell(used[name])} of {hard} would be in use"
                    lacking = f"few {name.removeprefix('count/')}" if name.startswith("count/") else f"little {name}"
                    return f"ResourceQuota {quota.metadata.name} has too {lacking}: {amounts}"
        for _, used in quotas:
            used.update(usage)
        return ""

    def _faults(self, namespace: str, pod: GivenPodSpec) -> Iterator[str]:
        containers = pod.containers + pod.init_containers
        for each in containers:
            requests, limits = _exact(each.resources.requests), _exact(each.resources.limits)
            for name in (name for name in limits if requests.get(name, 0) > limits[name]):
                yield f"container {each.name} requests more {name} than its limit of {spell(limits[name])}"
        for limit_range in (each for each in self._ranges if each.metadata.namespace == namespace):
            for limit in limit_range.spec.limits:
                for subject, requests, limits in _subjects(limit, pod):
                    for fault in _out_of_range(limit, requests, limits):
                        yield f"LimitRange {limit_range.metadata.name} requires of {subject} {fault}"
        for quota, _ in () if pod.resources.requests or pod.resources.limits else self._applying(namespace, pod):
            for name in (name for name in _MUST_BE_STATED if name in quota.spec.hard):
                kind, _, resource = name.rpartition(".")
                for each in containers:
                    if resource not in (each.resources.limits if kind == "limits" else each.resources.requests):
                        yield f"ResourceQuota {quota.metadata.name} requires container {each.name} to state {name}"

    def _claim_usage(self, claim: ResourceClaim) -> Usage:
        usage = Usage({_CLAIM_COUNT: NANO})
        for request in claim.spec.devices.requests:
            most = Usage()
            for option in request.alternatives:
                count = MAX_DEVICES_PER_CLAIM if option.allocation_mode == "All" else option.count
                most |= self._device_usage(option.device_class_name, count * NANO)
            usage += most
        return usage

    def _device_usage(self, device_class: str, amount: int) -> Usage:
        names = [device_class + DEVICES_SUFFIX, f"requests.{IMPLICIT_RESOURCE_PREFIX}{device_class}"]
        names += [f"requests.{extended}"] if (extended := self._extended_names.get(device_class)) else []
        return Usage(dict.fromkeys(names, amount))


def _exact(quantities: Quantities) -> dict[str, int]:
    return {name: nanos(text) for name, text in quantities.items()}


def _requirements(pod: GivenPodSpec) -> list[GivenRequirements]:
    return [pod.resources, *(each.resources for each in pod.containers + pod.init_containers)]


def _totals(pod: GivenPodSpec) -> tuple[dict[str, int], dict[str, int]]:
    """Its requests and its limits. Overhead adds to a limit only where there is one."""
    whole = _size(PodSpec(containers=pod.containers, init_containers=pod.init_containers), pod.resources.requests, pod)

    def by_limits(containers: tuple[GivenContainer, ...]) -> tuple[Container, ...]:
        return tuple(
            Container(each.name, Requirements(each.resources.limits), each.restart_policy) for each in containers
        )

    limited = PodSpec(containers=by_limits(pod.containers), init_containers=by_limits(pod.init_containers))
    stated = {name for each in _requirements(pod) for name in each.limits}
    return whole, {name: amount for name, amount in _size(limited, pod.resources.limits, pod).items() if name in stated}


def _size(containers: PodSpec, pod_level: Quantities, pod: GivenPodSpec) -> dict[str, int]:
    size = pod_size(Pod(spec=replace(containers, resources=Requirements(pod_level), overhead=pod.overhead)))
    return {
        kubernetes_name(name): amount * (NANO // 1000 if name == VCORE else NANO)
        for name, amount in size.items()
        if name != PODS
    }


def _pod_usage(pod: GivenPodSpec) -> Usage:
    requests, limits = _totals(pod)
    usage = Usage({"pods": NANO, "count/pods": NANO})
    usage.update({name: amount for name, amount in requests.items() if "/" not in name})
    usage.update({f"requests.{name}": amount for name, amount in requests.items()})
    usage.update({f"limits.{name}": limits.get(name, 0) for name in ("cpu", "memory", "ephemeral-storage")})
    return usage


def _volume_usage(claim: VolumeClaim) -> Usage:
    own = {"persistentvolumeclaims": NANO, "requests.storage": claim.size * NANO}
    of_class = {f"{claim.class_name}.storageclass.storage.k8s.io/{name}": amount for name, amount in own.items()}
    return Usage(own | of_class | {"count/persistentvolumeclaims": NANO})


def _subjects(limit: LimitRangeItem, pod: GivenPodSpec) -> Iterator[tuple[str, dict[str, int], dict[str, int]]]:
    if limit.type == "Pod":
        yield "the pod", *_totals(replace(pod, overhead={}))
    for each in pod.containers + pod.init_containers if limit.type == "Container" else ():
        yield f"container {each.name}", _exact(each.resources.requests), _exact(each.resources.limits)


def _out_of_range(limit: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for name, least in limit.min.items():
        if requests.get(name, 0) < nanos(least):
            yield f"a {name} request of at least {least}"
    for name, most in limit.max.items():
        if name not in limits or max(limits[name], requests.get(name, 0)) > nanos(most):
            yield f"a {name} limit of at most {most}"
    for name, ratio in limit.max_limit_request_ratio.items():
        if not 0 < limits.get(name, 0) <= requests.get(name, 0) * Fraction(nanos(ratio), NANO):
            yield f"a {name} limit of at most {ratio} times its request"


def _in_scope(quota: ResourceQuota, pod: GivenPodSpec | None) -> bool:
    """A quota with scopes counts only pods."""
    scopes = [Requirement(name, "Exists") for name in quota.spec.scopes]
    scopes += [Requirement(it.scope_name, it.operator, it.values) for it in quota.spec.scope_selector.match_expressions]
    if pod is None or not scopes:
        return not scopes
    sized = any(
        nanos(amounts.get(name, "0"))
        for each in _requirements(pod)
        for amounts in (each.requests, each.limits)
        for name in ("cpu", "memory")
    )
    traits = {"Terminating" if pod.active_deadline_seconds else "NotTerminating": ""}
    traits["NotBestEffort" if sized else "BestEffort"] = ""
    if pod.priority_class_name:
        traits["PriorityClass"] = pod.priority_class_name
    for rules in (pod.affinity.pod_affinity, pod.affinity.pod_anti_affinity):
        terms = (*rules.required, *(each.pod_affinity_term for each in rules.preferred))
        if any(term.namespaces or term.namespace_selector is not None for term in terms):
            traits["CrossNamespacePodAffinity"] = ""
    return all(scope.matches(traits) for scope in scopes)
