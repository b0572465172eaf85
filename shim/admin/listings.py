"""The listings under `/api/v1`. Each is an object with `items`, so that it can gain fields."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from operator import attrgetter

import msgspec
from aiohttp import web

from shim.admin import workloads
from shim.admin.errors import Handler, Refusal
from shim.admin.namespaces import scope
from shim.admin.queries import Batches, Queries
from shim.admin.replies import array, json_reply, streamed_reply
from shim.admin.workloads import Filter
from shim.cache.cache import Cache
from shim.cache.nodes import NodeRecord
from shim.cache.records import Load
from shim.cache.states import NodeState
from shim.model.fragmentation import FRAGMENTATION_QUERY, Fragmentation, NodeGpus

NODES_PER_BATCH = 200
PODS_PER_BATCH = 500


class _NodeDevices(msgspec.Struct):
    node: str = ""
    capacity: dict[str, int] = {}
    allocated: dict[str, int] = {}
    reserved: dict[str, int] = {}
    free: dict[str, int] = {}


def routes(queries: Queries, cache: Cache) -> list[web.RouteDef]:
    def listing(find: Callable[[Filter], Batches]) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            return await _items(request, find(Filter.of(request.query, scope(request))))

        return handle

    async def queues(request: web.Request) -> web.StreamResponse:
        """Everyone may see every queue, so a namespace narrows the list only where it is asked for."""
        if not {"namespace", "user", "selector"} & request.query.keys():
            return await _items(request, queries.batches("queues"))
        return await _items(request, _used_queues(queries, cache, Filter.of(request.query, scope(request))))

    async def fragmentation(request: web.Request) -> web.StreamResponse:
        return json_reply(request, Fragmentation.of((await gpus_by_node(queries)).values()))

    return [
        web.get("/api/v1/queues", queues),
        web.get("/api/v1/apps", listing(partial(_apps, queries, cache))),
        web.get("/api/v1/pods", listing(partial(_pods, queries, cache))),
        web.get("/api/v1/devices", listing(partial(_devices, queries, cache))),
        web.get("/api/v1/pools", listing(lambda _: queries.batches("pools"))),
        web.get("/api/v1/nodes", listing(partial(_nodes, queries, cache))),
        web.get("/api/v1/fragmentation", fragmentation),
    ]


async def _items(request: web.Request, batches: Batches) -> web.StreamResponse:
    return await streamed_reply(request, array(batches, b'{"items":', b"}"))


async def _used_queues(queries: Queries, cache: Cache, wanted: Filter) -> Batches:
    used = {f"{app['queue']}." async for apps in workloads.applications(cache, queries, wanted) for app in apps}
    above = {path[: end.end()] for path in used for end in re.finditer(r"\.", path)}
    async with aclosing(queries.batches("queues")) as batches:
        async for lines in batches:
            if found := [line for line in lines if f"{msgspec.json.decode(line)['path']}." in above]:
                yield found


async def _apps(queries: Queries, cache: Cache, wanted: Filter) -> Batches:
    async with aclosing(workloads.applications(cache, queries, wanted)) as batches:
        async for apps in batches:
            yield [msgspec.json.encode(app) for app in apps]


async def _pods(queries: Queries, cache: Cache, wanted: Filter) -> Batches:
    tasks = sorted(await workloads.pods(cache, queries, wanted), key=attrgetter("name"))
    for start in range(0, len(tasks), PODS_PER_BATCH):
        pods = await workloads.pod_records(cache, queries, tasks[start : start + PODS_PER_BATCH])
        yield [msgspec.json.encode(pod) for pod in pods]


async def _devices(queries: Queries, cache: Cache, wanted: Filter) -> Batches:
    """A selector finds those that matching nodes reach. A namespace or a user finds those that they hold."""
    nodes = {record.name for record in _selected(cache, wanted)}
    owned = await workloads.pods(cache, queries, Filter(wanted.namespace, wanted.user)) if wanted.user else []
    pods = {task.name for task in owned}

    def is_wanted(line: bytes) -> bool:
        device = msgspec.json.decode(line)
        holders = [each for each in device["holders"] if each["claim"].startswith(f"{wanted.namespace}/")]
        return (
            (not wanted.selector or (bool(nodes) if device["allNodes"] else not nodes.isdisjoint(device["nodes"])))
            and (not wanted.namespace or bool(holders))
            and (not wanted.user or any(pod in pods for each in device["holders"] for pod in each["pods"]))
        )

    is_filtered = wanted.selector or wanted.namespace or wanted.user
    async with aclosing(queries.batches("devices", node=wanted.node)) as batches:
        async for lines in batches:
            if found := list(filter(is_wanted, lines)) if is_filtered else lines:
                yield found


async def free_devices(queries: Queries, cache: Cache) -> Counter[str]:
    """By resource, whether they are published as DRA devices or as an extended resource such as nvidia.com/gpu."""
    devices = {entry.node: entry for entry in await queries.all("node-devices", _NodeDevices)}
    free: Counter[str] = Counter()
    for name, node in cache.nodes.by_name.items():
        if node.state == NodeState.HEALTHY:
            load, own = cache.tasks.loads.by_node.get(name, Load()), devices.get(name, _NodeDevices())
            free.update({resource: own.free.get(resource, 0) for resource in own.capacity})
            for resource, amount in node.facts.capacity.items():
                if "/" in resource:
                    free[resource] += max(0, amount - load.used.get(resource, 0) - load.occupied.get(resource, 0))
    return free


async def gpus_by_node(queries: Queries) -> dict[str, NodeGpus]:
    return dict(await queries.all(FRAGMENTATION_QUERY, tuple[str, NodeGpus]))


def _selected(cache: Cache, wanted: Filter) -> list[NodeRecord]:
    records = (record for _, record in sorted(cache.nodes.by_name.items()))
    return [each for each in records if wanted.selector is None or wanted.selector.matches(each.facts.labels)]


async def _nodes(queries: Queries, cache: Cache, wanted: Filter) -> Batches:
    """Only devices and reservations come from the core, so the rest is there to see while it is away."""
    devices, gpus = {}, {}
    with suppress(Refusal):
        devices = {entry.node: entry for entry in await queries.all("node-devices", _NodeDevices)}
        gpus = await gpus_by_node(queries)
    records = _selected(cache, wanted)
    if wanted.namespace or wanted.user:
        used = {task.node for task in await workloads.pods(cache, queries, Filter(wanted.namespace, wanted.user))}
        records = [record for record in records if record.name in used]
    loads, idle, bare = cache.tasks.loads.by_node, Load(), _NodeDevices()
    for start in range(0, len(records), NODES_PER_BATCH):
        batch = records[start : start + NODES_PER_BATCH]
        yield [
            _node(record, loads.get(record.name, idle), devices.get(record.name, bare), gpus.get(record.name))
            for record in batch
        ]
        await asyncio.sleep(0)


def _node(record: NodeRecord, load: Load, devices: _NodeDevices, gpus: NodeGpus | None) -> bytes:
    facts = record.facts
    return msgspec.json.encode(
        {
            "name": record.name,
            "state": record.state,
            "cordoned": facts.cordoned,
            "ready": facts.ready == "True",
            "capacity": {**facts.capacity, **devices.capacity},
            "used": load.used | devices.allocated,
            "reserved": devices.reserved,
            "occupied": load.occupied,
            "gpus": gpus,
            "labels": facts.labels,
            "taints": [str(taint) for taint in facts.taints],
        }
    )
