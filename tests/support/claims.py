"""Manifests and readings of ResourceClaims, for the tests of a claim's life."""

from shim.model.devices import CLAIM_FINALIZER, EXTENDED_CLAIM_ANNOTATION
from shim.sandbox import manifests

ATTACHED, ATTACH_FAILED = "example.com/attached", "example.com/attach-failed"
BINDING_CONDITIONS = {"bindingConditions": [ATTACHED], "bindingFailureConditions": [ATTACH_FAILED]}
EXTENDED_RESOURCE = "example.com/gpu"
MAPPINGS = [{"containerName": "main", "resourceName": EXTENDED_RESOURCE, "requestName": "gpu"}]
UNTOUCHED = ([], [], False)  # the `state` of a new claim


def allocation(*devices, node="n1", **result):
    results = [
        {"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": node, "device": device, **result}
        for device in devices
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}


def consumer(pod):
    return {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}


def allocated_claim(name, allocated, *pods):
    """A claim as a scheduler leaves it, reserved for pods that exist."""
    claim = manifests.gpu_claim(name)
    claim["metadata"]["finalizers"] = [CLAIM_FINALIZER]
    return claim | {"status": {"allocation": allocated, "reservedFor": [consumer(pod) for pod in pods]}}


def extended_claim(name, allocated, pod):
    claim = allocated_claim(name, allocated, pod)
    owner = {"apiVersion": "v1", "kind": "Pod", "controller": True} | consumer(pod)
    del owner["resource"]
    claim["metadata"] |= {"annotations": {EXTENDED_CLAIM_ANNOTATION: "true"}, "ownerReferences": [owner]}
    return claim


def state(cluster, name):
    """The claim's devices as `pool/device`, the names of the pods that reserve it, and whether it has the finalizer."""
    claim = cluster.get("ResourceClaim", name)
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    return (
        [f"{result['pool']}/{result['device']}" for result in results],
        sorted(reserver["name"] for reserver in claim["status"].get("reservedFor", ())),
        CLAIM_FINALIZER in claim["metadata"].get("finalizers", ()),
    )


def report(cluster, name, condition, message=""):
    """Play the driver: say that a condition holds for the claim's first device."""
    result = cluster.get("ResourceClaim", name)["status"]["allocation"]["devices"]["results"][0]
    said = {"type": condition, "status": "True", "reason": "Driver", "message": message}
    status = {field: result[field] for field in ("driver", "pool", "device")}
    status["conditions"] = [said | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]
    cluster.patch_status("ResourceClaim", name, {"devices": [status]})


def is_claim_status_cleared(cluster, pod):
    """As far as it can be: Kubernetes 1.37 ignores a patch that removes it."""
    return claim_in_status(cluster, pod) is None or cluster.is_at_least(35)


def claim_in_status(cluster, pod):
    return cluster.pod(pod)["status"].get("extendedResourceClaimStatus", {}).get("resourceClaimName")
