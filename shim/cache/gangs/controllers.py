"""Gangs that are sized from the spec of a Job, a JobSet or a LeaderWorkerSet."""

from collections.abc import Collection

from shim.cache.gangs.source import (
    KUEUE,
    MEMBERS,
    Definition,
    GangId,
    Membership,
    Objects,
    Source,
    Unusable,
    reserved_group,
    stated_size,
    topology_of,
)
from shim.cache.submission import group_queue
from shim.kube import kinds
from shim.kube.objects import Pod
from shim.kube.workloads import Job, JobSet, JobSpec, LeaderWorkerSet, ReplicatedJob
from shim.model.gangs import MAX_TASK_GROUPS, TaskGroup, Topology
from shim.model.meta import Metadata
from shim.util.text import natural_number

GANG = "ykshim.io/gang"
JOB_UID = "batch.kubernetes.io/controller-uid"
JOB_SET_PREFIX, LWS_PREFIX = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE_JOBS, JOBS_BY_SELECTOR = f"alpha.{JOB_SET_PREFIX}exclusive-topology", f"alpha.{JOB_SET_PREFIX}node-selector"
LEADER, WORKERS = "leader", "workers"


def run_of(pod: Pod) -> str:
    """Equal for the pods of one run of a workload, and empty for a pod without a controller."""
    labels, owner = pod.metadata.labels, pod.metadata.controller
    if job_set := labels.get(JOB_SET_PREFIX + "jobset-uid"):
        return f"{job_set}/{labels.get(JOB_SET_PREFIX + 'restart-attempt', '')}"
    return labels.get(LWS_PREFIX + "group-key") or (owner.uid if owner else "")


def job_of(pod: Pod, objects: Objects) -> Job | None:
    owner = pod.metadata.controller
    job = objects.get(kinds.JOB, owner.name, Job) if owner and owner.kind == "Job" else None
    return job if job and owner and job.metadata.uid == owner.uid else None


def deadline(job: Job) -> int:
    started, seconds = job.status.start_time, job.spec.active_deadline_seconds
    return min(int(started.timestamp()) + seconds, 2**62) if started and seconds > 0 else 0


def in_job(pod: Pod, objects: Objects) -> Membership | None:
    meta, owner = pod.metadata, pod.metadata.controller
    if owner is None or owner.kind != "Job":
        return None
    late = Membership(GangId(LATE_OWNER, meta.namespace, owner.name)) if objects.awaits_owners else None
    job = job_of(pod, objects)
    if job is None:
        return late if meta.labels.get(JOB_UID) == owner.uid else None
    above = job.metadata.controller
    if above and above.kind == "JobSet":
        job_set = objects.get(kinds.JOB_SET, above.name, JobSet)
        if job_set is None or job_set.metadata.uid != above.uid:
            if late:
                return late
        elif _asks_for_a_gang(job_set.metadata):
            stage = _stages(job_set).get(meta.labels.get(JOB_SET_PREFIX + "replicatedjob-name", ""), "")
            gang = GangId(JOB_SET, meta.namespace, f"{above.name}/{stage}" if stage else above.name)
            return Membership(gang, owner.name, above.name, group_queue(job_set.metadata, job.metadata))
    if _asks_for_a_gang(job.metadata) or _asks_for_a_gang(meta):
        return Membership(GangId(JOB, meta.namespace, owner.name), MEMBERS, owner.name, group_queue(job.metadata))
    return None


def _asks_for_a_gang(meta: Metadata) -> bool:
    """A value that is neither true nor false counts, so that the gang can report it."""
    return meta.annotations.get(GANG, "false").lower() != "false"


def _check_annotation(*objects: Metadata) -> None:
    for meta in objects:
        if (text := meta.annotations.get(GANG, "true")).lower() not in ("true", "false"):
            raise Unusable(f'the annotation {GANG} must be "true" or "false", and is {text[:40]!r}')


def _define_late_owner(name: str, _: Objects, __: Pod, ___: Collection[str]) -> Definition:
    raise Unusable(f"the scheduler has not seen Job {name}, or its JobSet, yet")


def _define_job(name: str, objects: Objects, pod: Pod, _: Collection[str]) -> Definition:
    job = objects.require(kinds.JOB, name, Job)
    _check_annotation(job.metadata, pod.metadata)
    root = TaskGroup(MEMBERS, _size(job.spec), topology=topology_of(job.metadata) or _of_pod_set(pod.metadata))
    if _places_its_leader_first(pod.metadata):
        root = reserved_group(pod, MEMBERS, root.min_member, Topology(pod.metadata.annotations[EXCLUSIVE_JOBS]))
    return Definition(root, completions={MEMBERS: _completions(job.spec)}, done={MEMBERS: _done(job)})


def _of_pod_set(pod: Metadata) -> Topology | None:
    """Kueue's annotations speak for all pods of one template, so they are read only where that is a task group."""
    kueue = topology_of(pod, required=KUEUE + "podset-required-topology", preferred=KUEUE + "podset-preferred-topology")
    return topology_of(pod) or kueue


def _completions(spec: JobSpec) -> int:
    return spec.parallelism if spec.completions is None else spec.completions


def _size(spec: JobSpec) -> int:
    return min(spec.parallelism, _completions(spec))


def _done(job: Job) -> int:
    """How many completions need no further pod. A Job without a count of them makes none after its first success."""
    if job.spec.completions is None and job.status.succeeded:
        return job.spec.parallelism
    ranges = ([natural_number(end) or 0 for end in part.split("-")] for part in job.status.failed_indexes.split(","))
    return job.status.succeeded + (sum(ends[-1] - ends[0] + 1 for ends in ranges) if job.status.failed_indexes else 0)


def _places_its_leader_first(meta: Metadata) -> bool:
    """JobSet's webhook then refuses a Job's other pods until the first has a node."""
    return bool(meta.annotations.get(EXCLUSIVE_JOBS)) and JOBS_BY_SELECTOR not in meta.annotations


def _stages(job_set: JobSet) -> dict[str, str]:
    """Replicated jobs that wait for the same others to complete are one gang. The first such gang has no name."""
    awaited: dict[str, frozenset[str]] = {}
    names: dict[frozenset[str], str] = {frozenset(): ""}
    for job in job_set.spec.replicated_jobs:
        completed = frozenset(each.name for each in job.depends_on if each.status == "Complete")
        awaited[job.name] = completed.union(*(awaited.get(each.name, ()) for each in job.depends_on))
        names.setdefault(awaited[job.name], job.name)
    return {name: names[others] for name, others in awaited.items()}


def _define_job_set(name: str, objects: Objects, pod: Pod, _: Collection[str]) -> Definition:
    set_name, _, stage = name.partition("/")
    job_set = objects.require(kinds.JOB_SET, set_name, JobSet)
    _check_annotation(job_set.metadata)
    stages = _stages(job_set)
    parts = [job for job in job_set.spec.replicated_jobs if stages[job.name] == stage and job.replicas > 0]
    if sum(job.replicas + 1 for job in parts) >= MAX_TASK_GROUPS:
        raise Unusable(f"a gang may have at most {MAX_TASK_GROUPS} task groups")
    in_order = job_set.spec.startup_policy.startup_policy_order == "InOrder"
    attempt = JOB_SET_PREFIX + "restart-attempt"
    groups, completions, done = [], {}, {}
    for part in parts:
        follows = part is not parts[0] if in_order else any(stages.get(each.name) == stage for each in part.depends_on)
        groups.append(group := _replicated_job(job_set, part, follows))
        for leaf in group.groups:
            completions[leaf.name] = _completions(part.template.spec)
            job = objects.get(kinds.JOB, leaf.name, Job)
            if job and not job.metadata.deletion_timestamp:
                is_current = job.metadata.labels.get(attempt) == pod.metadata.labels.get(attempt)
                done[leaf.name] = _done(job) if is_current else 0
    root = TaskGroup("/", len(groups), topology=topology_of(job_set.metadata), groups=tuple(groups))
    return Definition(root, completions=completions, done=done)


def _replicated_job(job_set: JobSet, part: ReplicatedJob, follows: bool) -> TaskGroup:
    """`follows` says that its Jobs are made only once others of the gang are ready."""
    job, pod = part.template.metadata, part.template.spec.template.pod()
    exclusive = job if EXCLUSIVE_JOBS in job.annotations else job_set.metadata
    size, key = _size(part.template.spec), exclusive.annotations.get(EXCLUSIVE_JOBS)
    if pod.metadata.annotations.get(KUEUE + "podset-slice-size", str(size)) == str(size):
        key = key or pod.metadata.annotations.get(KUEUE + "podset-slice-required-topology")
    topology = topology_of(job) or (Topology(key) if key else None)
    names = [f"{job_set.metadata.name}-{part.name}-{index}" for index in range(part.replicas)]
    if follows or _places_its_leader_first(exclusive):
        jobs = tuple(reserved_group(pod, name, size, topology) for name in names)
    else:
        jobs = tuple(TaskGroup(name, size, topology=topology) for name in names)
    return TaskGroup(f"{part.name}/", len(jobs), topology=_of_pod_set(pod.metadata), groups=jobs)


def in_leader_worker_set(pod: Pod, objects: Objects) -> Membership | None:
    labels = pod.metadata.labels
    name, index = labels.get(LWS_PREFIX + "name"), labels.get(LWS_PREFIX + "group-index")
    if not (name and index):
        return None
    owner = objects.get(kinds.LEADER_WORKER_SET, name, LeaderWorkerSet)
    gang = GangId(LEADER_WORKER_SET, pod.metadata.namespace, f"{name}/{index}")
    role = LEADER if labels.get(LWS_PREFIX + "worker-index") == "0" else WORKERS
    return Membership(gang, role, name, group_queue(owner.metadata) if owner else "")


def _define_leader_worker_set(name: str, objects: Objects, pod: Pod, _: Collection[str]) -> Definition:
    workers = TaskGroup(WORKERS, stated_size(pod, LWS_PREFIX + "size") - 1)
    topology = topology_of(pod.metadata)
    if owner := objects.get(kinds.LEADER_WORKER_SET, name.partition("/")[0], LeaderWorkerSet):
        exclusive = owner.metadata.annotations.get(LWS_PREFIX + "exclusive-topology")
        topology = Topology(exclusive) if exclusive else topology_of(owner.metadata) or topology
        # In both cases the controller makes the workers only after the leader has a node.
        if exclusive or owner.spec.startup_policy == "LeaderReady":
            workers = reserved_group(
                owner.spec.leader_worker_template.worker_template.pod(), WORKERS, workers.min_member
            )
    return Definition(TaskGroup("/", 2, topology=topology, groups=(TaskGroup(LEADER, 1), workers)))


JOB = Source(kinds.JOB.name, _define_job)
JOB_SET = Source(kinds.JOB_SET.name, _define_job_set)
LEADER_WORKER_SET = Source("LeaderWorkerSet group", _define_leader_worker_set)
# Watches are not ordered, so a pod may be seen before the Job that says whether it is in a gang.
LATE_OWNER = Source("owner", _define_late_owner)
SOURCES = (JOB, JOB_SET, LEADER_WORKER_SET, LATE_OWNER)
