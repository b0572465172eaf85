"""What the fake kubelet does next with a pod on one of its nodes."""

from dataclasses import dataclass

import structlog

from shim.model.meta import KubeObject, Slim
from shim.sandbox.manifests import RUN_SECONDS, SLOW_EXIT, Manifest
from shim.util.text import shorten

log = structlog.get_logger()

_LONGEST_RUN_SECONDS = 365 * 24 * 3600


class Container(Slim, frozen=True):
    name: str = ""
    image: str = ""


class PodSpec(Slim, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()


class PodStatus(Slim, frozen=True):
    phase: str = "Pending"


class Pod(KubeObject, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


@dataclass(frozen=True)
class Step:
    """Move a pod to `phase` after `delay` seconds, or delete it if there is no phase."""

    uid: str
    phase: str | None
    delay: float = 0
    only_at_version: str | None = None


def next_step(pod: Pod) -> Step | None:
    meta, phase = pod.metadata, pod.status.phase
    if meta.deletion_timestamp:
        if SLOW_EXIT in meta.annotations:
            return None
        return Step(meta.uid, None if phase in ("Succeeded", "Failed") else "Failed")
    if phase == "Pending":  # The version keeps us from overwriting a status that someone has just written.
        return Step(meta.uid, "Running", only_at_version=meta.resource_version)
    if phase == "Running" and (seconds := _run_seconds(pod)) is not None:
        return Step(meta.uid, "Succeeded", seconds)
    return None


def status_in(phase: str, pod: Pod, now: str) -> Manifest:
    """A strategic merge patch of the pod's status."""
    running = phase == "Running"
    exit_code, reason = (0, "Completed") if phase == "Succeeded" else (143, "Error")
    state = (
        {"running": {"startedAt": now}}
        if running
        else {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": now}}
    )
    return {
        "phase": phase,
        **({"startTime": now} if running else {}),
        "conditions": [
            {"type": condition, "status": str(running), "lastTransitionTime": now}
            for condition in ("ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": container.name, "image": container.image, "ready": running, "started": running, "state": state}
            for container in pod.spec.containers
        ],
    }


def _run_seconds(pod: Pod) -> float | None:
    text = pod.metadata.annotations.get(RUN_SECONDS)
    if text is None:
        return None
    try:
        if 0 <= (seconds := float(text)) <= _LONGEST_RUN_SECONDS:
            return seconds
    except ValueError:
        pass
    log.warning(f"ignoring {RUN_SECONDS}: not a number of seconds", pod=pod.metadata.key, value=shorten(repr(text), 60))
    return None
