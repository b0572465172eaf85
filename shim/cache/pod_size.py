"""What a pod takes of its node, exactly as Kubernetes counts it."""

from functools import lru_cache

import msgspec

from shim.kube.objects import Container, ContainerStatus, Pod, Quantities
from shim.model.quantity import nanos
from shim.model.resources import PODS, Resources, add_into, from_nanos


class _Demands(msgspec.Struct, array_like=True, gc=False):
    """All that a size depends on."""

    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...]
    pod_requests: Quantities
    overhead: Quantities
    statuses: tuple[ContainerStatus, ...]
    resize_infeasible: bool


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Demands).decode


def pod_size(pod: Pod) -> Resources:
    """Amounts are summed exactly and rounded up once. Equal pods share the result. Raises QuantityError."""
    spec, statuses = pod.spec, pod.status.container_statuses + pod.status.init_container_statuses
    resize = pod.condition("PodResizePending") if statuses else None
    infeasible = resize is not None and resize.reason == "Infeasible"
    demands = (spec.containers, spec.init_containers, spec.resources.requests, spec.overhead, statuses, infeasible)
    return _size(_encode(demands))


@lru_cache(maxsize=1024)
def _size(encoded: bytes) -> Resources:
    spec = _decode(encoded)
    statuses, infeasible = {status.name: status for status in spec.statuses}, spec.resize_infeasible
    sidecars: dict[str, int] = {}
    while_starting: dict[str, int] = {}
    for container in spec.init_containers:
        if is_sidecar(container):
            add_into(sidecars, _requests(container, statuses.get(container.name), infeasible))
        else:
            together = dict(sidecars)
            add_into(together, _exact(container.resources.requests))
            _raise_to(while_starting, together)
    total = sidecars
    for container in spec.containers:
        add_into(total, _requests(container, statuses.get(container.name), infeasible))
    _raise_to(total, while_starting)

    for name, amount in spec.pod_requests.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = nanos(amount)
    add_into(total, _exact(spec.overhead))
    return {name: amount for name, amount in from_nanos(total).items() if amount > 0} | {PODS: 1}


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def _requests(container: Container, status: ContainerStatus | None, infeasible: bool) -> dict[str, int]:
    """During a resize the old and the new size both count, unless the new one will never be granted."""
    if status is None or status.resources is None:
        return _exact(container.resources.requests)
    amounts = {} if infeasible else _exact(container.resources.requests)
    _raise_to(amounts, _exact(status.resources.requests))
    _raise_to(amounts, _exact(status.allocated_resources))
    return amounts


def _exact(quantities: Quantities) -> dict[str, int]:
    return {name: nanos(text) for name, text in quantities.items()}


def _raise_to(amounts: dict[str, int], floor: dict[str, int]) -> None:
    for name, amount in floor.items():
        if amount > amounts.get(name, 0):
            amounts[name] = amount
