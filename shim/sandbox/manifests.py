"""Builders of the manifests that a sandbox is usually filled with."""

from collections.abc import Mapping, Sequence
from typing import Any

Manifest = dict[str, Any]

RUN_SECONDS = "ykshim.io/sandbox-run-seconds"
SLOW_EXIT = "ykshim.io/sandbox-slow-exit"
GPU_CLASS = "gpu.example.com"
GPU_DRIVER = "gpu.example.com"
_RESOURCE_API = "resource.k8s.io/v1"
_IMAGE = "registry.k8s.io/pause:3.10"


def namespace(name: str, *, labels: Mapping[str, str] | None = None) -> Manifest:
    return _manifest("v1", "Namespace", name, labels=labels)


def node(
    name: str,
    *,
    cpu: str | int = 8,
    memory: str = "32Gi",
    pods: int = 110,
    resources: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    ready: bool = True,
    **spec: Any,
) -> Manifest:
    """`resources` adds to the capacity, and `spec` takes fields such as `taints` and `unschedulable`."""
    capacity = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **(resources or {})}
    conditions = [{"type": "Ready", "status": str(ready)}]
    return _manifest("v1", "Node", name, labels={"kubernetes.io/hostname": name, **(labels or {})}) | {
        "spec": spec,
        "status": {"capacity": capacity, "allocatable": dict(capacity), "conditions": conditions},
    }


def pod(
    name: str,
    *,
    cpu: str | int = "100m",
    memory: str = "64Mi",
    resources: Mapping[str, str] | None = None,
    claims: Sequence[str] = (),
    scheduler: str = "yunikorn",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    namespace: str = "default",
    **spec: Any,
) -> Manifest:
    """A pod of one container. `resources` are extended ones, `claims` name ResourceClaims, `spec` overrides fields."""
    needs: Manifest = {"requests": {"cpu": str(cpu), "memory": memory}}
    defaults = {"schedulerName": scheduler, "containers": [{"name": "main", "image": _IMAGE, "resources": needs}]}
    if resources:
        needs["limits"] = dict(resources)
    if claims:
        needs["claims"] = [{"name": claim} for claim in claims]
        defaults["resourceClaims"] = [{"name": claim, "resourceClaimName": claim} for claim in claims]
    return _manifest("v1", "Pod", name, namespace=namespace, labels=labels, annotations=annotations) | {
        "spec": defaults | spec
    }


def gpu_class(name: str = GPU_CLASS, *, driver: str = GPU_DRIVER, **spec: Any) -> Manifest:
    """A DeviceClass of all the driver's devices."""
    selectors = _cel_selectors([f'device.driver == "{driver}"'])
    return _manifest(_RESOURCE_API, "DeviceClass", name) | {"spec": {"selectors": selectors, **spec}}


def gpu_slice(
    node: str, count: int, *, model: str = "a100", memory: str = "80Gi", driver: str = GPU_DRIVER
) -> Manifest:
    """A node's whole pool: the devices gpu-0, gpu-1 and so on, with the attributes `model` and `index`."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"model": {"string": model}, "index": {"int": index}},
            "capacity": {"memory": {"value": memory}},
        }
        for index in range(count)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return _manifest(_RESOURCE_API, "ResourceSlice", f"{node}-{driver}") | {
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    }


def gpu_claim(
    name: str,
    count: int = 1,
    *,
    device_class: str = GPU_CLASS,
    selectors: Sequence[str] = (),
    namespace: str = "default",
) -> Manifest:
    """A ResourceClaim whose one request, `gpu`, takes `count` devices that match the CEL `selectors`."""
    exactly = {"deviceClassName": device_class, "count": count, "selectors": _cel_selectors(selectors)}
    return _manifest(_RESOURCE_API, "ResourceClaim", name, namespace=namespace) | {
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    }


def _cel_selectors(expressions: Sequence[str]) -> list[Manifest]:
    return [{"cel": {"expression": expression}} for expression in expressions]


def _manifest(api_version: str, kind: str, name: str, **metadata: object) -> Manifest:
    given = {field: value for field, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **given}}
