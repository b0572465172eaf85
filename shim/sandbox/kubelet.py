"""A process that plays the kubelet of every node: pods start, end and go away, but nothing is run."""

import asyncio
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from shim.kube.client import KubeClient, connect
from shim.kube.errors import KubeError
from shim.kube.informer import Informer
from shim.kube.kinds import NODE, POD
from shim.kube.objects import Pod
from shim.model.meta import KubeObject
from shim.sandbox.manifests import RUN_SECONDS, SLOW_EXIT, Manifest
from shim.util.index import Index
from shim.util.text import shorten

log = structlog.get_logger()

_WRITERS = 8
_RETRY_SECONDS = 1
_LONGEST_RUN_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class PhaseChange:
    """Move a pod to `phase` after `delay` seconds, or delete it if there is no phase."""

    uid: str
    phase: str | None
    delay: float = 0
    only_at_version: str | None = None


class FakeKubelet:
    """Each pod has at most one planned step, which is replaced whenever the pod or its node calls for another."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._nodes: set[str] = set()
        self._pods: dict[str, Pod] = {}
        self._pods_by_node: Index[str, str] = Index()
        self._steps: dict[str, PhaseChange] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: asyncio.Queue[tuple[str, PhaseChange]] = asyncio.Queue()

    async def run(self) -> None:
        await asyncio.gather(
            Informer(self._client, NODE, KubeObject, self._on_node).run(),
            Informer(self._client, POD, Pod, self._on_pod, field_selector="spec.nodeName!=").run(),
            *(self._take_due_steps() for _ in range(_WRITERS)),
        )

    def _on_node(self, name: str, node: KubeObject | None) -> None:
        if node is None:
            self._nodes.discard(name)
        else:
            self._nodes.add(name)
        for key in self._pods_by_node[name]:
            self._plan(key)

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        if old := self._pods.pop(key, None):
            self._pods_by_node.remove(old.spec.node_name, key)
        if pod:
            self._pods[key] = pod
            self._pods_by_node.add(pod.spec.node_name, key)
        self._plan(key)

    def _plan(self, key: str) -> None:
        pod = self._pods.get(key)
        step = _next_step(pod) if pod and pod.spec.node_name in self._nodes else None
        if step == self._steps.get(key):
            return
        if self._steps.pop(key, None):
            self._timers.pop(key).cancel()
        if step:
            self._steps[key] = step
            self._timers[key] = asyncio.get_running_loop().call_later(step.delay, self._due.put_nowait, (key, step))

    async def _take_due_steps(self) -> None:
        while True:
            key, step = await self._due.get()
            if self._steps.get(key) != step:
                continue
            try:
                await self._take(step, self._pods[key])
            except KubeError as error:  # A lasting refusal means that the pod has changed, which the watch will tell.
                log.info("cannot update a pod", pod=key, cause=str(error))
                if error.transient:
                    await asyncio.sleep(_RETRY_SECONDS)
                    self._due.put_nowait((key, step))

    async def _take(self, step: PhaseChange, pod: Pod) -> None:
        namespace, name = pod.metadata.namespace, pod.metadata.name
        if step.phase is None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": step.uid}}
            await self._client.delete(POD.path(namespace, name), options)
            return
        preconditions = {"uid": step.uid, "resourceVersion": step.only_at_version}
        status = _status_in(step.phase, pod, datetime.now(UTC).isoformat(timespec="seconds"))
        patch = {"metadata": preconditions, "status": status}
        await self._client.patch(POD.path(namespace, name, "status"), patch, "strategic")


def _next_step(pod: Pod) -> PhaseChange | None:
    meta, phase = pod.metadata, pod.status.phase
    if meta.deletion_timestamp:
        if SLOW_EXIT in meta.annotations:
            return None
        return PhaseChange(meta.uid, None if phase in ("Succeeded", "Failed") else "Failed")
    if phase == "Pending":  # The version keeps us from overwriting a status that someone has just written.
        return PhaseChange(meta.uid, "Running", only_at_version=meta.resource_version)
    if phase == "Running" and (seconds := _run_seconds(pod)) is not None:
        return PhaseChange(meta.uid, "Succeeded", seconds)
    return None


def _status_in(phase: str, pod: Pod, now: str) -> Manifest:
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


async def main(kubeconfig: str) -> None:
    async with await connect(kubeconfig) as client:
        await FakeKubelet(client).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
