"""The planner in `ykshim run`: its clock, its loop, and its ways to the core and the API server."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol, TypeVar

import grpc
import msgspec
import structlog

from shim.autoscale.config import GroupsConfig
from shim.autoscale.groups import Decision, Provider, ScaleError
from shim.autoscale.mcm.provider import open_provider
from shim.autoscale.objects import DAEMON_SET, CloudNode, DaemonSet
from shim.autoscale.ownership import Role
from shim.autoscale.planner.marks import Marks
from shim.autoscale.planner.planner import Planner
from shim.autoscale.planner.policy import Policy
from shim.cache.cache import KINDS
from shim.dispatch.dispatcher import Dispatcher
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.evictions import evict
from shim.kube.informer import Informer
from shim.kube.objects import Pod
from shim.model import scaling
from shim.model.meta import KubeObject
from si_proto.queries_pb2 import QueryRequest
from si_proto.queries_pb2_grpc import QueriesStub

log = structlog.get_logger()

T = TypeVar("T")

FIRST_REST = 0.5  # lets the core try the pods that were waiting at the start
SHORTEST_REST, LONGEST_REST = 1.0, 10.0
REST_PER_CPU_SECOND = 4
CORE_SECONDS = 120.0
CORE_ATTEMPTS, CORE_LAG_SECONDS = 50, 0.1
CATCH_UP_SECONDS = 30.0


class Scheduler(Protocol):
    channel: grpc.aio.Channel
    dispatcher: Dispatcher

    @property
    def informers(self) -> list[Informer[Any]]: ...

    def not_ready(self) -> str: ...


@dataclass(frozen=True)
class Scaling:
    """What the flags ask for."""

    groups: GroupsConfig
    policy: Policy

    def model_of(self, kind: str) -> type[KubeObject]:
        """What an informer decodes, if it feeds the planner as well as the cache."""
        return CloudNode if kind == kinds.NODE.name else KINDS[kind]

    @contextlib.asynccontextmanager
    async def attached(self, scheduler: Scheduler, client: KubeClient) -> AsyncIterator["LivePlanner"]:
        async with open_provider(self.groups, client, Role.PLANNER) as provider:
            yield LivePlanner(self.policy, provider, scheduler, client)


class LivePlanner(Planner):
    _provider: Provider

    def __init__(self, policy: Policy, provider: Provider, scheduler: Scheduler, client: KubeClient) -> None:
        super().__init__(policy, provider, _LiveCluster(scheduler, client), scheduler.dispatcher.cache)
        self._daemon_sets = Informer(client, DAEMON_SET, DaemonSet, partial(provider.watched, DAEMON_SET.name))
        self.round_seconds = 0.0

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        super().watched(kind, key, current)
        if kind in (kinds.NODE.name, kinds.RESOURCE_SLICE.name):
            self._provider.watched(kind, key, current)

    async def run(self) -> None:
        """Only for the leader."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._provider.run())
            tasks.create_task(self._daemon_sets.run())
            await self._provider.synced()
            await self._daemon_sets.synced.wait()
            await asyncio.sleep(FIRST_REST)
            while True:
                began, cpu_before = time.monotonic(), time.process_time()
                try:
                    await self.round(now := time.time())
                    await self._record_decisions(now)
                except Exception as error:
                    log.error("a round of the planner failed; scheduling goes on", exc_info=error)
                self.round_seconds = time.monotonic() - began
                rest = REST_PER_CPU_SECOND * (time.process_time() - cpu_before)
                await asyncio.sleep(min(LONGEST_REST, max(SHORTEST_REST, rest)))

    async def _record_decisions(self, now: float) -> None:
        for tracker in self._trackers.values():
            if tracker.decided_at == now:
                await self._provider.record(tracker.id, Decision(1, tracker.decision, now))


class _LiveCluster:
    def __init__(self, scheduler: Scheduler, client: KubeClient) -> None:
        self._scheduler, self._client = scheduler, client
        self._queries = QueriesStub(scheduler.channel)

    def trouble(self) -> str:
        return self._scheduler.not_ready()

    async def pause(self) -> None:
        await asyncio.sleep(0)

    async def catch_up(self) -> None:
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await asyncio.gather(*(informer.catch_up() for informer in self._scheduler.informers))
        except TimeoutError:
            raise ScaleError(f"the cache did not catch up within {CATCH_UP_SECONDS:g} s") from None

    async def growth(self, question: scaling.GrowthQuestion) -> scaling.Growth:
        return await self._ask(scaling.GROWTH_QUERY, question, scaling.Growth)

    async def emptying(self, question: scaling.EmptyingQuestion) -> scaling.Emptying:
        return await self._ask(scaling.EMPTYING_QUERY, question, scaling.Emptying)

    async def mark(self, node: CloudNode, marks: Marks) -> None:
        path = kinds.NODE.path(name=node.metadata.name)
        with _failing_as(f"cannot write to node {node.metadata.name}"):
            # The cached taints lack fields that must not be lost.
            patch = marks.patch(msgspec.json.decode(await self._client.get(path)).get("spec", {}).get("taints", []))
            patch["metadata"]["resourceVersion"] = node.metadata.resource_version
            await self._client.patch(path, patch)

    async def evict(self, pod: Pod) -> None:
        meta = pod.metadata
        with _failing_as(f"cannot evict pod {meta.key}"):
            try:
                await evict(self._client, meta, {"preconditions": {"uid": meta.uid}})
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            else:
                self._scheduler.dispatcher.events.emit(meta, "Pod", "ScaleDown", "evicted, as its node is unneeded")

    async def _ask(self, name: str, question: object, answer: type[T]) -> T:
        """The core first takes in all that the cache has sent, as a query can overtake it."""
        await self.pause()
        cache = self._scheduler.dispatcher.cache
        arguments = msgspec.json.encode({"question": question, "after": cache.shared.next_sequence - 1})
        request = QueryRequest(rm_id=cache.rm_id, name=name, arguments=arguments)
        for _ in range(CORE_ATTEMPTS):
            if reply := await self._query(request):
                return msgspec.json.decode(reply, type=answer)
            await asyncio.sleep(CORE_LAG_SECONDS)
        raise ScaleError("the core is behind the cache")

    async def _query(self, request: QueryRequest) -> bytes:
        call = self._queries.Query(request, timeout=CORE_SECONDS)
        try:
            return b"".join([chunk.json_lines async for chunk in call])
        except grpc.aio.AioRpcError as error:
            raise ScaleError(f"the core did not answer: {error.details()}") from None
        finally:
            call.cancel()


@contextlib.contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        raise ScaleError(f"{what}: {error}") from None
