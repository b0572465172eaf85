"""A gang from each source. Whatever the source, its pods have the labels by which the checker knows it."""

import json

from shim.kube import kinds
from tests.support import pod_groups as make
from tests.support.queues import PREFIX, queued

SIZE = "chaos/gang-size"
CUSTOM_KINDS = (kinds.COSCHEDULING_POD_GROUP, kinds.VOLCANO_POD_GROUP, kinds.JOB_SET)


def members(name, path, size):
    pods = [queued(f"{name}-{index}", path, app=name) for index in range(size)]
    return _marked(pods, labels={SIZE: str(size)})


def by_task_groups(name, pods):
    groups = json.dumps([{"name": "workers", "minMember": len(pods), "minResource": {"cpu": "1", "memory": "64Mi"}}])
    return _marked(pods, annotations={PREFIX + "task-groups": groups, PREFIX + "task-group-name": "workers"})


def by_kueue(name, pods):
    size = {make.KUEUE + "pod-group-total-count": str(len(pods))}
    return _marked(pods, {make.KUEUE + "pod-group-name": name}, size)


def by_leader_worker_set(name, pods):
    for index, pod in enumerate(pods):
        labels = {make.LWS + "name": name, make.LWS + "group-index": "0", make.LWS + "worker-index": str(index)}
        _marked([pod], labels, {make.LWS + "size": str(len(pods))})
    return pods


def by_scheduler_plugins(name, pods):
    group = _object(kinds.COSCHEDULING_POD_GROUP, name, {"minMember": len(pods)})
    return [*_marked(pods, {"scheduling.x-k8s.io/pod-group": name}), group]


def by_volcano(name, pods):
    group = _object(kinds.VOLCANO_POD_GROUP, name, {"minMember": len(pods)})
    return [group, *_marked(pods, annotations={"scheduling.k8s.io/group-name": name})]


def by_pod_group(name, pods):
    for pod in pods:
        pod["spec"]["schedulingGroup"] = {"podGroupName": name}
    return [_object(kinds.POD_GROUP, name, {"schedulingPolicy": {"gang": {"minCount": len(pods)}}}), *pods]


def by_job(name, pods):
    return [_object(kinds.JOB, name, _job_spec(pods), annotations=make.GANG)]


def by_job_set(name, pods):
    """With the Job that its controller would make. `create` fills in the owner's UID."""
    spec = _job_spec(_marked(pods, {make.JOB_SET + "replicatedjob-name": "w"}))
    parts = [{"name": "w", "template": {"spec": spec}}]
    job_set = _object(kinds.JOB_SET, name, {"replicatedJobs": parts}, annotations=make.GANG)
    owner = {"apiVersion": job_set["apiVersion"], "kind": "JobSet", "name": name, "controller": True}
    return [job_set, _object(kinds.JOB, f"{name}-w-0", spec, ownerReferences=[owner])]


def sources(api):
    """Installs their CRDs. Kubernetes' own PodGroup is among them where the server has it."""
    make.install(api, *CUSTOM_KINDS)
    native = [by_pod_group] if make.is_served(api, kinds.POD_GROUP) else []
    return [
        by_task_groups,
        by_kueue,
        by_leader_worker_set,
        by_scheduler_plugins,
        by_volcano,
        by_job,
        by_job_set,
        *native,
    ]


def create(api, job):
    """An object's owner is the one before it."""
    made = None
    for manifest in job:
        for owner in manifest["metadata"].get("ownerReferences", ()):
            owner["uid"] = made["metadata"]["uid"]
        made = api.request("POST", _path(manifest), {"apiVersion": make.kind_of(manifest).group_version, **manifest})


def delete(api, manifest):
    api.request("DELETE", _path(manifest, manifest["metadata"]["name"]), {"propagationPolicy": "Background"})


def _path(manifest, name=""):
    return make.kind_of(manifest).path(manifest["metadata"].get("namespace", "default"), name)


def _marked(pods, labels=None, annotations=None):
    for meta in (pod["metadata"] for pod in pods):
        meta["labels"] = meta.get("labels", {}) | (labels or {})
        meta["annotations"] = meta.get("annotations", {}) | (annotations or {})
    return pods


def _job_spec(pods):
    meta, spec = pods[0]["metadata"], pods[0]["spec"] | {"restartPolicy": "Never"}
    template = {"metadata": {"labels": meta["labels"]}, "spec": spec}
    return {"parallelism": len(pods), "completions": len(pods), "template": template}


def _object(kind, name, spec, **metadata):
    meta = {"name": name, **metadata}
    return {"apiVersion": kind.group_version, "kind": kind.name.split()[-1], "metadata": meta, "spec": spec}
