"""A Job, a Deployment or any other owner of pods. It is found through its pods, as most kinds are not watched."""

import re
from collections import Counter

from shim.admin.explain import pods
from shim.admin.explain.inquiry import Inquiry, Unknown, commonest, plural
from shim.admin.queries import Record
from shim.cache.records import Task

MAX_REASONS = 10

# Labels that name the owner of a pod's owner.
_OWNER_LABELS = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
}
_OF_A_WAITING_POD = (
    "queue",
    "requests",
    "quotas",
    "funnel",
    "devices",
    "gang",
    "preemption",
    "suggestions",
    "start",
    "reservation",
)


async def owner(inquiry: Inquiry, kind: str, name: str) -> Record:
    cache, key = inquiry.cache, inquiry.key(name)
    namespace = key.partition("/")[0]
    owned: dict[str, list[Task]] = {}
    title = kind
    for task in cache.tasks.by_key.values():
        if task.app and task.pod.metadata.namespace == namespace:
            for its_kind, its_name in _owners(task).items():
                if its_kind.lower() == kind:
                    title = its_kind
                    owned.setdefault(f"{namespace}/{its_name}", []).append(task)
    if key not in owned:
        raise Unknown(kind, key, owned, " with pods that run or wait for this scheduler")
    tasks = owned[key]
    statuses = [(task, *pods.pod_status(cache, task)) for task in tasks]
    states = Counter(state for _, state, _ in statuses)
    waiting = [(task, clause) for task, state, clause in statuses if not task.node and state != "Terminating"]
    record: Record = {
        "name": key,
        "state": "Waiting" if waiting else states.most_common(1)[0][0],
        "podStates": dict(states),
        "applications": list(dict.fromkeys(task.app.name for task in tasks if task.app)),
        **pods.first_pods(tasks),
    }
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    summary = f"{title} {key} has {plural(len(tasks), 'pod')} ({counts})"
    if waiting:
        reasons = _reasons(waiting)
        example = await pods.pod(inquiry, reasons[0]["example"])
        record |= {part: example[part] for part in (*_OF_A_WAITING_POD, "incomplete") if part in example}
        record |= {"reasons": reasons[:MAX_REASONS], "example": example["name"]}
        summary += f". {commonest(reasons)}"
    return record | {"summary": f"{summary.removesuffix('.')}.{pods.outlook(record)}"}


def _owners(task: Task) -> dict[str, str]:
    """The name of each, by its kind."""
    meta = task.pod.metadata
    owners = {each.kind: each.name for each in meta.owner_references}
    if "ReplicaSet" in owners and (suffix := meta.labels.get("pod-template-hash")):
        owners["Deployment"] = owners["ReplicaSet"].removesuffix(f"-{suffix}")
    # A CronJob adds the minutes since 1970 to its name.
    if scheduled := re.fullmatch(r"(.+)-\d{8}", owners.get("Job", "")):
        owners["CronJob"] = scheduled[1]
    return owners | {kind: meta.labels[label] for label, kind in _OWNER_LABELS.items() if label in meta.labels}


def _reasons(waiting: list[tuple[Task, str]]) -> list[Record]:
    """The commonest first. Those that differ only in the name of the pod's own claim are one."""
    reasons: dict[str, Record] = {}
    keys: dict[str, str] = {}  # a gang's members have one text, which names the claim of one of them
    for task, clause in waiting:
        text = clause.removeprefix("is waiting: ")
        alike = keys.setdefault(text, re.sub(re.escape(task.pod.metadata.name) + r"-[-\w.]*", "", text))
        reasons.setdefault(alike, {"pods": 0, "example": task.name, "text": text})["pods"] += 1
    return sorted(reasons.values(), key=lambda reason: -reason["pods"])
