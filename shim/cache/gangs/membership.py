"""Which gang a pod is in. Of the sources that claim a pod, the first counts."""

from msgspec.structs import replace

from shim.cache.gangs import controllers, pod_groups, task_groups
from shim.cache.gangs.source import KUEUE, Membership, Objects
from shim.cache.pod_facts import PodFacts
from shim.cache.submission import QUEUES_OF_OTHERS, group_queue
from shim.kube.objects import Pod

ALONE = Membership()
# Of the other projects' annotations that are read.
ANNOTATION_PREFIXES = (
    *(KUEUE, controllers.LWS_PREFIX, controllers.EXCLUSIVE_JOBS, controllers.JOBS_BY_SELECTOR),
    *(*pod_groups.VOLCANO_GROUP, pod_groups.VOLCANO_TASK, *QUEUES_OF_OTHERS),
)

_SOURCES = (
    pod_groups.in_pod_group,
    task_groups.in_task_groups,
    pod_groups.in_volcano_group,
    pod_groups.in_coscheduling_group,
    controllers.in_job,
    controllers.in_leader_worker_set,
    pod_groups.in_kueue_group,
)


def membership(pod: Pod, objects: Objects, *, gangs: bool = True) -> Membership:
    found = ALONE
    for source in _SOURCES:
        if claimed := source(pod, objects):
            found = claimed
            break
    if found.gang and not (found.queue or found.gang.source.covers_application):
        found = found._replace(queue=group_queue(pod.metadata))
    if not gangs:
        found = found._replace(gang=None, task_group="")
    job = controllers.job_of(pod, objects)
    if job and (deadline := controllers.deadline(job)):
        found = found._replace(deadline=deadline)
    # A Job's own count outlasts its pods. It says nothing of one of Volcano's subgroups, whose names have a slash.
    if job and found.gang and found.gang.source not in controllers.SOURCES and "/" not in found.task_group:
        found = found._replace(job_successes=job.status.succeeded)
    return found


def facts_of_member(facts: PodFacts, found: Membership) -> PodFacts:
    if found is ALONE:
        return facts
    gang, shared = found.gang, found.shared_claims
    # To the core, a claim that was made for the whole group is one that its pods share by name.
    claims = tuple(each._replace(template="") if each.name in shared else each for each in facts.claims)
    return replace(
        facts,
        task_group=found.task_group,
        gang=gang.wire_name if gang else "",
        priority=found.priority,
        never_preempts=found.never_preempts,
        claims=claims,
        deadline=found.deadline,
    )
