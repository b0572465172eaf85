"""The full state dump, and the stacks of the tasks."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing
from types import CoroutineType

import msgspec
from aiohttp import web

from shim.admin.queries import Batches, Queries
from shim.admin.replies import Parts, array, reply, streamed_reply
from shim.admin.yunikorn.config import Config
from shim.admin.yunikorn.events import EventRoutes
from shim.admin.yunikorn.history import TotalsHistory
from shim.cache.cache import Cache
from shim.util import logs


def routes(
    queries: Queries, cache: Cache, config: Config, history: TotalsHistory, events: EventRoutes
) -> list[web.RouteDef]:
    async def state(request: web.Request) -> web.StreamResponse:
        return await streamed_reply(request, _state(queries, cache, config, history, events))

    return [
        web.get("/debug/fullstatedump", state),
        web.get("/debug/stack", _stack),
        web.get("/ws/v1/fullstatedump", _moved),
        web.get("/ws/v1/stack", _moved),
    ]


async def _moved(request: web.Request) -> web.Response:
    raise web.HTTPMovedPermanently(request.path.replace("/ws/v1", "/debug"))


async def _stack(request: web.Request) -> web.Response:
    stacks = ("\n".join([task.get_name(), *_awaits(task.get_coro())]) for task in asyncio.all_tasks())
    return reply(request, "\n\n".join(stacks).encode() + b"\n", "text/plain; charset=UTF-8")


def _awaits(coroutine: object) -> Iterator[str]:
    while isinstance(coroutine, CoroutineType) and (frame := coroutine.cr_frame):
        yield f"  {frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
        coroutine = coroutine.cr_await


async def _state(queries: Queries, cache: Cache, config: Config, history: TotalsHistory, events: EventRoutes) -> Parts:
    (cluster,) = await queries.all("yunikorn.clusters", dict[str, object])
    partition = cluster["partition"]
    small = {
        "timestamp": time.time_ns(),
        "clusterInfo": [cluster],
        "partitions": await queries.all("yunikorn.partitions", msgspec.Raw),
        "queues": await queries.all("yunikorn.queue", msgspec.Raw),
        "placementRules": [{"partition": partition, "rules": await queries.all("yunikorn.rules", msgspec.Raw)}],
        "config": await config.with_go_names(),
        "logLevel": logs.level().replace("warning", "warn"),
        "eventStreams": events.streams,
        "rmDiagnostics": {"cache": _cached(cache)},
        "appHistory": history.apps(),
        "containerHistory": history.containers(),
    }
    yield msgspec.json.encode(small).removesuffix(b"}")
    before_nodes = b',"nodes":[{"partitionName":%s,"nodesInfo":' % msgspec.json.encode(partition)
    for section in (
        array(queries.batches("yunikorn.nodes"), before_nodes, b"}]"),
        array(_applications(queries), b',"applications":', b"}"),
    ):
        async with aclosing(section):
            async for part in section:
                yield part


def _cached(cache: Cache) -> dict[str, object]:
    """What the shim believes, to be compared with the core's nodes and allocations."""
    return {
        "nodes": {name: {"state": node.state} for name, node in cache.nodes.by_name.items()},
        "pods": {
            key: {"uid": task.uid, "nodeName": task.node, "state": task.state}
            for key, task in cache.tasks.by_key.items()
        },
    }


async def _applications(queries: Queries) -> Batches:
    for state in ("active", "completed", "rejected"):
        async with aclosing(queries.batches("yunikorn.applications", state=state)) as batches:
            async for lines in batches:
                yield lines
