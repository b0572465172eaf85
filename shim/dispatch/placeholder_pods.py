"""Creates and deletes placeholder pods until they match the core's kept room. Each node has at most one writer."""

import asyncio
from http import HTTPStatus

import msgspec
import structlog

from shim.cache.cache import Cache
from shim.cache.placeholders import Seat
from shim.dispatch.events import Events
from shim.dispatch.placeholder_spec import placeholder_pod
from shim.dispatch.steps import BindFailure
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.objects import Pod
from shim.model.gangs import GANG_EVENT

log = structlog.get_logger()

WRITES_IN_FLIGHT = 16
RETRY_SECONDS = 5.0
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)  # a conflict is a pod of the same name with another UID
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "the nodes lack room for its gang",
}


class PlaceholderPods:
    """Where the core reports no room, as without the flag, it only removes what an earlier scheduler left."""

    def __init__(self, client: KubeClient, cache: Cache, events: Events) -> None:
        self._client, self._cache, self._events = client, cache, events
        self._placeholders = cache.placeholders
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._writers: dict[str, asyncio.Task[None]] = {}
        self._retries: dict[str, asyncio.TimerHandle] = {}

    def start(self) -> None:
        self._placeholders.on_change = self._review
        for node in self._placeholders.nodes:
            self._review(node)

    def stop(self) -> None:
        self._placeholders.on_change = lambda node: None
        for pending in (*self._writers.values(), *self._retries.values()):
            pending.cancel()

    async def make_way(self, node: str) -> None:
        """Returns once no placeholder is left on the node whose room the core has given away. Raises BindFailure."""
        if writer := self._writers.get(node):
            await asyncio.wait([writer])
        surplus, _ = self._placeholders.differences(node)
        for pod in surplus:
            if not await self._delete(pod):
                raise BindFailure(f"placeholder {pod.metadata.key} cannot be removed from {node}")

    def _review(self, node: str) -> None:
        if node not in self._writers and node not in self._retries:
            self._writers[node] = asyncio.create_task(self._write(node))

    def _retry(self, node: str) -> None:
        del self._retries[node]
        self._review(node)

    async def _write(self, node: str) -> None:
        try:
            while any(work := self._placeholders.differences(node)):
                surplus, missing = work
                writes = map(self._delete, surplus) if surplus else map(self._create, missing[:WRITES_IN_FLIGHT])
                if not all(await asyncio.gather(*writes)):
                    self._retries[node] = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._retry, node)
                    return
        finally:
            del self._writers[node]

    async def _delete(self, pod: Pod) -> bool:
        meta = pod.metadata
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        try:
            async with self._slots:
                await self._client.delete(kinds.POD.path(meta.namespace, meta.name), options)
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status in _GONE):
                log.warning("cannot delete a placeholder", pod=meta.key, cause=str(error))
                return False
        self._placeholders.watched(meta.key, None)
        return True

    async def _create(self, seat: Seat) -> bool:
        app = self._cache.tasks.apps.by_id.get(seat.app_id)
        group = app.submission.gang.group(seat.group) if app and app.submission and app.submission.gang else None
        owner = next((task.pod for task in app.tasks if not task.facts.terminating), None) if app else None
        if not (app and group and owner):
            return False  # the core is about to take the seat back
        if (first := self._cache.tasks.by_uid.get(app.originator)) and not first.facts.terminating:
            owner = first.pod
        manifest = placeholder_pod(seat, group, owner, self._cache.reader.settings)
        try:
            async with self._slots:
                reply = await self._client.post(kinds.POD.path(owner.metadata.namespace), manifest)
                pod = msgspec.json.decode(reply, type=Pod)
                self._placeholders.watched(pod.metadata.key, pod)
                if not seat.node:
                    path = kinds.POD.path(pod.metadata.namespace, pod.metadata.name, "status")
                    await self._client.patch(path, {"status": {"conditions": [_UNSCHEDULABLE]}}, "strategic")
        except KubeError as error:
            message = f"cannot write a placeholder for task group {seat.group}: {error}"
            self._events.emit(owner.metadata, "Pod", GANG_EVENT, message, warning=True)
            return False
        return True
