"""Removes the victims of preemptions and the losers of device clashes, by eviction or by deletion."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import structlog

from shim.cache.decisions import Decisions
from shim.cache.device_clashes import DeviceClashes
from shim.cache.records import Task
from shim.dispatch.events import Events
from shim.dispatch.nominations import NominationWriter
from shim.dispatch.retries import persist
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.evictions import POD_GONE, evict
from shim.model.meta import Metadata
from shim.model.times import rfc3339

log = structlog.get_logger()

WRITES_IN_FLIGHT = 16
CLASH_POLL_SECONDS = 1.0


class Evictor:
    def __init__(
        self, client: KubeClient, decisions: Decisions, events: Events, nominations: NominationWriter, *, delete: bool
    ) -> None:
        self._client, self._decisions, self._events, self._delete = client, decisions, events, delete
        self._nominations = nominations
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)

    async def evict(self, victims: list[Task], message: str) -> None:
        """A restart must find the nominations, so they land first. Several victims are first tried as a dry run."""
        await self._nominations.written()
        if len(victims) > 1 and (refused := await self._remove_all(victims, message, dry_run=True)):
            self._decisions.victims_stay(refused, [task for task in victims if task not in refused])
        elif refused := await self._remove_all(victims, message, dry_run=False):
            self._decisions.victims_stay(refused, [])

    async def end_device_clashes(self, clashes: DeviceClashes) -> None:
        """For the leader. An eviction that a disruption budget refuses is tried again while the clash lasts."""
        while True:
            await asyncio.sleep(CLASH_POLL_SECONDS)
            for task, message in dict(clashes.losers(time.time())).items():
                if error := await self._write(partial(self._remove, task, message, False)):
                    outcome = f"the pod cannot be evicted: {error}"
                else:
                    outcome = "the pod is evicted"
                    log.warning("pod evicted after a device clash", pod=task.name, cause=message)
                self._events.emit(task.pod.metadata, "Pod", "DeviceClash", f"{message}; {outcome}", warning=True)

    async def _remove_all(self, victims: list[Task], message: str, *, dry_run: bool) -> list[Task]:
        """Gives those that were refused."""
        errors = await asyncio.gather(*(self._write(partial(self._remove, task, message, dry_run)) for task in victims))
        for task, error in zip(victims, errors, strict=True):
            if error:
                log.warning("an eviction was refused", pod=task.name, cause=str(error))
            elif not dry_run:
                log.info("pod preempted", pod=task.name, cause=message)
                self._events.emit(task.pod.metadata, "Pod", "Preempted", message, warning=True)
        return [task for task, error in zip(victims, errors, strict=True) if error]

    async def _remove(self, task: Task, message: str, dry_run: bool) -> bytes:
        meta = task.pod.metadata
        options = {"preconditions": {"uid": meta.uid}, "dryRun": ["All"] if dry_run else []}
        if self._delete:
            if not dry_run:
                await self._mark_disrupted(meta, message)
            return await self._client.delete(kinds.POD.path(meta.namespace, meta.name), options)
        try:
            return await evict(self._client, meta, options)
        except ApiError as error:
            # A budget refuses with 429, like a busy server, or with 409, like a pod that was replaced.
            if error.status != HTTPStatus.NOT_FOUND and "disruptionbudget" in error.message.lower().replace(" ", ""):
                raise KubeError(str(error)) from None
            raise

    async def _mark_disrupted(self, pod: Metadata, message: str) -> None:
        """A Job's `podFailurePolicy` tells preemption from failure by this condition. The Eviction API adds its own."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": message,
            "lastTransitionTime": rfc3339(time.time()),
            "observedGeneration": pod.generation,
        }
        body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self._client.patch(kinds.POD.path(pod.namespace, pod.name, "status"), body, "strategic")
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:  # the name has passed to a pod with another UID
                raise

    async def _write(self, write: Callable[[], Awaitable[bytes]]) -> KubeError | None:
        async def attempt() -> bytes:
            async with self._slots:
                return await write()

        try:
            await persist(attempt, *POD_GONE)
        except KubeError as error:
            return error
        return None
