"""Writes `status.nominatedNodeName`, which tells autoscalers and other schedulers where an unbound pod is going."""

import asyncio
from functools import partial

import structlog

from shim.cache.records import Task
from shim.cache.states import TaskState
from shim.dispatch.retries import persist
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.evictions import POD_GONE

log = structlog.get_logger()

WRITES_IN_FLIGHT = 16


class NominationWriter:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._writing: dict[Task, asyncio.Event] = {}

    async def update(self, task: Task) -> None:
        """Names the node that the pod is being bound to, or else the one that it preempts on, or else none."""
        if task in self._writing:
            return
        self._writing[task] = done = asyncio.Event()
        try:
            async with self._slots:
                written = None
                while _is_unbound(task) and written != (node := task.node or task.nominated):
                    await self._write(task, written := node)
        finally:
            del self._writing[task]
            done.set()

    async def written(self) -> None:
        """Waits for the updates that have begun."""
        for done in list(self._writing.values()):
            await done.wait()

    async def _write(self, task: Task, node: str) -> None:
        meta = task.pod.metadata
        body = {"metadata": {"uid": meta.uid}, "status": {"nominatedNodeName": node or None}}
        path = kinds.POD.path(meta.namespace, meta.name, "status")
        try:
            await persist(partial(self._client.patch, path, body), *POD_GONE)
        except KubeError as error:
            if _is_unbound(task):  # From Kubernetes 1.35 the server refuses a write that the binding has overtaken.
                log.warning("cannot write a pod's nominated node", pod=task.name, cause=str(error))


def _is_unbound(task: Task) -> bool:
    return not (task.gone or task.pod.spec.node_name or task.state == TaskState.BOUND)
