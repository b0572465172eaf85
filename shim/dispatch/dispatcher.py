"""The cache, joined to the core on one side and to the API server's write paths on the other."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping

import grpc
import structlog

from shim.cache.cache import Cache
from shim.cache.records import Task
from shim.dispatch.binder import Binder
from shim.dispatch.claims import ClaimStep
from shim.dispatch.events import Events
from shim.dispatch.evictor import Evictor
from shim.dispatch.gang_statuses import GangStatuses
from shim.dispatch.link import Link
from shim.dispatch.nominations import NominationWriter
from shim.dispatch.placeholder_pods import PlaceholderPods
from shim.dispatch.statuses import Statuses
from shim.dispatch.volumes import VolumeStep
from shim.kube.client import KubeClient
from shim.kube.objects import Pod
from si_proto import sync_pb2
from si_proto.extensions_pb2 import Options

log = structlog.get_logger()


class Dispatcher:
    """It is the cache's `Actions`."""

    def __init__(
        self,
        client: KubeClient,
        channel: grpc.aio.Channel,
        scheduler_name: str,
        options: Options,
        device_binding_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        changed = asyncio.Event()
        self.cache = cache = Cache(scheduler_name, self, changed.set, clock)
        cache.standing_by = True
        self.link = Link(channel, cache, changed, options)
        self._claims = ClaimStep(client, cache.mirror, device_binding_timeout, self._pod_by_uid)
        volumes = VolumeStep(client, cache.mirror, lambda: cache.reader.settings.volume_bind_timeout, self._node_labels)
        self.binder = Binder(client, cache.decisions, (volumes, self._claims), self._make_way, self.nominate)
        self.events = Events(client, scheduler_name, self.binder.quiet)
        self._statuses = Statuses(client, self.events)
        self._nominations = NominationWriter(client)
        self._evictor = Evictor(client, cache.decisions, self.events, self._nominations, delete=options.delete_victims)
        self._placeholders = PlaceholderPods(client, cache, self.events)
        self._gangs = GangStatuses(client, cache)
        self._writes: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """The cache must hold the whole cluster and a valid configuration."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._statuses.run())
            await self.link.run()

    async def lead(self) -> None:
        """Until this, nothing is decided. The cache must be current."""
        await self._claims.tidy(self.cache.reader.is_ours)
        self._start(self._claims.feature_gate.follow(self._any_pod))
        self.cache.lead()
        self._placeholders.start()
        self._start(self._gangs.run())
        self._start(self._evictor.end_device_clashes(self.cache.device_clashes))

    def abandon(self) -> None:
        """Drop every write, begun or not."""
        self.binder.abandon()
        self._placeholders.stop()
        for write in self._writes:
            write.cancel()

    def bind(self, task: Task) -> None:
        self.binder.bind(task)

    def interrupt(self, task: Task) -> None:
        self.binder.interrupt(task)

    def report(self, task: Task) -> None:
        self._statuses.report(task)
        if task.gang:
            self._gangs.review(task.gang)

    def event(self, task: Task, reason: str, message: str, *, warning: bool = False) -> None:
        self.events.emit(task.pod.metadata, "Pod", reason, message, warning=warning)

    def evict(self, victims: list[Task], message: str) -> None:
        self._gangs.evicting(victims, message)
        self._start(self._evictor.evict(victims, message))

    def nominate(self, task: Task) -> None:
        self._start(self._nominations.update(task))

    def release_claim(self, claim: sync_pb2.StrandedClaim) -> None:
        self._start(self._claims.release_stranded(claim.key, claim.uid, claim.allocation_key))

    def _start(self, write: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(write)
        self._writes.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._writes.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a write failed", cause=repr(error))

    async def _make_way(self, node: str) -> None:
        await self._placeholders.make_way(node)

    def _any_pod(self) -> Pod | None:
        return next((task.pod for task in self.cache.tasks.by_uid.values() if not task.gone), None)

    def _pod_by_uid(self, uid: str) -> Pod | None:
        task = self.cache.tasks.by_uid.get(uid)
        return task.pod if task and not task.gone else None

    def _node_labels(self, name: str) -> Mapping[str, str] | None:
        node = self.cache.nodes.by_name.get(name)
        return node.facts.labels if node else None
