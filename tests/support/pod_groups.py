"""The objects of each source of gangs, and pods as their controllers would make them."""

from http import HTTPStatus

from shim.kube import kinds
from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from tests.support.cluster import eventually

GANG = {"ykshim.io/gang": "true"}
JOB_SET, LWS, KUEUE = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "kueue.x-k8s.io/"


def thing(kind, name, spec, *, uid=None, owner=None, **metadata):
    made = {"kind": kind.name, "metadata": {"name": name, "uid": uid or f"{name}-uid", **metadata}, "spec": spec}
    return owned_by(owner, made) if owner else made


def owned_by(owner, manifest):
    meta = owner["metadata"]
    reference = {"kind": owner["kind"], "name": meta["name"], "uid": meta["uid"], "controller": True}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}


def pod_group(name, size, **spec):
    return thing(kinds.POD_GROUP, name, {"schedulingPolicy": {"gang": {"minCount": size}}, **spec})


def in_pod_group(group, name, **fields):
    return manifests.pod(name, schedulingGroup={"podGroupName": group}, **{"cpu": 1} | fields)


def in_volcano_group(group, name, task="", **fields):
    annotations = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}
    return manifests.pod(name, cpu=1, annotations=annotations, **fields)


def in_kueue_group(group, name, size, labels=None):
    labels = {KUEUE + "pod-group-name": group} | (labels or {})
    return manifests.pod(name, cpu=1, labels=labels, annotations={KUEUE + "pod-group-total-count": str(size)})


def job(name, size, completions=None, **metadata):
    return thing(kinds.JOB, name, {"parallelism": size, "completions": completions or size}, **metadata)


def in_job(job, name, **fields):
    labels = {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"], **job["metadata"].get("labels", {})}
    return owned_by(job, manifests.pod(name, cpu=1, labels=labels, **fields))


def template(cpu=1, **metadata):
    return {"metadata": metadata, "spec": {"containers": [{"resources": {"limits": {"cpu": cpu}}}]}}


def replicated_job(name, replicas, size, annotations=None, **fields):
    spec = {"parallelism": size, "completions": size, "template": template()}
    job = {"metadata": {"annotations": annotations or {}}, "spec": spec}
    return {"name": name, "replicas": replicas, "template": job, **fields}


def jobs_and_pods(job_set, *parts, attempt=0):
    """Of those replicated jobs, or of all."""
    meta = job_set["metadata"]
    for part in job_set["spec"]["replicatedJobs"]:
        labels = {"jobset-uid": meta["uid"], "replicatedjob-name": part["name"], "restart-attempt": str(attempt)}
        labels = {JOB_SET + key: value for key, value in labels.items()}
        for index in range(part["replicas"]) if not parts or part["name"] in parts else ():
            name, size = f"{meta['name']}-{part['name']}-{index}", part["template"]["spec"]["parallelism"]
            yield (made := job(name, size, uid=f"{name}-{attempt}", owner=job_set, labels=labels))
            yield from (in_job(made, f"{name}-{number}-{attempt}") for number in range(size))


def in_leader_worker_set(name, group, worker, size):
    labels = {"name": name, "group-index": str(group), "group-key": f"key-{group}", "worker-index": str(worker)}
    labels = {LWS + key: value for key, value in labels.items()}
    return manifests.pod(f"{name}-{group}-{worker}", cpu=1, labels=labels, annotations={LWS + "size": str(size)})


def kind_of(manifest):
    return kinds.BY_NAME[kinds.name_of(manifest["kind"], manifest.get("apiVersion", ""))]


def install(api, *custom_kinds):
    """CRDs with the real ones' names and subresources, and no schema."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in custom_kinds:
        version = {"name": kind.group_version.partition("/")[2], "served": True, "storage": True, "schema": schema}
        version["subresources"] = {} if kind is kinds.VOLCANO_POD_GROUP else {"status": {}}
        names = {"kind": kind.name.split()[-1], "plural": kind.plural}
        spec = {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]}
        api.create({"kind": "CustomResourceDefinition", "metadata": {"name": kind.resource}, "spec": spec})
    eventually(lambda: all(is_served(api, kind) for kind in custom_kinds))


def is_served(api, kind):
    try:
        return bool(api.request("GET", kind.path()))
    except AdminError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
