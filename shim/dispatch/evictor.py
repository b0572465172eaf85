"""Carries preemptions out: the preemptor's nomination, and then the evictions."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import structlog

from shim.cache.decisions import Decisions
from shim.cache.records import Task
from shim.dispatch.events import Events
from shim.dispatch.retries import persist
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.evictions import POD_GONE, evict

log = structlog.get_logger()

WRITES_IN_FLIGHT = 16


class Evictor:
    def __init__(self, client: KubeClient, decisions: Decisions, events: Events, *, delete: bool) -> None:
        self._client, self._decisions, self._events, self._delete = client, decisions, events, delete
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._nominating: dict[Task, asyncio.Event] = {}

    async def nominate(self, task: Task) -> None:
        if task in self._nominating:
            return
        self._nominating[task] = done = asyncio.Event()
        meta, written = task.pod.metadata, None
        path = kinds.POD.path(meta.namespace, meta.name, "status")
        try:
            while written != task.nominated and not task.node:
                written = task.nominated
                body = {"metadata": {"uid": meta.uid}, "status": {"nominatedNodeName": written or None}}
                if error := await self._write(partial(self._client.patch, path, body)):
                    log.warning("cannot write a pod's nominated node", pod=task.name, cause=str(error))
        finally:
            del self._nominating[task]
            done.set()

    async def evict(self, victims: list[Task], message: str) -> None:
        """A restart must find the nominations, so they land first. Several victims are first tried as a dry run."""
        for done in list(self._nominating.values()):
            await done.wait()
        if len(victims) > 1 and (refused := await self._remove_all(victims, message, dry_run=True)):
            self._decisions.victims_stay(refused, [task for task in victims if task not in refused])
        elif refused := await self._remove_all(victims, message, dry_run=False):
            self._decisions.victims_stay(refused, [])

    async def _remove_all(self, victims: list[Task], message: str, *, dry_run: bool) -> list[Task]:
        """Gives those that were refused."""
        errors = await asyncio.gather(*(self._write(partial(self._remove, task, dry_run)) for task in victims))
        for task, error in zip(victims, errors, strict=True):
            if error:
                log.warning("an eviction was refused", pod=task.name, cause=str(error))
            elif not dry_run:
                log.info("pod preempted", pod=task.name, cause=message)
                self._events.emit(task.pod.metadata, "Pod", "Preempted", message, warning=True)
        return [task for task, error in zip(victims, errors, strict=True) if error]

    async def _remove(self, task: Task, dry_run: bool) -> bytes:
        meta = task.pod.metadata
        options = {"preconditions": {"uid": meta.uid}, "dryRun": ["All"] if dry_run else []}
        if self._delete:
            return await self._client.delete(kinds.POD.path(meta.namespace, meta.name), options)
        try:
            return await evict(self._client, meta, options)
        except ApiError as error:
            # A budget refuses with 429, like a busy server, or with 409, like a pod that was replaced.
            if error.status != HTTPStatus.NOT_FOUND and "disruptionbudget" in error.message.lower().replace(" ", ""):
                raise KubeError(str(error)) from None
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
