"""Creates and deletes placeholder pods until they match the core's reservations. Each node has at most one writer."""

import asyncio
from collections.abc import Awaitable
from http import HTTPStatus

import msgspec
import structlog

from shim.cache.cache import Cache
from shim.cache.placeholders import Placeholder
from shim.cache.records import AppRecord
from shim.dispatch.events import Events
from shim.dispatch.placeholder_spec import Manifest, placeholder_pod
from shim.dispatch.steps import BindFailure
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.evictions import POD_GONE, evict
from shim.kube.objects import Pod
from shim.model.gangs import GANG_EVENT
from shim.model.meta import Metadata

log = structlog.get_logger()

WRITES_IN_FLIGHT = 16
RETRY_SECONDS = 5.0
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "the nodes lack the capacity for its gang",
}


class PlaceholderPods:
    """Where the core reports no reservations, as without the flag, it only removes what an earlier scheduler left."""

    def __init__(self, client: KubeClient, cache: Cache, events: Events) -> None:
        self._client, self._cache, self._events = client, cache, events
        self._placeholders = cache.placeholders
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._writers: dict[str, asyncio.Task[None]] = {}
        self._retries: dict[Placeholder | str, asyncio.TimerHandle] = {}  # what to create, or the UID to delete

    def start(self) -> None:
        self._placeholders.on_change = self._review
        for node in self._placeholders.nodes:
            self._review(node)

    def stop(self) -> None:
        self._placeholders.on_change = lambda node: None
        for writer in self._writers.values():
            writer.cancel()
        for retry in self._retries.values():
            retry.cancel()

    async def make_way(self, node: str) -> None:
        """Returns once no placeholder is left on the node whose capacity has been given away. Raises BindFailure."""
        if writer := self._writers.get(node):
            await asyncio.wait([writer])
        surplus, _ = self._placeholders.differences(node)
        for pod in surplus:
            if not await self._delete(pod):
                raise BindFailure(f"placeholder {pod.metadata.key} cannot be removed from {node}")

    def _review(self, node: str) -> None:
        if node not in self._writers:
            self._writers[node] = asyncio.create_task(self._write(node))

    async def _write(self, node: str) -> None:
        try:
            while writes := self._next_writes(node):
                await asyncio.gather(*writes)
        finally:
            del self._writers[node]

    def _next_writes(self, node: str) -> list[Awaitable[object]]:
        """Deletions first, as they free the capacity. What has just failed is passed over."""
        surplus, missing = self._placeholders.differences(node)
        pods = [pod for pod in surplus if pod.metadata.uid not in self._retries]
        placeholders = [placeholder for placeholder in missing if placeholder not in self._retries]
        return [*map(self._delete, pods)] or [*map(self._create, placeholders[:WRITES_IN_FLIGHT])]

    def _retry_later(self, what: Placeholder | str, node: str) -> None:
        def retry() -> None:
            del self._retries[what]
            self._review(node)

        if what not in self._retries:
            self._retries[what] = asyncio.get_running_loop().call_later(RETRY_SECONDS, retry)

    async def _delete(self, pod: Pod) -> bool:
        meta = pod.metadata
        try:
            async with self._slots:
                await self._remove(meta)
        except KubeError as error:
            if error.status not in POD_GONE:
                log.warning("cannot delete a placeholder", pod=meta.key, cause=str(error))
                self._retry_later(meta.uid, pod.spec.node_name)
                return False
        self._placeholders.watched(meta.key, None)
        return True

    async def _remove(self, meta: Metadata) -> None:
        """A scheduler that makes no placeholders may have only the permission to evict, and still meet leftovers."""
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        try:
            await self._client.delete(kinds.POD.path(meta.namespace, meta.name), options)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            await evict(self._client, meta, options)

    async def _create(self, placeholder: Placeholder) -> None:
        app = self._cache.tasks.apps.by_id.get(placeholder.app_id)
        groups = (gang.leaf(placeholder.group) for gang in (app.gangs if app else ()))
        group = next((each for each in groups if each and each.min_resource), None)
        owner = _owner(app) if app else None
        if not (group and owner):
            self._retry_later(placeholder, placeholder.node)  # by then the core will have taken the placeholder back
            return
        try:
            async with self._slots:
                await self._post(placeholder_pod(placeholder, group, owner, self._cache.reader.settings))
        except KubeError as error:
            message = f"cannot write a placeholder for task group {placeholder.group}: {error}"
            self._events.emit(owner.metadata, "Pod", GANG_EVENT, message, warning=True)
            self._retry_later(placeholder, placeholder.node)

    async def _post(self, manifest: Manifest) -> None:
        reply = await self._client.post(kinds.POD.path(manifest["metadata"]["namespace"]), manifest)
        pod = msgspec.json.decode(reply, type=Pod)
        self._placeholders.watched(pod.metadata.key, pod)
        if not pod.spec.node_name:
            path = kinds.POD.path(pod.metadata.namespace, pod.metadata.name, "status")
            await self._client.patch(path, {"status": {"conditions": [_UNSCHEDULABLE]}}, "strategic")


def _owner(app: AppRecord) -> Pod | None:
    """The first pod, or another if it is gone: Kubernetes would at once collect what that one owned."""
    live = (task for task in app.tasks if not (task.gone or task.facts.terminating))
    first = min(live, key=lambda task: task.uid != app.originator, default=None)
    return first.pod if first else None
