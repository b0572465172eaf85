"""What a pod says of how long it will run, for backfill and for start estimates."""

import math
import re
from functools import lru_cache

from shim.kube.objects import Pod
from shim.model.times import parse_time

TIME_LIMIT = "ykshim.io/time-limit"

# Their pods are replaced whenever they end. A static pod is owned by its Node.
_SERVICE_CONTROLLERS = frozenset(
    {"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node", "CloneSet", "StrimziPodSet"}
)
# A number, a hexadecimal id, or what generateName and template hashes add, which have no vowels.
_GENERATED = re.compile(r"[-.](?:[0-9]+|(?=[a-f]*[0-9])[0-9a-f]{6,}|[bcdfghj-np-tv-xz24-9]{5,10})(?=[-.]|$)")


def time_limit(pod: Pod) -> int:
    """In seconds, or 0 if it states none."""
    limit = pod.spec.active_deadline_seconds
    text = pod.metadata.annotations.get(TIME_LIMIT)
    annotated = _seconds(text) if text else 0
    return min(limit, annotated) if limit > 0 and annotated else max(limit, annotated)


def time_limit_mistake(pod: Pod) -> str:
    text = pod.metadata.annotations.get(TIME_LIMIT)
    if text is None or _seconds(text):
        return ""
    return f"{TIME_LIMIT} is ignored: {text[:40]!r} is not a duration above 0, such as 90s, 45m or 1h30m"


def bound_at(pod: Pod) -> int:
    """In seconds since the epoch, or 0. The API server stamps the condition when it binds the pod."""
    condition = pod.condition("PodScheduled") if pod.spec.node_name else None
    since = condition.last_transition_time if condition and condition.status == "True" else None
    return int(since.timestamp()) if since else 0


def is_endless(pod: Pod) -> bool:
    owner = pod.metadata.controller
    if owner and owner.kind == "RayCluster":
        return pod.metadata.labels.get("ray.io/originated-from-crd") != "RayJob"
    return owner is not None and owner.kind in _SERVICE_CONTROLLERS


def workload_kind(pod: Pod) -> str:
    """Equal for pods that are likely to run equally long. A CronJob's Jobs differ only in a number."""
    owner, containers = pod.metadata.controller, pod.spec.containers
    image = containers[0].image if containers else ""
    return _kind(owner.kind, owner.name, image) if owner else _kind("", pod.metadata.name, image)


@lru_cache(maxsize=1024)
def _kind(owner_kind: str, name: str, image: str) -> str:
    return f"{owner_kind}/{_GENERATED.sub('', name)} {image}"


@lru_cache(maxsize=1024)
def _seconds(text: str) -> int:
    try:
        return math.ceil(parse_time(text))
    except ValueError:
        return 0
