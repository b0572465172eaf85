"""The scheduler of one term. It starts its parts in order, and stops them in order."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc
import structlog

from shim.admin.exposure import Exposure
from shim.admin.queries import Queries
from shim.audit.auditor import Auditor
from shim.cache import inputs
from shim.cache.cache import KINDS, Cache
from shim.config.configmaps import Settings
from shim.dispatch.config_maps import config_informers
from shim.dispatch.dispatcher import Dispatcher
from shim.journal.recorder import Journal
from shim.kube import kinds, workloads
from shim.kube.client import KubeClient
from shim.kube.election import Election
from shim.kube.heartbeat import Heartbeat
from shim.kube.informer import Informer, start_all
from shim.model.meta import KubeObject
from shim.scheduler.configuration import Configuration
from shim.scheduler.last_good import LastGood
from shim.usage.accountant import Accountant
from shim.util import logs
from shim.util.addresses import Address
from shim.util.tls import TlsFiles
from si_proto.extensions_pb2 import Options

if TYPE_CHECKING:
    from shim.autoscale.planner.live import LivePlanner, Scaling

log = structlog.get_logger()

FINISH_SECONDS = 20.0
LAST_SAVE_SECONDS = 2.0
NEW_API_SECONDS = 3.0
OWNER_CHECK_SECONDS = 2.0


@dataclass(frozen=True)
class RunOptions:
    """What `ykshim run` was asked to do."""

    kubeconfig: str | None
    scheduler_name: str
    namespace: str
    queues: Path | None
    core_options: Options
    core: Address | None
    core_tls: TlsFiles | None
    listen: Address
    exposure: Exposure
    log_level: str | None  # where none is given, the ConfigMap's `log.level` counts
    device_binding_timeout: float
    leader_elect: bool
    lease_duration: int
    scaling: "Scaling | None"
    journal: Path | None
    journal_size: int  # in bytes
    audit_interval: float
    usage_days: int


class Scheduler:
    def __init__(
        self,
        options: RunOptions,
        client: KubeClient,
        channel: grpc.aio.Channel,
        election: Election | None,
        journal: Journal | None,
    ) -> None:
        self._options, self.client, self.election = options, client, election
        self.channel, self._heartbeat = channel, Heartbeat(client)
        self.planner: LivePlanner | None = None
        self.journal = journal.writer if journal else None
        clock = journal.clock if journal else time.monotonic
        self.dispatcher = Dispatcher(
            client, channel, options.scheduler_name, options.core_options, options.device_binding_timeout, clock
        )
        if journal:
            journal.listen_to_cache(self.dispatcher.cache, options.scheduler_name)
        last_good = LastGood(client, options.namespace, options.scheduler_name)
        self.configuration = Configuration(options.queues, self.dispatcher.events, last_good, self._apply)
        self._config_informers = config_informers(client, options.namespace, self.configuration.watched)
        self._informers = {name: self._informer(name) for name in KINDS}
        queries = Queries(channel, lambda: self.dispatcher.cache.rm_id, lambda: self.dispatcher.link.trouble)
        self.auditor = Auditor(self.dispatcher, self.informers, queries, self.not_ready)
        cache, retention = self.dispatcher.cache, options.usage_days * 24 * 3600
        self.accountant = Accountant(client, queries, cache, options.namespace, options.scheduler_name, retention)

    @property
    def informers(self) -> list[Informer[Any]]:
        return [*self._config_informers, *self._informers.values()]

    def not_ready(self) -> str:
        """Why nothing can be scheduled now. Empty when it can, and for a standby that could take over."""
        if self.configuration.problem and not self.configuration.current:
            return f"the queue configuration is invalid: {self.configuration.problem}"
        if unsynced := [informer.kind.plural for informer in self.informers if not informer.synced.is_set()]:
            return f"still listing {', '.join(dict.fromkeys(unsynced))}"
        if trouble := self._heartbeat.trouble:
            return trouble
        cache, link = self.dispatcher.cache, self.dispatcher.link
        if self.election and not self.election.elected.is_set():
            return "" if self._options.core else link.trouble
        if self.election and not self.election.may_write:
            return "the leader's Lease could not be renewed, so nothing is written"
        return link.trouble or ("" if cache.synced else "still sending the cluster to the core")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.dispatcher.events.run())
            await start_all(tasks, self._config_informers)
            await self.configuration.start()
            tasks.create_task(self.configuration.follow_file())
            await self.configuration.usable.wait()
            # A pod is read in the light of the settings, its priority class and its owners, so it comes after them.
            informers = dict(self._informers)
            await start_all(tasks, [informers.pop(name) for name in (kinds.PRIORITY_CLASS.name, *workloads.KINDS)])
            await start_all(tasks, list(informers.values()))
            cache = self.dispatcher.cache
            log.info(
                "scheduling", server=self.client.server, nodes=len(cache.nodes.by_name), pods=len(cache.tasks.by_key)
            )
            tasks.create_task(self._heartbeat.run())
            tasks.create_task(self.auditor.run(self._options.audit_interval))
            tasks.create_task(self._look_for_new_apis())
            tasks.create_task(self._look_for_owners())
            await self._schedule()

    async def _look_for_new_apis(self) -> None:
        """A gang whose CRD was installed a moment ago should not wait for the informer's next slow check."""
        while True:
            await asyncio.sleep(NEW_API_SECONDS)
            for name in self.dispatcher.cache.tasks.gangs.wanted_kinds():
                self._informers[name].look_again()

    async def _look_for_owners(self) -> None:
        catch_ups = [self._informers[kind.name].catch_up for kind in (kinds.JOB, kinds.JOB_SET)]
        while True:
            await asyncio.sleep(OWNER_CHECK_SECONDS)
            await look_for_owners(self.dispatcher.cache, catch_ups)

    async def _schedule(self) -> None:
        election = self.election
        try:
            async with asyncio.TaskGroup() as tasks:
                if election:
                    tasks.create_task(election.run())
                    # A separate core serves one replica at a time; an embedded one is kept warm.
                    if self._options.core:
                        await election.elected.wait()
                tasks.create_task(self.dispatcher.run())
                if election:
                    await election.elected.wait()
                    await asyncio.gather(*(informer.catch_up() for informer in self.informers))
                tasks.create_task(self.configuration.keep(self.dispatcher.cache.unoffered_quotas))
                await self.accountant.load()
                await self.dispatcher.lead()
                tasks.create_task(self.accountant.run())
                if self.planner:
                    tasks.create_task(self.planner.run())
        except asyncio.CancelledError:
            await self._finish()
            raise
        finally:
            self.dispatcher.abandon()

    async def _finish(self) -> None:
        log.info("stopping")
        try:
            async with asyncio.timeout(FINISH_SECONDS):
                await self.dispatcher.binder.finish()
        except TimeoutError:
            log.warning("some writes did not finish; the next start completes or undoes them")
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_SAVE_SECONDS):
                    await self.accountant.save()
            if self.election:
                self.dispatcher.abandon()
                await self.election.resign()

    def _apply(self, settings: Settings) -> None:
        logs.set_level(self._options.log_level or settings.log_level)
        self.client.limit_writes(settings.qps, settings.burst)
        self.dispatcher.cache.configure(settings)

    def _informer(self, name: str) -> Informer[Any]:
        kind = kinds.BY_NAME[name]
        if scaling := self._options.scaling:
            model, handler = scaling.model_of(name), partial(self._watched_by_both, name)
        else:
            model, handler = KINDS[name], partial(self.dispatcher.cache.watched, name)
        return Informer(self.client, kind, model, handler, optional=bool(kind.group))

    def _watched_by_both(self, kind: str, key: str, current: KubeObject | None) -> None:
        assert self.planner
        self.dispatcher.cache.watched(kind, key, current)
        self.planner.watched(kind, key, current)


async def look_for_owners(cache: Cache, catch_ups: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """A pod waits for its Job, which may make it part of a gang. Only the API server can say that there is none.

    An owner is older than its pods, so once the watches have caught up, one that has not come is gone.
    """
    if uids := cache.tasks.gangs.overdue_pods():
        await asyncio.gather(*(catch_up() for catch_up in catch_ups))
        cache.apply(inputs.OwnersMissing(uids))
