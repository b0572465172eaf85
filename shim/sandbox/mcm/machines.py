"""A Machine's life: a pretended VM, a fake node, its devices, and at last a drain."""

from datetime import UTC, datetime
from http import HTTPStatus

from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm.world import World, annotations_of, is_terminating, name_of, phase_of

_HAS_DEVICES = "ykshim.io/sandbox-devices-published"


def reconcile_machine(world: World, machine: Manifest) -> None:
    phase, machine_class = phase_of(machine), world.class_of(machine)
    if is_terminating(machine):
        _terminate(world, machine)
    elif machine_class is None:
        return
    elif phase in ("", "CrashLoopBackOff"):
        _create_vm(world, machine, machine_class)
    elif phase == "Pending" and _has_waited(machine, machine_class, "joinSeconds"):
        _join(world, machine, machine_class)
    elif phase == "Running" and _has_waited(machine, machine_class, "sliceSeconds"):
        _publish_devices(world, machine, machine_class)


def _create_vm(world: World, machine: Manifest, machine_class: Manifest) -> None:
    stock = machine_class["providerSpec"].get("stock")
    in_use = sum("providerID" in one["spec"] for one in world.machines if world.class_of(one) is machine_class)
    if stock is None or in_use < stock or "providerID" in machine["spec"]:
        provider_id = f"sandbox:///{machine['metadata']['namespace']}/{name_of(machine)}"
        changes = {"metadata": {"labels": {"node": name_of(machine)}}, "spec": {"providerID": provider_id}}
        world.patch("Machine", machine, changes)
        _enter(world, machine, "Pending", "Create", "Processing")
    elif not phase_of(machine):
        refusal = {"errorCode": "ResourceExhausted", "description": f"the quota of {stock} machines is used up"}
        _enter(world, machine, "CrashLoopBackOff", "Create", "Failed", **refusal)


def _join(world: World, machine: Manifest, machine_class: Manifest) -> None:
    if name_of(machine) not in world.nodes:
        world.create(_node(machine, machine_class["nodeTemplate"]))
    _enter(world, machine, "Running", "Create", "Successful")


def _node(machine: Manifest, described: Manifest) -> Manifest:
    template = machine["spec"].get("nodeTemplate", {})
    labels = template.get("metadata", {}).get("labels", {}) | {
        "kubernetes.io/arch": described.get("architecture", "amd64"),
        "kubernetes.io/os": "linux",
        "node.gardener.cloud/machine-name": name_of(machine),
        "node.kubernetes.io/instance-type": described["instanceType"],
        "topology.kubernetes.io/region": described["region"],
        "topology.kubernetes.io/zone": described["zone"],
    }
    capacity = described["capacity"] | described.get("virtualCapacity", {})
    resources = {"nvidia.com/gpu" if key == "gpu" else key: str(size) for key, size in capacity.items()}
    return manifests.node(
        name_of(machine),
        resources={key: size for key, size in resources.items() if size != "0"},
        labels=labels,
        providerID=machine["spec"]["providerID"],
        taints=template.get("spec", {}).get("taints", []),
    )


def _publish_devices(world: World, machine: Manifest, machine_class: Manifest) -> None:
    gpus = machine_class["providerSpec"].get("gpus")
    if gpus and _HAS_DEVICES not in annotations_of(machine):
        resource_slice = manifests.gpu_slice(name_of(machine), gpus)
        if not world.api.find("ResourceSlice", name_of(resource_slice)):
            world.create(resource_slice)
        world.annotate("Machine", machine, {_HAS_DEVICES: "true"})


def _terminate(world: World, machine: Manifest) -> None:
    if phase_of(machine) != "Terminating":
        _enter(world, machine, "Terminating", "Delete", "Processing")
    elif (node := world.nodes.get(name_of(machine))) is None:
        world.patch("Machine", machine, {"metadata": {"finalizers": None}})
    elif not node["spec"].get("unschedulable"):
        world.patch("Node", node, {"spec": {"unschedulable": True}})
    elif _drain(world, name_of(node)):
        for resource_slice in world.api.list("ResourceSlice", fields=f"spec.nodeName={name_of(node)}"):
            world.delete("ResourceSlice", resource_slice)
        world.delete("Node", node)


def _drain(world: World, node_name: str) -> bool:
    """Whether the node is empty. A disruption budget holds the drain up for as long as it refuses."""
    pods = [pod for pod in world.api.list("Pod", fields=f"spec.nodeName={node_name}") if not _is_daemon(pod)]
    for pod in pods:
        if not is_terminating(pod):
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name_of(pod)}/eviction"
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
            try:
                world.api.request("POST", path, eviction)
            except AdminError as error:
                if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
    return not pods


def _is_daemon(pod: Manifest) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


def _enter(world: World, machine: Manifest, phase: str, operation: str, state: str, **details: str) -> None:
    current = {"phase": phase, "lastUpdateTime": datetime.now(UTC).isoformat()}
    last = {"type": operation, "state": state, "errorCode": None, "description": None, **details}
    world.set_status(machine, {"currentStatus": current, "lastOperation": last})


def _has_waited(machine: Manifest, machine_class: Manifest, delay: str) -> bool:
    since = datetime.fromisoformat(machine["status"]["currentStatus"]["lastUpdateTime"])
    return (datetime.now(UTC) - since).total_seconds() >= float(machine_class["providerSpec"].get(delay, 0))
