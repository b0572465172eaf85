"""JobSet, LeaderWorkerSet and RayCluster, as the built-in workloads that make the same pods."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from shim.kube.workloads import Dependency, StartupPolicy
from shim.manifests.reading import Body, Manifest, Milestone
from shim.manifests.workloads import with_uid
from shim.model.meta import KubeObject, Metadata, Slim

MAX_PARTS = 10_000

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_PARTS)]
_JOB_SET, _LWS, _YUNIKORN = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "yunikorn.apache.org/"
_RAY_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}


class _Template(KubeObject, frozen=True):
    spec: Body = {}


class _ReplicatedJob(Slim, frozen=True):
    name: str
    template: _Template
    replicas: _Count = 1
    depends_on: tuple[Dependency, ...] = ()


class _JobSetSpec(Slim, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False


class _JobSet(KubeObject, frozen=True, kw_only=True):
    spec: _JobSetSpec


class _LeaderWorkerTemplate(Slim, frozen=True):
    worker_template: _Template
    leader_template: _Template | None = None
    size: Annotated[int, msgspec.Meta(ge=1)] = 1
    volume_claim_templates: tuple[Body, ...] = ()


class _LeaderWorkerSetSpec(Slim, frozen=True):
    leader_worker_template: _LeaderWorkerTemplate
    replicas: _Count = 1


class _LeaderWorkerSet(KubeObject, frozen=True, kw_only=True):
    spec: _LeaderWorkerSetSpec


class _RayGroup(Slim, frozen=True):
    template: _Template
    group_name: str = "headgroup"
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False


class _RayClusterSpec(Slim, frozen=True):
    head_group_spec: _RayGroup
    worker_group_specs: tuple[_RayGroup, ...] = ()
    suspend: bool = False
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: Body = {}


class _RayCluster(KubeObject, frozen=True, kw_only=True):
    spec: _RayClusterSpec


def parts(manifest: Manifest, manifests: list[Manifest]) -> list[Manifest]:
    """None for another kind, or if what it owns is among the manifests too, as in a dump. Raises UserError."""
    if manifest.kind not in KINDS:
        return []
    uid = manifest.body["metadata"].get("uid")
    if uid and any(uid in str(each.body["metadata"].get("ownerReferences")) for each in manifests):
        return []
    return list(KINDS[manifest.kind](manifest))


def notes(manifest: Manifest) -> list[str]:
    """Where a plan of its parts differs from what its controller would do."""
    if manifest.kind == "JobSet" and any(job.depends_on for job in manifest.decode(_JobSet).spec.replicated_jobs):
        return [f"JobSet {manifest.key} has dependsOn, and is taken to run all its Jobs at once"]
    return []


def _job_set(manifest: Manifest) -> Iterator[Manifest]:
    given = manifest.decode(_JobSet)
    owner, exclusive = with_uid(manifest.kind, given.metadata), f"alpha.{_JOB_SET}exclusive-topology"
    if sum(part.replicas for part in given.spec.replicated_jobs) > MAX_PARTS:
        raise manifest.error(f"it makes more than the limit of {MAX_PARTS:,} Jobs")
    in_order = given.spec.startup_policy.startup_policy_order == "InOrder"
    previous: tuple[Dependency, ...] = ()
    for number, part in enumerate(given.spec.replicated_jobs):
        awaits = tuple(Milestone(owner.uid, each.name, each.status) for each in part.depends_on + previous)
        if in_order and part.replicas:
            previous = (Dependency(part.name, "Ready"),)
        job = part.template
        try:
            pod = msgspec.convert(job.spec.get("template"), _Template)
        except msgspec.ValidationError as error:
            raise manifest.error(f"spec.replicatedJobs[{number}].template.spec.template: {error}") from None
        for index in range(part.replicas):
            name = f"{owner.name}-{part.name}-{index}"
            own = {"jobset-name": owner.name, "jobset-uid": owner.uid, "replicatedjob-name": part.name}
            labels = _prefixed(_JOB_SET, own | {"job-index": str(index), "job-key": f"{owner.namespace}.{name}"})
            template = _pod(pod, labels)
            if key := (owner.annotations | job.metadata.annotations).get(exclusive):
                _keep_exclusive(manifest, template, key, _JOB_SET + "job-key")
            spec = {"completionMode": "Indexed", **job.spec, "suspend": given.spec.suspend, "template": template}
            made = _part(manifest, owner, "Job", name, spec, job.metadata.labels | labels, job.metadata.annotations)
            yield replace(made, awaits=awaits)


def _leader_worker_set(manifest: Manifest) -> Iterator[Manifest]:
    given = manifest.decode(_LeaderWorkerSet)
    owner, group = with_uid(manifest.kind, given.metadata), given.spec.leader_worker_template
    if _LWS + "subgroup-exclusive-topology" in owner.annotations:
        raise manifest.error(f"the annotation {_LWS}subgroup-exclusive-topology cannot be planned or simulated")
    leader = group.leader_template or group.worker_template
    for index in range(given.spec.replicas):
        name = f"{owner.name}-{index}"
        own = {"name": owner.name, "group-index": str(index), "group-key": f"{owner.namespace}.{name}"}
        for first, count, pod in (0, 1, leader), (1, group.size - 1, group.worker_template):
            labels = _prefixed(_LWS, own if first else own | {"worker-index": "0"})
            template = _pod(pod, labels, {_LWS + "size": str(group.size)})
            if key := owner.annotations.get(_LWS + "exclusive-topology"):
                _keep_exclusive(manifest, template, key, _LWS + "group-key")
            spec = {"replicas": count, "ordinals": {"start": first}, "template": template}
            spec["volumeClaimTemplates"] = list(group.volume_claim_templates)
            if count:
                yield _part(manifest, owner, "StatefulSet", name if first else f"{name}-leader", spec)


def _ray_cluster(manifest: Manifest) -> Iterator[Manifest]:
    """As KubeRay makes its pods with `--batch-scheduler=yunikorn`."""
    given = manifest.decode(_RayCluster)
    owner, spec = with_uid(manifest.kind, given.metadata), given.spec
    head = msgspec.structs.replace(spec.head_group_spec, replicas=1, min_replicas=1)
    groups = (head, *spec.worker_group_specs)
    labels = {"ray.io/cluster": owner.name, "applicationId": owner.labels.get(_YUNIKORN + "app-id", owner.name)}
    labels |= {"queue": queue} if (queue := owner.labels.get(_YUNIKORN + "queue")) else {}
    sizes = {each.group_name: each.min_replicas * each.num_of_hosts for each in groups}
    definition = json.dumps([{"name": name, "minMember": size, "minResource": {}} for name, size in sizes.items()])
    for group in groups:
        gang = {_YUNIKORN + "task-groups": definition, _YUNIKORN + "task-group-name": group.group_name}
        own = {"ray.io/group": group.group_name, "ray.io/node-type": "head" if group is head else "worker"}
        template = _pod(group.template, labels | own, gang if "ray.io/gang-scheduling-enabled" in owner.labels else {})
        containers = template["spec"].get("containers")
        if group is head and spec.enable_in_tree_autoscaling and containers and isinstance(containers, list):
            resources = spec.autoscaler_options.get("resources", _RAY_AUTOSCALER)
            image = containers[0].get("image") if isinstance(containers[0], dict) else None
            autoscaler = {"name": "autoscaler", "image": image, "resources": resources}
            template["spec"]["containers"] = [*containers, autoscaler]
        replicas = min(max(group.replicas, group.min_replicas), group.max_replicas) * group.num_of_hosts
        if replicas and not (spec.suspend or group.suspend):
            part = {"replicas": replicas, "template": template}
            yield _part(manifest, owner, "ReplicaSet", f"{owner.name}-{group.group_name}", part)


def _prefixed(prefix: str, labels: dict[str, str]) -> dict[str, str]:
    return {prefix + key: value for key, value in labels.items()}


def _pod(template: _Template, labels: dict[str, str], annotations: dict[str, str] | None = None) -> Body:
    meta = template.metadata
    metadata = {"labels": meta.labels | labels, "annotations": meta.annotations | (annotations or {})}
    return {"metadata": metadata, "spec": dict(template.spec)}


def _keep_exclusive(manifest: Manifest, pod: Body, topology: str, label: str) -> None:
    """The rules by which the controller's webhook gives each group a domain to itself."""
    own = {"key": label, "operator": "In", "values": [pod["metadata"]["labels"][label]]}
    others = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    try:
        affinity = msgspec.convert(pod["spec"].get("affinity", {}), dict[str, dict[str, Any]])
        for kind, expressions in ("podAffinity", [own]), ("podAntiAffinity", others):
            term = {"topologyKey": topology, "labelSelector": {"matchExpressions": expressions}}
            rules = affinity.get(kind, {})
            affinity[kind] = rules | {required: [*msgspec.convert(rules.get(required, []), list), term]}
    except msgspec.ValidationError as error:
        raise manifest.error(f"the affinity of its pods: {error}") from None
    pod["spec"]["affinity"] = affinity


def _part(
    manifest: Manifest,
    owner: Metadata,
    kind: str,
    name: str,
    spec: Body,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
) -> Manifest:
    reference = {"kind": manifest.kind, "name": owner.name, "uid": owner.uid, "controller": True}
    metadata = {"name": name, "namespace": owner.namespace, "labels": labels, "annotations": annotations}
    body = {"metadata": metadata | {"ownerReferences": [reference]}, "spec": spec}
    return Manifest(f"{manifest.place}: {manifest.kind} {owner.name}", kind, body, owner)


KINDS: dict[str, Callable[[Manifest], Iterator[Manifest]]] = {
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    "RayCluster": _ray_cluster,
}
