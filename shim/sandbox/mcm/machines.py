"""A Machine's life: a pretended VM, a fake node, its devices, its health, and at last a drain."""

from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from shim.model.times import parse_duration
from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm.snapshot import Snapshot, annotations_of, is_terminating, name_of, phase_of

PRESERVE = "node.machine.sapcloud.io/preserve"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
STARTUP_TAINT = "node.gardener.cloud/critical-components-not-ready"
_HAS_DEVICES = "ykshim.io/sandbox-devices-published"
_PRESERVED_FOR = timedelta(hours=72)


def is_preserved(machine: Manifest) -> bool:
    return annotations_of(machine).get(PRESERVE) in ("now", "auto-preserved")


def reconcile_machine(snapshot: Snapshot, machine: Manifest) -> None:
    phase, machine_class = phase_of(machine), snapshot.class_of(machine)
    node, spec = snapshot.nodes.get(name_of(machine)), machine["spec"]
    if is_terminating(machine):
        _terminate(snapshot, machine)
    elif is_preserved(machine) and "preserveExpiryTime" not in machine["status"]["currentStatus"]:
        _preserve(snapshot, machine, node)
    elif machine_class is None or phase == "Failed":
        return
    elif phase in ("Running", "Unknown"):
        _check_health(snapshot, machine, machine_class, node)
    elif _seconds_since(machine["metadata"]["creationTimestamp"]) > parse_duration(spec.get("creationTimeout", "20m")):
        _enter(snapshot, machine, "Failed", "Create", "Failed", description="The machine failed to join the cluster.")
    elif phase != "Pending":
        _create_vm(snapshot, machine, machine_class)
    elif node is None and _has_waited(machine, machine_class, "joinSeconds"):
        snapshot.create(_node(machine, machine_class["nodeTemplate"]))
    elif _is_ready(node) and node and all(taint["key"] != STARTUP_TAINT for taint in node["spec"].get("taints", ())):
        _enter(snapshot, machine, "Running", "Create", "Successful")


def _create_vm(snapshot: Snapshot, machine: Manifest, machine_class: Manifest) -> None:
    stock, error = map(machine_class["providerSpec"].get, ("stock", "error"))
    in_use = sum("providerID" in one["spec"] for one in snapshot.machines if snapshot.class_of(one) is machine_class)
    if stock is not None and in_use >= stock and "providerID" not in machine["spec"]:
        error = f"ResourceExhausted: the quota of {stock} machines is used up"
    if not error:
        provider_id = f"sandbox:///{machine['metadata']['namespace']}/{name_of(machine)}"
        changes = {"metadata": {"labels": {"node": name_of(machine)}}, "spec": {"providerID": provider_id}}
        snapshot.patch("Machine", machine, changes)
        _enter(snapshot, machine, "Pending", "Create", "Processing")
    elif not phase_of(machine):
        code, _, message = error.partition(": ")
        _enter(snapshot, machine, "CrashLoopBackOff", "Create", "Failed", errorCode=code, description=message)


def _check_health(snapshot: Snapshot, machine: Manifest, machine_class: Manifest, node: Manifest | None) -> None:
    phase = "Running" if _is_ready(node) else "Unknown"
    if phase != phase_of(machine):
        _enter(snapshot, machine, phase, "HealthCheck", "Successful" if phase == "Running" else "Processing")
    elif phase == "Running" and _has_waited(machine, machine_class, "sliceSeconds"):
        _publish_devices(snapshot, machine, machine_class)
    elif phase == "Unknown" and _seconds_in_phase(machine) > parse_duration(
        machine["spec"].get("healthTimeout", "10m")
    ):
        _enter(snapshot, machine, "Failed", "HealthCheck", "Failed")


def _is_ready(node: Manifest | None) -> bool:
    conditions = node["status"].get("conditions", ()) if node else ()
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def _preserve(snapshot: Snapshot, machine: Manifest, node: Manifest | None) -> None:
    if node:
        snapshot.annotate("Node", node, {SCALE_DOWN_DISABLED: "true"})
    snapshot.set_status(
        machine, {"currentStatus": {"preserveExpiryTime": (datetime.now(UTC) + _PRESERVED_FOR).isoformat()}}
    )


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


def _publish_devices(snapshot: Snapshot, machine: Manifest, machine_class: Manifest) -> None:
    gpus = machine_class["providerSpec"].get("gpus")
    if gpus and _HAS_DEVICES not in annotations_of(machine):
        resource_slice = manifests.gpu_slice(name_of(machine), gpus)
        if not snapshot.api.find("ResourceSlice", name_of(resource_slice)):
            snapshot.create(resource_slice)
        snapshot.annotate("Machine", machine, {_HAS_DEVICES: "true"})


def _terminate(snapshot: Snapshot, machine: Manifest) -> None:
    if phase_of(machine) != "Terminating":
        _enter(snapshot, machine, "Terminating", "Delete", "Processing")
    elif (node := snapshot.nodes.get(name_of(machine))) is None:
        machine_class = snapshot.class_of(machine)
        if machine_class is None or _has_waited(machine, machine_class, "deleteSeconds"):
            snapshot.patch("Machine", machine, {"metadata": {"finalizers": None}})
    elif not node["spec"].get("unschedulable"):
        snapshot.patch("Node", node, {"spec": {"unschedulable": True}})
    elif _drain(snapshot, name_of(node)):
        for resource_slice in snapshot.api.list("ResourceSlice", fields=f"spec.nodeName={name_of(node)}"):
            snapshot.delete("ResourceSlice", resource_slice)
        snapshot.delete("Node", node)


def _drain(snapshot: Snapshot, node_name: str) -> bool:
    """Whether the node is empty. A disruption budget holds the drain up for as long as it refuses."""
    pods = [pod for pod in snapshot.api.list("Pod", fields=f"spec.nodeName={node_name}") if not _is_daemon(pod)]
    for pod in pods:
        if not is_terminating(pod):
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name_of(pod)}/eviction"
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
            try:
                snapshot.api.request("POST", path, eviction)
            except AdminError as error:
                if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
    return not pods


def _is_daemon(pod: Manifest) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


def _enter(snapshot: Snapshot, machine: Manifest, phase: str, operation: str, state: str, **details: str) -> None:
    current = {"phase": phase, "lastUpdateTime": datetime.now(UTC).isoformat()}
    last = {"type": operation, "state": state, "errorCode": None, "description": None, **details}
    snapshot.set_status(machine, {"currentStatus": current, "lastOperation": last})


def _has_waited(machine: Manifest, machine_class: Manifest, delay: str) -> bool:
    return _seconds_in_phase(machine) >= float(machine_class["providerSpec"].get(delay, 0))


def _seconds_in_phase(machine: Manifest) -> float:
    return _seconds_since(machine["status"]["currentStatus"]["lastUpdateTime"])


def _seconds_since(time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
