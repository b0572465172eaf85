"""Builders of MCM's objects."""

from collections.abc import Mapping, Sequence

from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm.definitions import GROUP, VERSION

FINALIZER = f"{GROUP}/machine-controller-manager"
REVISION = "deployment.kubernetes.io/revision"


def machine_class(
    name: str,
    *,
    cpu: str | int = 8,
    memory: str = "32Gi",
    gpus: int = 0,
    stock: int | None = None,
    error: str | None = None,
    join_seconds: float = 0,
    slice_seconds: float = 0,
    delete_seconds: float = 0,
    namespace: str = "default",
) -> Manifest:
    """`gpus` are DRA devices, which come `slice_seconds` after the node. `stock` is how many machines the cloud has.

    With an `error`, such as "Internal: image not found", every attempt to create a machine fails.
    """
    delays = {"joinSeconds": join_seconds, "sliceSeconds": slice_seconds, "deleteSeconds": delete_seconds}
    cloud = {"gpus": gpus, "stock": stock, "error": error, **delays}
    capacity = {"cpu": str(cpu), "memory": memory, "gpu": "0"}
    return _manifest("MachineClass", name, namespace) | {
        "nodeTemplate": {"capacity": capacity, "instanceType": name, "region": "sandbox", "zone": "sandbox-1"},
        "providerSpec": {key: value for key, value in cloud.items() if value is not None},
    }


def machine_deployment(
    name: str,
    *,
    replicas: int = 0,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Manifest] = (),
    namespace: str = "default",
) -> Manifest:
    """Of the class with the same name. `labels` and `taints` are those of its nodes."""
    node = {"metadata": {"labels": dict(labels or {})}, "spec": {"taints": list(taints)}}
    machine_spec = {"class": {"kind": "MachineClass", "name": name}, "nodeTemplate": node}
    template = {"metadata": {"labels": {"name": name}}, "spec": machine_spec}
    size = {"replicas": replicas} if replicas else {}  # As MCM itself writes it.
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    spec = {**size, "selector": {"matchLabels": {"name": name}}, "strategy": strategy, "template": template}
    return _manifest("MachineDeployment", name, namespace) | {"spec": spec}


def machine_set(name: str, deployment: Manifest) -> Manifest:
    return _owned("MachineSet", name, deployment) | {"spec": {"template": deployment["spec"]["template"]}}


def machine(name: str, owner: Manifest) -> Manifest:
    template = owner["spec"]["template"]
    manifest = _owned("Machine", name, owner)
    manifest["metadata"] |= {"labels": template.get("metadata", {}).get("labels", {}), "finalizers": [FINALIZER]}
    return manifest | {"spec": template["spec"]}


def _owned(kind: str, name: str, owner: Manifest) -> Manifest:
    metadata = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"]}
    manifest = _manifest(kind, name, metadata["namespace"])
    manifest["metadata"]["ownerReferences"] = [reference | {"uid": metadata["uid"], "controller": True}]
    return manifest


def _manifest(kind: str, name: str, namespace: str) -> Manifest:
    return {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind, "metadata": {"name": name, "namespace": namespace}}
