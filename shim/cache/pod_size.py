"""What a pod takes of its node, exactly as Kubernetes 1.37 counts it."""

from collections.abc import Callable
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from shim.kube.objects import (
    ClaimFootprint,
    Container,
    ContainerStatus,
    ExtraResources,
    Pod,
    Quantities,
    Requirements,
)
from shim.model.quantity import nanos
from shim.model.resources import PODS, Resources, add_into, from_nanos

_Nanos = dict[str, int]


class _Container(msgspec.Struct, array_like=True, gc=False):
    """Without its image or claims, which would keep equal pods from sharing a size."""

    name: str
    requests: Quantities
    is_sidecar: bool


class _Demands(msgspec.Struct, array_like=True, gc=False):
    """All that a size depends on."""

    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...]
    pod_requests: Quantities
    overhead: Quantities
    statuses: tuple[ContainerStatus, ...]
    pod_allocated: Quantities
    pod_actual: Requirements | None
    footprints: tuple[ClaimFootprint, ...]
    extras: tuple[ExtraResources, ...]
    resize_infeasible: bool


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Demands).decode


def pod_size(pod: Pod, *, as_allocated: bool = False) -> Resources:
    """Amounts are summed exactly and rounded up once. Equal pods share the result. Raises QuantityError."""
    spec, status = pod.spec, pod.status
    resize = pod.condition("PodResizePending") if status.conditions else None
    demands = (
        [(each.name, each.resources.requests, False) for each in spec.containers],
        [(each.name, each.resources.requests, is_sidecar(each)) for each in spec.init_containers],
        spec.resources.requests,
        spec.overhead,
        status.container_statuses + status.init_container_statuses,
        status.allocated_resources,
        status.resources,
        # Until it is bound, these describe an attempt that may fail.
        status.node_allocatable_resource_claim_statuses if spec.node_name else (),
        status.extra_node_allocatable_resources if spec.node_name else (),
        as_allocated or (resize is not None and resize.reason == "Infeasible"),
    )
    return _size(_encode(demands))


def pod_level_spare(pod: Pod) -> dict[str, int]:
    """By how much each pod-level request exceeds those of the containers."""
    containers = pod_size(Pod(spec=replace(pod.spec, resources=Requirements(), overhead={})))
    own = from_nanos(
        {name: amount for name, amount in _exact(pod.spec.resources.requests).items() if _is_pod_level(name)}
    )
    return {name: amount - containers.get(name, 0) for name, amount in own.items()}


def deferred_growth(pod: Pod) -> Resources | None:
    """The part of its size that the kubelet will give it once the node has enough free."""
    resize = pod.condition("PodResizePending")
    if resize is None or resize.reason != "Deferred":
        return None
    growth = dict(pod_size(pod))
    add_into(growth, pod_size(pod, as_allocated=True), -1)
    return growth


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


@lru_cache(maxsize=1024)
def _size(encoded: bytes) -> Resources:
    """During a resize the largest of the wanted, allocated and actual sizes counts, but not one that is infeasible."""
    pod = _decode(encoded)
    total = _containers_size(pod)
    if any(map(_is_pod_level, pod.pod_requests)):
        own = _exact(pod.pod_requests)
        if pod.pod_actual is not None:
            wanted = {} if pod.resize_infeasible else own
            own = _largest(wanted, _exact(pod.pod_allocated), _exact(pod.pod_actual.requests))
        total |= {name: amount for name, amount in own.items() if _is_pod_level(name)}
    add_into(total, _exact(pod.overhead))
    return {name: amount for name, amount in from_nanos(total).items() if amount > 0} | {PODS: 1}


def _containers_size(pod: _Demands) -> _Nanos:
    statuses, extras = {status.name: status for status in pod.statuses}, _taken_by_devices(pod)

    def wanted(container: _Container) -> Quantities:
        return {} if pod.resize_infeasible else container.requests

    def allocated(container: _Container) -> Quantities:
        status = statuses.get(container.name)
        return (status and status.allocated_resources) or wanted(container)

    def actual(container: _Container) -> Quantities:
        status = statuses.get(container.name)
        return (status and status.resources and status.resources.requests) or allocated(container)

    if pod.pod_allocated and pod.pod_actual and pod.pod_actual.requests:  # the kubelet has done the sums
        return _largest(_peak(pod, wanted, extras), _exact(pod.pod_allocated), _exact(pod.pod_actual.requests))
    return _largest(_peak(pod, wanted, extras), _peak(pod, allocated, extras), _peak(pod, actual, {}))


def _peak(pod: _Demands, requests: Callable[[_Container], Quantities], extras: _Nanos) -> _Nanos:
    """The most that runs at once: sidecars stay, while other init containers run one by one."""
    running = dict(extras)
    peak: _Nanos = {}
    lifetimes = [(each, each.is_sidecar) for each in pod.init_containers] + [(each, True) for each in pod.containers]
    for container, stays in lifetimes:
        together = running if stays else dict(running)
        add_into(together, _exact(requests(container)))
        peak = _largest(peak, together)
    return peak


def _taken_by_devices(pod: _Demands) -> _Nanos:
    """The node's own resources that the pod's devices use up. The entry without a name includes the containers'."""
    taken = next((_exact(extra.requests) for extra in pod.extras if not extra.container_name), {})
    for claim in pod.footprints:
        for each in (*claim.mapping, *claim.overhead):
            amount = nanos(each.quantity) + nanos(each.per_pod) + nanos(each.per_container) * len(claim.containers)
            add_into(taken, {each.name: amount})
    return taken


def _is_pod_level(name: str) -> bool:
    return name in ("cpu", "memory") or name.startswith("hugepages-")


def _exact(quantities: Quantities) -> _Nanos:
    return {name: nanos(text) for name, text in quantities.items()}


def _largest(*sizes: _Nanos) -> _Nanos:
    return {name: max(other.get(name, 0) for other in sizes) for size in sizes for name in size}
