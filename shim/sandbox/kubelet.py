"""A process that plays the kubelet of every node: pods start, end and go away, but nothing is run."""

import asyncio
import sys
from collections import defaultdict
from datetime import UTC, datetime

import structlog

from shim.kube.client import KubeClient, connect
from shim.kube.errors import KubeError
from shim.kube.informer import Informer
from shim.kube.kinds import NODE, POD
from shim.model.meta import KubeObject
from shim.sandbox.pod_lifecycle import Pod, Step, next_step, status_in

log = structlog.get_logger()

_WRITERS = 8
_RETRY_SECONDS = 1


class FakeKubelet:
    """Each pod has at most one planned step, which is replaced whenever the pod or its node calls for another."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._nodes: set[str] = set()
        self._pods: dict[str, Pod] = {}
        self._pods_by_node: defaultdict[str, set[str]] = defaultdict(set)
        self._steps: dict[str, Step] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: asyncio.Queue[tuple[str, Step]] = asyncio.Queue()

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
        for key in self._pods_by_node.get(name, ()):
            self._plan(key)

    def _on_pod(self, key: str, pod: Pod | None) -> None:
        if old := self._pods.pop(key, None):
            neighbours = self._pods_by_node[old.spec.node_name]
            neighbours.remove(key)
            if not neighbours:
                del self._pods_by_node[old.spec.node_name]
        if pod:
            self._pods[key] = pod
            self._pods_by_node[pod.spec.node_name].add(key)
        self._plan(key)

    def _plan(self, key: str) -> None:
        pod = self._pods.get(key)
        step = next_step(pod) if pod and pod.spec.node_name in self._nodes else None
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

    async def _take(self, step: Step, pod: Pod) -> None:
        namespace, name = pod.metadata.namespace, pod.metadata.name
        if step.phase is None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": step.uid}}
            await self._client.delete(POD.path(namespace, name), options)
            return
        preconditions = {"uid": step.uid, "resourceVersion": step.only_at_version}
        status = status_in(step.phase, pod, datetime.now(UTC).isoformat(timespec="seconds"))
        patch = {"metadata": preconditions, "status": status}
        await self._client.patch(POD.path(namespace, name, "status"), patch, "strategic")


async def main(kubeconfig: str) -> None:
    async with await connect(kubeconfig) as client:
        await FakeKubelet(client).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
