"""The workloads and special hardware of the stories."""

import json
from collections.abc import Iterator
from typing import Any

from shim.sandbox import manifests
from shim.sandbox.manifests import Manifest

INFERENCE_DRIVER = "inference.example.com"


def in_queue(app: str, queue: str) -> dict[str, str]:
    return {"applicationId": app, "queue": f"root.{queue}"}


def gpu_template(name: str, count: int) -> Manifest:
    claim = manifests.gpu_claim(name, count)
    return claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}


def job(name: str, queue: str, pods: int, *, gpus: int = 0, gang: bool = False, **pod: Any) -> Iterator[Manifest]:
    """An indexed Job, after the template of its claims if it has any."""
    annotations = dict(pod.pop("annotations", {}))
    if gang:
        groups = [{"name": "workers", "minMember": pods, "minResource": {"cpu": str(pod["cpu"])}}]
        annotations["yunikorn.apache.org/task-group-name"] = "workers"
        annotations["yunikorn.apache.org/task-groups"] = json.dumps(groups)
    if gpus:
        yield gpu_template(name, gpus)
        pod["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": name}]
    spec = manifests.pod(name, restartPolicy="Never", **pod)["spec"]
    template = {"metadata": {"labels": in_queue(name, queue), "annotations": annotations}, "spec": spec}
    sizes = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    yield {"kind": "Job", "metadata": {"name": name}, "spec": {**sizes, "template": template}}


def inference_hardware(node: str, kubernetes_minor: int) -> Iterator[Manifest]:
    """One GPU that is offered whole or in halves, and one whose memory claims can share."""
    yield manifests.gpu_class(INFERENCE_DRIVER, driver=INFERENCE_DRIVER)
    pool = manifests.gpu_slice(node, 0, driver=INFERENCE_DRIVER)
    counters = {"sharedCounters": [{"name": "a100", "counters": _memory("80Gi")}]}
    # Kubernetes 1.34 wants the counters in the slice of their devices, and later releases in a slice of their own.
    if kubernetes_minor > 34:
        pool["spec"]["pool"]["resourceSliceCount"] = 2
        yield pool | {"metadata": {"name": f"{node}-counters"}, "spec": pool["spec"] | counters | {"devices": None}}
    else:
        pool["spec"] |= counters
    pool["spec"]["devices"] = [
        *(
            _device(name, "partition", size, consumesCounters=[{"counterSet": "a100", "counters": _memory(size)}])
            for name, size in (("a100", "80Gi"), ("a100-half-0", "40Gi"), ("a100-half-1", "40Gi"))
        ),
        _device("l4", "shared", "24Gi", allowMultipleAllocations=True),
    ]
    yield pool


def inference_pod(name: str, mode: str, memory: str) -> Iterator[Manifest]:
    selector = f'device.attributes["{INFERENCE_DRIVER}"].mode == "{mode}"'
    claim = manifests.gpu_claim(name, device_class=INFERENCE_DRIVER, selectors=[selector])
    claim["spec"]["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": memory}}
    yield claim
    yield manifests.pod(name, cpu=1, claims=[name], labels=in_queue("serve", "inference"))


def _memory(size: str) -> Manifest:
    return {"memory": {"value": size}}


def _device(name: str, mode: str, memory: str, **fields: object) -> Manifest:
    return {"name": name, "attributes": {"mode": {"string": mode}}, "capacity": _memory(memory), **fields}
